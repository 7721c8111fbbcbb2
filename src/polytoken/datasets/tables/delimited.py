"""CSV, TSV and other text with a separator."""

import csv
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from polytoken.datasets.numbers import is_number
from polytoken.datasets.tables.grid import HEAD_ROWS, extent, find_header, grid_table, names_found
from polytoken.datasets.tables.table import MAX_CELLS, MAX_TABLE_BYTES, Table

# The csv module needs a separator even for one column; this noncharacter is in no text.
_NO_SEPARATOR = "\uffff"


@dataclass(frozen=True)
class _Dialect:
    separator: str
    padded: bool  # spaces follow each separator
    width: int = 0  # the header's cells; 0 while unknown
    one_line: bool = False  # no cell holds a line break


def split_lines(text: str) -> list[str]:
    """Return the lines with their ends. `str.splitlines` would also break at form feeds and U+2028."""
    lines = re.findall(r"[^\r\n]*+(?:\r\n?|\n|\Z)", text)[:-1]
    if lines and lines[0].startswith("```"):  # copied from Markdown with its fence
        last = max(index for index, line in enumerate(lines) if line.strip())
        lines[0] = "\n"
        if lines[last].strip() == "```":
            del lines[last:]
    return lines


def read_delimited(name: str, text: str, expect: Sequence[str], separators: str) -> Table:
    """Read `text` with whichever of `separators` fits best, the earlier among equals."""
    if max(map(text.count, separators.strip(" "))) > MAX_CELLS:
        raise ValueError(f"{name}: passes the limit of {MAX_CELLS:,} cells")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TABLE_BYTES))
    lines = split_lines(text)
    dialect = max(
        (_try_separator(name, lines, separator, expect) for separator in separators),
        key=lambda trial: trial[0],
    )[1]
    rows, broken, spans = _parse(name, lines, dialect, len(lines))
    top = find_header(rows, expect)
    # Where most cells of several lines are plainly that, the file's quotes can be trusted.
    doubtful = [
        index for index, span in spans.items() if _look_like_rows(span[:HEAD_ROWS] + span[HEAD_ROWS:][-1:], dialect)
    ]
    if 2 * len(doubtful) > len(spans) and doubtful[0] > top:
        reading = "one cell"
        if dialect.separator == "\t":  # much TSV is written with no quoting at all
            reading = "rows"
            rows, broken, _ = _parse(name, lines, replace(dialect, one_line=True), len(lines))
        cause = f"quotes enclose several lines that each look like a row; they were read as {reading}"
        warnings.warn(f"{name}, row {doubtful[0] - top}: {cause}", stacklevel=2)
    if len(rows) > top + 1 and lines[-1][-1] not in "\r\n" and 0 < len(rows[-1]) < min(map(len, rows[top:-1])):
        warnings.warn(f"{name}, row {len(rows) - 1 - top}: the file ends inside this row", stacklevel=2)
    if dialect.separator == " ":  # spaces cannot show which cell is the empty one
        width = extent(rows[top])
        broken |= {i: "has fewer cells than the header" for i, row in enumerate(rows) if 0 < extent(row) < width}
    return grid_table(name, rows, top, broken, separator=dialect.separator)


def _try_separator(
    name: str, lines: list[str], separator: str, expect: Sequence[str]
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
    name: str, lines: list[str], dialect: _Dialect, limit: int
) -> tuple[list[list[str]], dict[int, str], dict[int, list[str]]]:
    """Return the first `limit` rows, the causes for broken ones, and the lines of those that span several.

    A quote that breaks the rules is taken as text, and reading goes on at the next line, so it swallows no rows.
    """
    rows: list[list[str]] = []
    broken: dict[int, str] = {}
    spans: dict[int, list[str]] = {}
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
                    rows += [_split(line, dialect) for line in lines[start:end]]
                else:
                    spans[len(rows)] = lines[start:end]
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
