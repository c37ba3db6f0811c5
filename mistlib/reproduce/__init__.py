"""The AVDA paper's experiments: a runner that resumes, and a summary of its rows."""

from mistlib.reproduce._maps import tsne
from mistlib.reproduce._runner import run
from mistlib.reproduce._summary import summary

__all__ = ["run", "summary", "tsne"]
