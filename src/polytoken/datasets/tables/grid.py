"""Rows of cells, as a spreadsheet shows them, to a table: which row is the header, and which rows are data."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from polytoken.datasets.numbers import find_convention, is_number, parse_numbers
from polytoken.datasets.spool import mapped, store_of
from polytoken.datasets.tables.table import Table, build_table, check_size, is_empty, name_key

Row = Sequence[Any]

HEAD_ROWS = 200
_ROWS_SUMMED_AT_ONCE = 2**14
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
    best = found.index(max(found))
    # A title may be one of the names too; then the next row with cells has the name and more.
    below = next((index for index in range(best + 1, len(head)) if extents[index]), best)
    if found[below] == found[best] and extents[best] == 1 < extents[below] and below > best + 1:
        best = below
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
    single = sum(not is_empty(cell) for cell in header) == 1
    keep_gaps = single and all(extent(row) in (0, named) for row in islice(rows, top + 1, None))
    places, store, width = _data_places(rows, top, keep_gaps), store_of(rows), len(header)
    check_size(name, len(places), width, store)
    data = store(rows[top + place] for place in places)

    errors = _long_rows(data, width, named)
    if broken:
        errors |= {index: broken[top + place] for index, place in enumerate(places) if top + place in broken}
    if min(map(len, data), default=width) < width:
        data = store(row if len(row) >= width else [*row, *[""] * (width - len(row))] for row in data)
    if not single:
        errors |= {index: "repeats the header" for index, row in enumerate(data) if row == header}
    columns = [mapped(itemgetter(position), data) for position in range(width)]
    if _starts_with_units(columns):
        errors[0] = "holds units or remarks on the header, not data"
    if _ends_in_summary(columns):
        errors[len(data) - 1] = "holds the totals or means of the rows above it"

    return build_table(name, header, columns, errors=dict(sorted(errors.items())), places=places, **fields)


def _warn_of_rows_above(name: str, rows: Sequence[Row], top: int) -> None:
    """Titles are narrower than the header or set off by an empty row. Anything else may have been data."""
    if top and sum(not is_empty(cell) for cell in rows[top - 1]) >= max(2, extent(rows[top])):
        warnings.warn(f"{name}: the header is on line {top + 1}; the lines above it were left out", stacklevel=2)


def _data_places(rows: Sequence[Row], top: int, keep_gaps: bool) -> Sequence[int]:
    """Return the numbers, from 1 below `rows[top]`, of the rows that hold data.

    In a table of one column, an empty line between rows is how a spreadsheet saves an empty cell, so it stays,
    unless the whole file is double-spaced.
    """
    places = store_of(rows)(place for place, row in enumerate(islice(rows, top + 1, None), 1) if extent(row))
    if not keep_gaps or (len(places) > 1 and all(place == 2 * count for count, place in enumerate(places, 1))):
        return places
    end = places[-1] if places else 0
    while top + 1 + end < len(rows) and rows[top + 1 + end] == [""]:  # an empty cell in quotes, as pandas writes it
        end += 1
    return range(1, end + 1)


def _long_rows(data: Sequence[Row], width: int, named: int) -> dict[int, str]:
    """Find the rows whose cells an unquoted separator has pushed to the right."""
    if max(map(len, data), default=0) <= width:
        return {}
    # Where the last column is sometimes empty, a shifted row looks like one that merely ends in a separator.
    optional = any(0 < extent(row) < named for row in data)
    usual = most_common(map(len, data))
    return {
        index: f"has {len(row)} cells but the header has {width}; put quotes around cells with a separator"
        for index, row in enumerate(data)
        if len(row) > width and (extent(row) > named or (optional and len(row) > usual))
    }


def _starts_with_units(columns: list[list[Any]]) -> bool:
    """Return whether the first row has words above columns of numbers, and nothing above the others."""
    filled = [cells[:HEAD_ROWS] for cells in columns if len(cells) > 2 and not is_empty(cells[0])]
    worded = [cells for cells in filled if not is_number(str(cells[0]))]
    if not filled or len(worded) < len(filled):
        return False
    below = ([str(cell) for cell in cells[1:] if not is_empty(cell)] for cells in worded if cells[0] != "-")
    return len(columns) > 1 and all(len(texts) > 1 and all(map(is_number, texts)) for texts in below)


def _ends_in_summary(columns: list[list[Any]]) -> bool:
    """Return whether the last row is labelled as a total or mean, and one of its numbers is one."""
    if len(columns[0]) < 3 or not any(name_key(cells[-1]).rstrip(":") in _SUMMARY_WORDS for cells in columns):
        return False
    for cells in columns:
        if isinstance(cells[-1], str) and cells[-1].upper().startswith(("=SUM(", "=SUBTOTAL(", "=AVERAGE(")):
            return True
        if is_number(str(cells[-1])) and _sums_up(cells):
            return True
    return False


def _sums_up(cells: Sequence[Any]) -> bool:
    convention = find_convention(cells, settle=lambda mark: mark)
    (last,) = parse_numbers([cells[-1]], convention).values
    total, count, nonzero = np.float64(0), 0, False
    with np.errstate(all="ignore"):
        for start in range(0, len(cells) - 1, _ROWS_SUMMED_AT_ONCE):
            values = parse_numbers(cells[start : min(start + _ROWS_SUMMED_AT_ONCE, len(cells) - 1)], convention).values
            above = values[~np.isnan(values)]
            if last in above:  # a review that reads "average" may well be rated 3
                return False
            total, count, nonzero = total + above.sum(), count + len(above), nonzero or bool(above.any())
        return nonzero and bool(np.isclose(last, [total, total / count], rtol=0.01).any())
