"""The one reader of users' tables: from a file, as people save it, to named columns of text."""

import codecs
import csv
import io
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from mistlib.cli._layout import SAMPLE, name_columns, too_long
from mistlib.cli._values import Habits, is_number, parse, tidy

MAX_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 2**30, 5_000_000, 20_000, 100_000_000


@dataclass
class Table:
    """A table as text, indexed by the row numbers that a spreadsheet would show."""

    path: Path
    cells: pd.DataFrame
    separator: str
    habits: Habits

    def matches(self, name: str) -> list[str]:
        """The columns that `name` could mean, letter case, spaces and underscores aside."""
        if name in self.cells.columns:
            return [name]
        return [column for column in self.cells.columns if _key(column) == _key(name)]

    def find(self, name: str) -> str:
        """Return the one column that `name` means."""
        found = self.matches(name)
        if len(found) > 1:
            raise ValueError(f"{self.path}: {name!r} could be {found[0]!r} or {found[1]!r}")
        if not found:
            names = list(self.cells.columns)
            shown = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
            hint = " (is the row of names missing?)" if any(map(is_number, names)) else ""
            if len(names) == 1:
                hint = " (columns must have commas, semicolons or tabs between them)"
            raise ValueError(f"{self.path} has no column {name!r}; its columns are {shown}{hint}")
        return found[0]

    def select(self, lists: list[str]) -> list[str]:
        """Return the columns named in lists like ``"a,b"``. A name may itself hold a comma."""
        names = [n for item in lists for n in ([item] if self.matches(item) else item.split(","))]
        return list(dict.fromkeys(self.find(name.strip()) for name in names))

    def values(self, column: str, *, as_text: bool = False) -> pd.Series:
        """Return a column as numbers (dates as days since 1970) or as text, with NaN for gaps."""
        try:
            return parse(self.cells[column], self.habits, as_text=as_text)
        except ValueError as error:
            raise ValueError(f"{self.path}, column {column!r}: {error}") from None


def read(
    file: str | Path,
    *,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | None = None,
    missing: Sequence[str] = (),
) -> Table:
    """Read a text table or a workbook. The keywords settle what the file leaves open."""
    path = Path(file)
    try:
        _limit("bytes", path.stat().st_size, MAX_BYTES)
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)  # a pipe has no size to ask for
        _limit("bytes", len(raw), MAX_BYTES)
        if raw.startswith(b"PK\x03\x04"):
            cells, separator = name_columns(_workbook(raw, sheet, path, decimal or "."), path), ","
        else:
            grid, separator, prose = _delimited(_decode(raw))
            cells = name_columns(grid, path, prose)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return Table(path, cells, separator, Habits.of(cells, separator, decimal, dates, missing))


def _key(name: str) -> str:
    return re.sub(r"[\s_]", "", tidy(name)).casefold()


def _limit(what: str, count: int, most: int) -> None:
    if count > most:
        raise ValueError(
            f"it has {count:,} {what} and the limit is {most:,}; use a part of it, or the library"
        )


def _limit_shape(rows: int, columns: int) -> None:
    _limit("rows", rows, MAX_ROWS)
    _limit("columns", columns, MAX_COLUMNS)
    _limit("cells", rows * columns, MAX_CELLS)


