"""Writing a table of text so that a spreadsheet never takes any of it for a formula."""

import csv
import io
import re
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from mistlib._files import write_atomically
from mistlib.cli._values import is_missing, is_number

_SHEET_ROWS = 1_048_575  # below the names


def check(path: Path, n_rows: int) -> None:
    """Raise `ValueError` if :func:`write` could not put this many rows in such a file."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".xlsx"):
        raise ValueError(f"the output's name must end in .csv, .tsv, .txt or .xlsx, got {path}")
    if path.suffix.lower() == ".xlsx" and n_rows > _SHEET_ROWS:
        raise ValueError(f"a workbook holds {_SHEET_ROWS:,} rows, not {n_rows:,}; write a .csv")


def write(path: Path, cells: pd.DataFrame, separator: str, decimal: str) -> None:
    """Write the format that the file's name says; text keeps the input's separator if it can."""
    rows = [list(cells.columns), *cells.to_numpy().tolist()]
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        write_atomically(path, _workbook(rows, decimal))
        return
    if suffix == ".tsv":
        separator = "\t"
    elif suffix == ".csv" and separator != ";":
        separator = ","
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(map(_guarded, row) for row in rows)
    text = out.getvalue()
    # Without the mark, Excel reads UTF-8 as Windows-1252.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def _guarded(text: str) -> str:
    bare = text.strip()
    is_formula = bare.startswith(("=", "+", "-", "@")) and bare not in ("+", "-")
    return f"'{bare}" if is_formula and not is_number(bare.removesuffix("%")) else text


def _workbook(rows: list[list[str]], decimal: str) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    # Codes such as 007, and numbers too long for a float, stay text.
    number = re.compile(rf"-?(0|[1-9]\d{{0,14}})([{decimal}]\d+)?([eE][+-]\d\d)?", re.ASCII)

    day = re.compile(r"(19|20)\d\d-\d\d-\d\d( \d\d:\d\d:\d\d)?", re.ASCII)

    def value(text: str) -> Any:
        if number.fullmatch(text):
            return float(text.replace(",", "."))
        with suppress(ValueError):
            if found := day.fullmatch(text):
                return (datetime if found[2] else date).fromisoformat(text)
        return text

    def cell(content: Any) -> Any:
        if not isinstance(content, str):
            return content
        written = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", content))
        written.data_type = "s"
        return written if content else None

    columns = []
    for name, *texts in zip(*rows, strict=True):
        values = list(map(value, texts))
        # One word makes a column of codes, in which 12 is text too.
        is_text = any(isinstance(v, str) and not is_missing(v.strip()) for v in values)
        columns.append([name, *(texts if is_text else values)])
    for row in zip(*columns, strict=True):
        sheet.append(list(map(cell, row)))
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()
