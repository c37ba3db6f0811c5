"""From a grid of text to named columns: which row has the names, and which rows are no data."""

import re
import warnings
from collections import Counter
from collections.abc import Container, Iterator
from pathlib import Path

import pandas as pd

from mistlib.cli._values import is_missing, is_number, tidy

SAMPLE = 200  # rows from which the layout is worked out
_TOTAL = re.compile(
    r"(grand )?(totals?|sum|summe|gesamt|mean|average)( \(.*\))?:?", flags=re.IGNORECASE
)
_NOTE = re.compile(r"# |\* ?\w|(sources?|notes?|quelle): ", flags=re.IGNORECASE)


def name_columns(grid: pd.DataFrame, path: Path, prose: Container[int] = ()) -> pd.DataFrame:
    """Return the data under its names, indexed by the row numbers that a spreadsheet shows.

    `prose` has the numbers of rows that are punctuated like a sentence, as a title might be.
    """
    grid = grid.set_axis(grid.index + 1)
    maybe_empty = grid[grid[0].str.strip() == ""]
    grid = grid.drop([i for i, *row in maybe_empty.itertuples() if not "".join(row).strip()])
    if grid.empty:
        raise ValueError("it is empty")
    top = grid.iloc[:SAMPLE]
    apart = [i in prose or i + 1 not in top.index for i in top.index]
    header = _header([list(map(tidy, row)) for row in top.to_numpy()], apart)
    names, body = grid.iloc[header], grid.iloc[header + 1 :]
    for row, what in _not_data(body, names):
        warnings.warn(f"{path}: row {row} holds {what}, and is left out", stacklevel=2)
        body = body.drop(row)
    if body.empty:
        raise ValueError("it has column names but no rows")
    kept = {}
    for i, name in enumerate(tidied := list(map(tidy, names))):
        used = [] if name else list(body.index[body[i].str.strip() != ""])
        if used and not any(tidied[i:]):
            raise ValueError(too_long(used[0]))
        if name or used:
            kept[i] = name or f"column {i + 1}"
    if repeated := [name for name, n in Counter(kept.values()).items() if n > 1]:
        raise ValueError(f"two columns are called {repeated[0]!r}; rename one")
    return body[list(kept)].set_axis(list(kept.values()), axis=1)


def too_long(row: int) -> str:
    """The message for a row that runs past the names."""
    return f"row {row} has more fields than there are column names; is a name or a quote missing?"


def _header(rows: list[list[str]], apart: list[bool]) -> int:
    """The first row that spans the table, which titles and notes above it do not."""
    body = rows[len(rows) // 2 :]
    usual = [j for j in range(len(rows[0])) if 2 * sum(bool(row[j]) for row in body) > len(body)]

    def share(row: list[str]) -> float:
        is_note = re.search(r"^# |:$", row[0]) and not any(row[2:]) and not row[-1].endswith(":")
        return 0 if is_note else sum(bool(row[j]) for j in usual) / max(len(usual), 1)

    def has_numbers(row: list[str]) -> bool:
        return any(map(is_number, row))

    shares = list(map(share, rows))
    first = shares.index(max(shares))
    if first and has_numbers(rows[first]):  # data, perhaps, below names with a gap
        above = rows[first - 1]
        if not has_numbers(above) and (shares[first - 1] > 0.5 or all(above[1:])):
            return first - 1
    if first == 1 and not rows[0][0] and all(rows[0][1:]) and not apart[0]:
        is_names = not has_numbers(rows[1]) and has_numbers(rows[-1])
        return 1 if is_names else 0  # pandas and R give the row labels no name
    # A title with commas in it spans the table too, but then the names are still to come.
    if first + 2 < len(rows) and apart[first] and not apart[first + 1]:
        below = rows[first + 1]
        is_names = not any(is_number(below[j]) or is_missing(below[j]) for j in usual)
        if is_names and has_numbers(rows[first + 2]):
            return first + 1
    return first


def _not_data(body: pd.DataFrame, names: pd.Series) -> Iterator[tuple[int, str]]:
    """Yield the number and the kind of each row that only explains the data."""
    if len(body) < 3:
        return
    like_names = body[body[0] == names[0]]
    again = like_names.index[(like_names == names).all(axis=1)]
    yield from ((row, "the names again") for row in again)
    body = body.drop(again)
    notes = _notes(body.iloc[-20:])
    yield from ((row, "a note") for row in notes)
    body = body.drop(notes)
    if len(body) > 2 and _has_units(body.iloc[:20]):
        yield body.index[0], "units"
    if len(body) > 2 and _has_totals(body):
        yield body.index[-1], "totals"


def _notes(end: pd.DataFrame) -> list[int]:
    """The last rows, if each is one cell of words, and an empty row or a label sets them apart."""
    rows = {i: [tidy(cell) for cell in row if cell.strip()] for i, *row in end.itertuples()}
    wide = [i for i, row in rows.items() if len(row) > 1 or is_number(row[0])]
    last = [i for i in rows if wide and len(rows[wide[-1]]) > 1 and i > wide[-1]]
    starts = [
        i for i in last if _NOTE.match(rows[i][0]) or (i - 1 not in rows and " " in rows[i][0])
    ]
    return [i for i in last if starts and i >= starts[0]]


def _has_units(top: pd.DataFrame) -> bool:
    """Whether the first row has nothing but words or dashes that stand above numbers."""
    columns = [list(map(tidy, column)) for column in top.to_numpy().T]
    filled = [column for column in columns if not is_missing(column[0])]
    if not filled:
        firsts = [column[0] for column in columns]
        return "" in firsts and set(firsts) == {"", "-"}
    return all(
        not is_number(unit) and is_number(next((c for c in below if not is_missing(c)), ""))
        for unit, *below in filled
    )


def _has_totals(body: pd.DataFrame) -> bool:
    column, word = next((column, cell) for column, cell in body.iloc[-1].items() if cell.strip())
    return bool(_TOTAL.fullmatch(tidy(word))) and (body[column] == word).sum() == 1
