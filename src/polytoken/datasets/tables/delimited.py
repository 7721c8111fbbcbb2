"""CSV, TSV and other text with a separator."""

import csv
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from polytoken.datasets.numbers import is_number
from polytoken.datasets.spool import store_of
from polytoken.datasets.tables.grid import HEAD_ROWS, extent, find_header, grid_table, names_found
from polytoken.datasets.tables.table import MAX_CELLS, MAX_TABLE_BYTES, Table, limit_in

# The csv module needs a separator even for one column; this noncharacter is in no text.
_NO_SEPARATOR = "\uffff"


@dataclass(frozen=True)
class _Dialect:
    separator: str
    padded: bool  # spaces follow each separator
    width: int = 0  # the header's cells; 0 while unknown
    one_line: bool = False  # no cell holds a line break


def without_fence(lines: Sequence[str]) -> Sequence[str]:
    """Return the lines without the fence that a copy from Markdown has."""
    if not (lines and lines[0].startswith("```")):
        return lines
    last = next(index for index in reversed(range(len(lines))) if lines[index].strip())
    return store_of(lines)(chain(["\n"], islice(lines, 1, last if last and lines[last].strip() == "```" else None)))


def read_delimited(name: str, lines: Sequence[str], expect: Sequence[str], separators: str) -> Table:
    """Read `lines` with whichever of `separators` fits best, the earlier among equals."""
    most = limit_in(store_of(lines), MAX_CELLS)
    if sum(map(len, lines)) > most and any(sum(line.count(s) for line in lines) > most for s in separators.strip(" ")):
        raise ValueError(f"{name}: passes the limit of {most:,} cells")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TABLE_BYTES))
    lines = without_fence(lines)
    dialect = max(
        (_try_separator(name, lines, separator, expect) for separator in separators),
        key=lambda trial: trial[0],
    )[1]
    rows, broken, spans = _parse(name, lines, dialect, len(lines))
    top = find_header(rows, expect)
    # Where most cells of several lines are plainly that, the file's quotes can be trusted.
    doubtful = store_of(lines)(
        index for index, span in spans if _look_like_rows(span[:HEAD_ROWS] + span[HEAD_ROWS:][-1:], dialect)
    )
    if 2 * len(doubtful) > len(spans) and doubtful[0] > top:
        reading = "one cell"
        if dialect.separator == "\t":  # much TSV is written with no quoting at all
            reading = "rows"
            rows, broken, _ = _parse(name, lines, replace(dialect, one_line=True), len(lines))
        cause = f"quotes enclose several lines that each look like a row; they were read as {reading}"
        warnings.warn(f"{name}, row {doubtful[0] - top}: {cause}", stacklevel=2)
    unended = len(rows) > top + 1 and lines[-1][-1] not in "\r\n"
    if unended and 0 < len(rows[-1]) < min(map(len, islice(rows, top, len(rows) - 1))):
        warnings.warn(f"{name}, row {len(rows) - 1 - top}: the file ends inside this row", stacklevel=2)
    if dialect.separator == " ":  # spaces cannot show which cell is the empty one
        width = extent(rows[top])
        broken |= {i: "has fewer cells than the header" for i, row in enumerate(rows) if 0 < extent(row) < width}
    return grid_table(name, rows, top, broken, separator=dialect.separator)


def _try_separator(
    name: str, lines: Sequence[str], separator: str, expect: Sequence[str]
) -> tuple[tuple[int, bool, int], _Dialect]:
    """Return how well `separator` fits the first lines, and the dialect that goes with it."""
    rows = _parse(name, lines, _Dialect(separator, padded=separator != "\t"), HEAD_ROWS)[0]
    top = find_header(rows, expect)
    header = rows[top] if rows else []
    found = names_found(header, expect)
    if len(header) < 2:
        return (found, True, 0), _Dialect(_NO_SEPARATOR, padded=False, width=1)
    unpadded = _parse(name, lines, _Dialect(separator, padded=False), top + 1)[0]
    padded = separator == " " or (separator != "\t" and header not in unpadded)
    fitting = sum(len(row) == len(header) for row in rows[top:])
    # Any sentence splits at its spaces, so they are the separator only where nothing else finds the names.
    return (found, separator != " ", fitting), _Dialect(separator, padded, len(header))


def _parse(
    name: str, lines: Sequence[str], dialect: _Dialect, limit: int
) -> tuple[Sequence[list[str]], dict[int, str], Sequence[tuple[int, list[str]]]]:
    """Return the first `limit` rows, the causes for broken ones, and the index and lines of those of several.

    A quote that breaks the rules is taken as text, and reading goes on at the next line, so it swallows no rows.
    """
    rows, spans = store_of(lines)(), store_of(lines)()
    broken: dict[int, str] = {}
    start = lines_read = 0
    while start < len(lines) and len(rows) < limit:
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=dialect.separator, skipinitialspace=dialect.padded, strict=True)
        offset = start
        try:
            for row in islice(reader, limit - len(rows)):
                end = offset + reader.line_num
                if end == start + 1:
                    rows.append(row)
                elif dialect.one_line:
                    rows.extend(_split(line, dialect) for line in lines[start:end])
                else:
                    spans.append((len(rows), lines[start:end]))
                    rows.append(row)
                start = end
        except csv.Error:
            row, whole = _reread(lines[start], dialect)
            if not whole:
                broken[len(rows)] = "has a quote that is not closed, or not doubled inside a quoted cell"
            rows.append(row)
            start += 1
        lines_read += reader.line_num
        if lines_read > 10 * len(lines) + HEAD_ROWS**2:
            raise ValueError(f"{name}: too many quotes that are not closed, as on line {start}")
    return rows, broken, spans


def _split(line: str, dialect: _Dialect) -> list[str]:
    cells = line.rstrip("\r\n").split(dialect.separator)
    return [cell.lstrip(" ") for cell in cells] if dialect.padded else cells


def _reread(line: str, dialect: _Dialect) -> tuple[list[str], bool]:
    """Return the cells of a line that breaks the quoting rules, and whether they can be trusted."""
    lenient = next(csv.reader([line], delimiter=dialect.separator, skipinitialspace=dialect.padded))
    if re.search(rf'" +(?:{re.escape(dialect.separator)}|\s*$)', line) and len(lenient) == dialect.width:
        return lenient, line.count('"') % 2 == 0  # only spaces after a closing quote
    cells = _split(line, dialect)
    # Cells in quotes show a writer that quotes, so the faulty quote is not simply text.
    quoted = [cell.startswith('"') and cell.endswith('"') for cell in cells]
    literal = not all(quoted) if dialect.separator == "\t" else not any(quoted) and line.count('"') % 2 == 0
    return cells, literal and len(cells) == dialect.width


def _look_like_rows(lines: list[str], dialect: _Dialect) -> bool:
    """Return whether the lines of one quoted record would each be a row without the quotes."""

    def fits(line: str) -> bool:
        return line.count(dialect.separator) == dialect.width - 1 and not line.startswith(dialect.separator)

    if dialect.width < 2 or not (fits(lines[0]) and fits(lines[-1])):
        return False
    rows = [_split(line, dialect) for line in lines if fits(line)]
    if len(rows) < 0.75 * sum(bool(line.strip()) for line in lines):
        return False
    # Prose has commas but no tabs, so with other separators it also takes a column of numbers or of labels.
    return dialect.separator == "\t" or any(
        all(map(is_number, cells)) or (len(set(cells)) < len(cells) and not any(" " in cell for cell in cells))
        for cells in zip(*rows, strict=True)
    )
