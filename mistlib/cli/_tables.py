"""The one reader of users' tables: from a file, as people save it, to named columns of text."""

import codecs
import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from mistlib.cli._values import Habits, is_missing, is_number, parse, tidy

MAX_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 2**30, 5_000_000, 20_000, 100_000_000
_SAMPLE = 200  # rows from which the layout is worked out
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)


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
) -> Table:
    """Read a text table or a workbook. The keywords settle what the file leaves open."""
    path = Path(file)
    try:
        _limit("bytes", path.stat().st_size, MAX_BYTES)
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)  # a pipe has no size to ask for
        _limit("bytes", len(raw), MAX_BYTES)
        if raw.startswith(b"PK\x03\x04"):
            grid, separator = _workbook(raw, sheet, path), ","
        else:
            grid, separator = _delimited(_decode(raw))
        cells = _name_columns(grid, path)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return Table(path, cells, separator, Habits.of(cells, separator, decimal, dates))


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
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif 4 * abs(start[::2].count(0) - start[1::2].count(0)) > len(start):
        encodings = ["utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if 50 * len(re.findall(r"[\x01-\x08\x0e-\x19]", text[:2000])) <= len(text[:2000]):
            return text.replace("\0", "").removesuffix("\x1a")
    raise ValueError(
        "it is neither .xlsx nor text in UTF-8, UTF-16 or Windows-1252; "
        "save it as .xlsx or as CSV UTF-8"
    )


def _delimited(text: str) -> tuple[pd.DataFrame, str]:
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
            return [len(row) for row in islice(filter(None, rows), _SAMPLE)]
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
            raise ValueError(_too_long(int(found[1]))) from None
        if found := re.search(r"string starting at row (\d+)", str(error)):
            raise ValueError(f"a quote in row {int(found[1]) + 1} is never closed") from None
        raise
    return grid, separator


def _too_long(row: Any) -> str:
    return f"row {row} has more fields than there are column names; is a name or a quote missing?"


def _workbook(raw: bytes, sheet: str | None, path: Path) -> pd.DataFrame:
    import openpyxl

    grids: dict[str, dict[int, list[str]]] = {}
    try:
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(raw)).infolist())
        _limit("bytes when unpacked", size, MAX_BYTES)
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
            for page in book.worksheets:
                if page.title == sheet or (sheet is None and page.sheet_state == "visible"):
                    grids[page.title] = _sheet(page, most=1 if any(grids.values()) else None)
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError):
        raise ValueError("it is a damaged workbook, or not .xlsx; save it again as .xlsx") from None
    if sheet is not None and not grids:
        raise ValueError(f"it has no sheet {sheet!r}; it has {', '.join(book.sheetnames)}")
    filled = [title for title, rows in grids.items() if rows]
    if not filled:
        raise ValueError("it is empty")
    if len(filled) > 1:
        message = f"{path}: reading the first of the sheets {', '.join(filled)}; --sheet chooses"
        warnings.warn(message, stacklevel=2)
    rows = grids[filled[0]]
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


def _sheet(page: Any, most: int | None) -> dict[int, list[str]]:
    """The first `most` rows that are not empty, by position."""
    page.reset_dimensions()  # the stated size is often wrong
    rows: dict[int, list[str]] = {}
    width = 0
    for i, row in enumerate(page.iter_rows(values_only=True)):
        if any(value is not None for value in row):
            rows[i] = list(map(_as_text, row))
            width = max(width, len(row))
            _limit_shape(len(rows) - 1, width)
        if len(rows) == most:
            break
    return {i: row + [""] * (width - len(row)) for i, row in rows.items()}


def _as_text(value: Any) -> str:
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _name_columns(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Find the row of names, and drop what is not data: titles, empty rows and columns, totals."""
    grid = grid.set_axis(grid.index + 1)
    maybe_empty = grid[grid[0].str.strip() == ""]
    grid = grid.drop([i for i, *row in maybe_empty.itertuples() if not "".join(row).strip()])
    if grid.empty:
        raise ValueError("it is empty")
    header = _header([[tidy(cell) for cell in row] for row in grid.to_numpy()[:_SAMPLE]])
    names, body = [tidy(cell) for cell in grid.iloc[header]], grid.iloc[header + 1 :]
    if body.empty:
        raise ValueError("it has column names but no rows")
    kept = {}
    for i, name in enumerate(names):
        used = [] if name else list(body.index[body[i].str.strip() != ""])
        if used and not any(names[i:]):
            raise ValueError(_too_long(used[0]))
        if name or used:
            kept[i] = name or f"column {i + 1}"
    if repeated := [name for name, n in Counter(kept.values()).items() if n > 1]:
        raise ValueError(f"two columns are called {repeated[0]!r}; rename one")
    cells = body[list(kept)].set_axis(list(kept.values()), axis=1)
    for end, (what, found) in {0: ("units", _has_units), -1: ("totals", _has_totals)}.items():
        if len(cells) > 2 and found(cells):
            row = cells.index[end]
            warnings.warn(f"{path}: row {row} holds {what}, and is left out", stacklevel=2)
            cells = cells.drop(row)
    return cells


def _has_units(cells: pd.DataFrame) -> bool:
    """Whether the first row has nothing but words that stand above numbers."""
    first, second = ([tidy(cell) for cell in cells.iloc[i]] for i in (0, 1))
    filled = [(a, b) for a, b in zip(first, second, strict=True) if not is_missing(a)]
    return len(filled) > 0 and all(not is_number(a) and is_number(b) for a, b in filled)


def _has_totals(cells: pd.DataFrame) -> bool:
    column, word = next((column, cell) for column, cell in cells.iloc[-1].items() if cell.strip())
    return bool(_TOTAL.fullmatch(tidy(word))) and (cells[column] == word).sum() == 1


def _header(rows: list[list[str]]) -> int:
    """The first row that spans the table, which titles and notes above it do not."""
    body = rows[len(rows) // 2 :]
    usual = [j for j in range(len(rows[0])) if 2 * sum(bool(row[j]) for row in body) > len(body)]

    def share(row: list[str]) -> float:
        is_note = re.search(r"^# |:$", row[0]) and not any(row[2:]) and not row[-1].endswith(":")
        return 0 if is_note else sum(bool(row[j]) for j in usual) / max(len(usual), 1)

    first = max(range(len(rows)), key=lambda i: share(rows[i]))
    if first and any(map(is_number, rows[first])):  # data, perhaps, below names with a gap
        above = rows[first - 1]
        if not any(map(is_number, above)) and (share(above) > 0.5 or all(above[1:])):
            return first - 1
    return first
