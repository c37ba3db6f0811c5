"""The reference pages name everything that is public."""

import re
from pathlib import Path

import pytest

import mistlib
from mistlib import cli
from mistlib.cli import _tables

REFERENCE = Path(__file__).parents[2] / "book" / "reference"


@pytest.mark.parametrize("module", mistlib._MODULES)
def test_every_public_name_is_on_the_api_page(module):
    listed = re.findall(r"^\.\. auto\w+:: mistlib\.(\S+)", (REFERENCE / "api.md").read_text(), re.M)
    names = getattr(mistlib, module).__all__
    assert [name for name in names if not {module, name, f"{module}.{name}"} & set(listed)] == []


def test_every_command_and_limit_is_on_the_page_about_running():
    page = (REFERENCE / "running.md").read_text()
    commands = re.findall(r"^    (\w+)", cli._parser().format_help(), re.M)
    assert "adapt" in commands and all(f"mistlib {command}" in page for command in commands)
    rows, columns, cells = _tables.MAX_ROWS, _tables.MAX_COLUMNS, _tables.MAX_CELLS
    size = _tables.MAX_BYTES / 2**30
    assert f"{rows:,} rows, {columns:,} columns, {cells:,} cells and {size:g} GiB" in page
