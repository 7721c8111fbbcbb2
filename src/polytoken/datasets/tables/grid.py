"""Rows of cells, as a spreadsheet shows them, to a table: which row is the header, and which rows are data."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from polytoken.datasets.numbers import parse_numbers
from polytoken.datasets.tables.table import Table, build_table, check_size, is_empty, name_key

Row = Sequence[Any]

HEAD_ROWS = 200
_SUMMARY_WORDS = frozenset(
    {"total", "totals", "grand total", "sum", "summe", "gesamt", "mean", "average", "合计", "总计"}
)


def extent(row: Row) -> int:
    """Return the number of cells up to the last filled one."""
    end = len(row)
    while end and is_empty(row[end - 1]):
        end -= 1
    return end


def most_common(widths: Iterable[int]) -> int:
    """Return the commonest width other than 0, the first seen among equals."""
    counts = Counter(filter(None, widths))
    return max(counts, key=counts.__getitem__, default=0)


def names_found(row: Row, expect: Sequence[str]) -> int:
    keys = {name_key(cell) for cell in row if cell is not None}
    return sum(name_key(name) in keys for name in expect)


def find_header(rows: Sequence[Row], expect: Sequence[str]) -> int:
    """Return the index of the row with most of the expected names or, failing that, the first of full width."""
    head = rows[:HEAD_ROWS]
    extents = [extent(row) for row in head]
    usual = most_common(extents)
    first = next((index for index, width in enumerate(extents) if width >= usual), 0)
    if first and 1 < extents[first - 1] == usual - 1:  # a header that lacks a name is still no title
        first -= 1
    found = [names_found(row, expect) for row in head]
    if not any(found):
        return first
    # A title may be one of the names too, but it is narrower than the table.
    best = max(range(len(head)), key=lambda index: (found[index], extents[index] >= usual))
    # One name, far down an unbroken run of full rows, is a value that happens to spell it.
    if found[best] == 1 and best - first > 3 and all(width >= extents[best] for width in extents[best - 4 : best]):
        return first
    return best


def grid_table(
    name: str, rows: Sequence[Row], top: int, broken: Mapping[int, str] | None = None, **fields: Any
) -> Table:
    """Make a table of the rows below `rows[top]`. `broken` holds causes, by index in `rows`."""
    header = rows[top] if rows else ()
    if not (named := extent(header)):
        raise ValueError(f"{name}: the table is empty")
    _warn_of_rows_above(name, rows, top)
    body = rows[top + 1 :]
    single = sum(not is_empty(cell) for cell in header) == 1
    places = _data_places(body, keep_gaps=single and all(extent(row) in (0, named) for row in body))
    data = [body[place - 1] for place in places]
    width = len(header)
    check_size(name, len(data), width)

    errors = _long_rows(data, width, named)
    if broken:
        errors |= {index: broken[top + place] for index, place in enumerate(places) if top + place in broken}
    data = [row if len(row) >= width else [*row, *[""] * (width - len(row))] for row in data]
    if not single:
        errors |= {index: "repeats the header" for index, row in enumerate(data) if row == header}
    columns = [[row[position] for row in data] for position in range(width)]
    if _ends_in_summary(columns):
        errors[len(data) - 1] = "holds the totals or means of the rows above it"

    used = [not is_empty(own) or not all(map(is_empty, cells)) for own, cells in zip(header, columns, strict=True)]
    return build_table(
        name,
        [own for own, keep in zip(header, used, strict=True) if keep],
        [cells for cells, keep in zip(columns, used, strict=True) if keep],
        errors=dict(sorted(errors.items())),
        places=places,
        **fields,
    )


def _warn_of_rows_above(name: str, rows: Sequence[Row], top: int) -> None:
    """Titles are narrower than the header or set off by an empty row. Anything else may have been data."""
    if top and sum(not is_empty(cell) for cell in rows[top - 1]) >= max(2, extent(rows[top])):
        warnings.warn(f"{name}: the header is on line {top + 1}; the lines above it were left out", stacklevel=2)


def _data_places(body: Sequence[Row], keep_gaps: bool) -> Sequence[int]:
    """Return the numbers, from 1, of the rows that hold data.

    In a table of one column, an empty line between rows is how a spreadsheet saves an empty cell, so it stays,
    unless the whole file is double-spaced.
    """
    places = [place for place, row in enumerate(body, 1) if extent(row)]
    if keep_gaps and places and not (len(places) > 1 and places == list(range(2, places[-1] + 1, 2))):
        return range(1, places[-1] + 1)
    return places


def _long_rows(data: Sequence[Row], width: int, named: int) -> dict[int, str]:
    """Find the rows whose cells an unquoted separator has pushed to the right."""
    long = [index for index, row in enumerate(data) if len(row) > width]
    if not long:
        return {}
    # Where the last column is sometimes empty, a shifted row looks like one that merely ends in a separator.
    optional = any(0 < extent(row) < named for row in data)
    usual = most_common(map(len, data))
    return {
        index: f"has {len(data[index])} cells but the header has {width}; put quotes around a cell that holds a separator"
        for index in long
        if extent(data[index]) > named or (optional and len(data[index]) > usual)
    }


def _ends_in_summary(columns: list[list[Any]]) -> bool:
    """Return whether the last row is labelled as a total or mean, and one of its numbers is one."""
    if len(columns[0]) < 3 or not any(name_key(cells[-1]).rstrip(":") in _SUMMARY_WORDS for cells in columns):
        return False
    for cells in columns:
        if isinstance(cells[-1], str) and cells[-1].upper().startswith(("=SUM(", "=SUBTOTAL(", "=AVERAGE(")):
            return True
        values = parse_numbers(cells, settle=lambda mark: mark).values
        above = values[:-1][~np.isnan(values[:-1])]
        with np.errstate(all="ignore"):
            if above.any() and np.isclose(values[-1], [above.sum(), above.mean()], rtol=0.01).any():
                return True
    return False