def _decode(raw: bytes) -> str:
    start = raw[:2000]
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is an old .xls workbook, or has a password; save it as plain .xlsx")
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif 4 * abs(start[::2].count(0) - start[1::2].count(0)) > len(start):
        encodings = ["utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "by line"]
    for encoding in encodings:
        try:
            if encoding == "by line":  # files that were joined or added to may have both
                text = "".join(map(_decode_line, raw.splitlines(keepends=True)))
            else:
                text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if 50 * len(re.findall(r"[\x01-\x08\x0e-\x19]", text[:2000])) <= len(text[:2000]):
            return text.replace("\0", "").removesuffix("\x1a")
    raise ValueError(
        "it is neither .xlsx nor text in UTF-8, UTF-16 or Windows-1252; "
        "save it as .xlsx or as CSV UTF-8"
    )


def _decode_line(line: bytes) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        return line.decode("cp1252")


def _delimited(text: str) -> tuple[pd.DataFrame, str, set[int]]:
    """The cells, their separator, and the first rows that differ by a space after each one."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "```" in text:
        text = re.sub(r"(?m)^```\w*$", "", text)
    separators = "\t;|,"
    if told := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):
        separators, text = told[1], text[told.end() - 1 :]
    if not text.strip():
        raise ValueError("it is empty")

    def widths(separator: str) -> list[int]:
        rows = csv.reader(io.StringIO(text[: 2**23]), delimiter=separator, skipinitialspace=True)
        try:
            return [len(row) for row in islice(filter(None, rows), SAMPLE)]
        except csv.Error:  # a field of absurd length: not this separator
            return []

    def agreement(separator: str) -> int:
        """How many rows share one width above one. With the right separator the header does."""
        counts = Counter(seen[separator])
        return max((n for width, n in counts.items() if width > 1), default=0)

    seen = {separator: widths(separator) for separator in separators}
    separator = max(separators, key=agreement) if any(map(agreement, seen)) else separators[-1]
    width = max(seen[separator], default=1)
    _limit_shape(text.count("\n") - 1, width)
    try:
        grid = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"in line (\d+)", str(error)):
            raise ValueError(too_long(int(found[1]))) from None
        if found := re.search(r"string starting at row (\d+)", str(error)):
            raise ValueError(f"a quote in row {int(found[1]) + 1} is never closed") from None
        raise
    lines = text[: 2**16].split("\n")
    spaced = [line.count(separator + " ") == line.count(separator) for line in lines]
    return grid, separator, {i for i in range(1, len(lines)) if spaced[i - 1] and not spaced[i]}


def _workbook(raw: bytes, sheet: str | None, path: Path, decimal: str) -> pd.DataFrame:
    import openpyxl

    try:
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(raw)).infolist())
        _limit("bytes when unpacked", size, MAX_BYTES)
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
            pages = {page.title: page for page in book.worksheets}
            if sheet is None:
                titles = [title for title, page in pages.items() if page.sheet_state == "visible"]
            elif not (titles := [title for title in pages if _key(title) == _key(sheet)]):
                raise ValueError(f"it has no sheet {sheet!r}; it has {', '.join(pages)}")
            tops = {title: _sheet(pages[title], decimal, most=20) for title in titles}
            if not (filled := [title for title in titles if tops[title]]):
                raise ValueError("it is empty")
            tables = (t for t in filled if sum(sum(map(bool, r)) > 1 for r in tops[t].values()) > 1)
            chosen = sheet if sheet in filled else next(tables, filled[0])  # not a page of notes
            rows = _sheet(pages[chosen], decimal)
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, OSError):
        raise ValueError("it is a damaged workbook, or not .xlsx; save it again as .xlsx") from None
    if len(filled) > 1 and sheet is None:
        message = f"{path}: reading {chosen} of the sheets {', '.join(filled)}; --sheet chooses"
        warnings.warn(message, stacklevel=2)
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


def _sheet(page: Any, decimal: str, most: int | None = None) -> dict[int, list[str]]:
    """The first `most` rows that are not empty, by position."""
    page.reset_dimensions()  # the stated size is often wrong
    rows: dict[int, list[str]] = {}
    width = 0
    for i, row in enumerate(page.iter_rows(values_only=True)):
        if any(value is not None for value in row):
            rows[i] = [_as_text(value, decimal) for value in row]
            width = max(width, len(row))
            _limit_shape(len(rows) - 1, width)
        if len(rows) == most:
            break
    return {i: row + [""] * (width - len(row)) for i, row in rows.items()}


def _as_text(value: Any, decimal: str) -> str:
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):  # under --decimal , the text 1.125 would be a thousand and more
        return str(value).replace(".", decimal)
    return "" if value is None else str(value)
