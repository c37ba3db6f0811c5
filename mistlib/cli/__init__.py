"""The command ``mistlib``. Each command imports what it needs when it runs, so help is quick."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from mistlib import __version__

__all__ = ["main"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mistlib: error: {message} (see {self.prog} --help)\n")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="mistlib", description="Domain adaptation, mutual information, and the book on both."
    )
    parser.add_argument("--version", action="version", version=f"mistlib {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(module=module)
        return sub

    run = command("run", "_book", "run a chapter with papermill, or list the chapters")
    run.add_argument("chapter", nargs="?", help="leave it out to list chapters and parameters")
    run.add_argument(
        "-p",
        "--parameter",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter; may be repeated",
    )
    run.add_argument(
        "-o", "--output", metavar="FILE", help="the notebook to write (mistlib-CHAPTER.ipynb)"
    )
    build = command("build", "_book", "in a clone: run every chapter into _build/ and render it")
    refresh = command("refresh", "_book", "in a clone: rerun pages in place to store new outputs")
    refresh.add_argument("pages", nargs="*", metavar="PAGE", help="leave it out for all pages")
    for sub in (run, build):
        sub.add_argument("--profile", help="gpu: full sizes on CUDA; tiny: a quick check")
    for sub in (build, refresh):
        sub.add_argument("--jobs", type=_positive, default=2, metavar="N", help="pages at once (2)")
    return parser


def _say(kind: str, message: object) -> None:
    print(f"mistlib: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status. ``MISTLIB_DEBUG=1`` shows tracebacks."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 0
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            getattr(import_module(f"mistlib.cli.{args.module}"), args.command)(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    except BrokenPipeError:  # as in `mistlib run | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("MISTLIB_DEBUG"):
            raise
        if isinstance(error, OSError) and error.filename:
            _say("error", f"{error.filename}: {error.strerror}")
        elif isinstance(error, ValueError | OSError | RuntimeError):
            _say("error", error)
        else:
            _say("error", f"{type(error).__name__}: {error} (MISTLIB_DEBUG=1 shows where)")
        return 1
    return 0
