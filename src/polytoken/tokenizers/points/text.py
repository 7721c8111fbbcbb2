"""Point clouds as delimited text: XYZ, PTS, CSV."""

import csv
import io
import re
import warnings
from typing import TYPE_CHECKING

import numpy as np

from polytoken import files
from polytoken.tokenizers.points import columns
from polytoken.tokenizers.points.shape import Shape, check_count

if TYPE_CHECKING:
    import pandas as pd

_HEAD_CHARACTERS = 2**16
_SEPARATORS = (";", "\t", "|", " ", ",")  # the comma last, since it may be a decimal mark
_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_MOLECULE = re.compile(r"\s*\d+[ \t]*\n.*\n\s*[A-Z][A-Za-z]?(?:[ \t]+-?\.?\d\S*){3}")
_COMMENT = re.compile(r"^[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|//).*", re.MULTILINE)  # `#REF!` is a spreadsheet's error
_COUNT_LINE = re.compile(r"^[ \t]*(\d+)[ \t]*$", re.MULTILINE)
_NUMBER_START = re.compile(r"[-+−(]?\.?\d")


def read(data: bytes, name: str) -> Shape:
    import pandas as pd

    check_count(max(data.count(b"\n"), data.count(b"\r")), "lines")
    text = files.unify_newlines(files.decode(data, name))
    if _MOLECULE.match(text):
        raise ValueError("this XYZ file is a molecule, not a scan; use the domain 'molecule'")
    head = text[:_HEAD_CHARACTERS].split("\n")[:1000]
    separator, first = _first_row(head)
    above = [line for line in head[:first] if line.strip(" \t,;|")]
    names = _header(above, separator, len(_cells(head[first], separator)))

    body = text[sum(len(line) + 1 for line in head[:first]) :]
    if "#" in body or "//" in body:
        body = _COMMENT.sub("", body)
    promised = 0
    if above and above[-1].strip().isdecimal():  # a PTS file has such a line before each of its scans
        promised = int(above[-1]) + sum(map(int, _COUNT_LINE.findall(body)))
        body = _COUNT_LINE.sub("", body)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        table = pd.read_csv(
            io.BytesIO(b"\n" * first + body.encode()),  # blank lines keep the parser's line numbers true
            sep=r"\s+" if separator == " " else separator,
            header=None,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
        ).dropna(how="all")
    if len(table) < promised:
        warnings.warn(f"{name} promises {promised:,} points, but only {len(table):,} follow", stacklevel=2)
    if columns.names_a_place(names):
        found = {name: names.index(name) for name in columns.wanted(names) if names.index(name) in table}
        return columns.from_named(dict(zip(found, _numbers(table[list(found.values())]).T, strict=True)))
    return columns.from_array(_unnamed(table, names))


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in line.split()]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _count_numbers(line: str, separator: str) -> int:
    if _COMMENT.match(line):
        return 0
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in _cells(line, separator))


def _first_row(head: list[str]) -> tuple[str, int]:
    """Return the separator that makes most lines rows of numbers, and the first such line."""
    counts = {separator: [_count_numbers(line, separator) for line in head[:200]] for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda separator: sum(count >= 3 for count in counts[separator]))
    rows = [i for i, count in enumerate(counts[separator]) if count >= 3]
    if not rows:
        raise ValueError("no line near the top holds three numbers, x, y and z")
    first, width = rows[0], len(_cells(head[rows[0]], separator))
    if len(rows) > 1 and columns.names_a_place(_cells(head[first], separator)):
        return separator, rows[1]
    # A line above that looks like a row is a damaged one, not a title: it is read, and so reported.
    for i in reversed(range(first)):
        cells = [] if _COMMENT.match(head[i]) else _cells(head[i], separator)
        numeric = [bool(_NUMBER_START.match(cell)) for cell in cells]
        if sum(numeric) >= 2 and (len(cells) == width or all(numeric)) and not columns.names_a_place(cells):
            first = i
    if len(rows) > 1 and _numbers_the_columns(*(_cells(head[i], separator) for i in (first, *rows[1:]))):
        first = rows[1]
    return separator, first


def _numbers_the_columns(top: list[str], *rows: list[str]) -> bool:
    """Return whether `top` is the header that pandas gives an array: 0, 1, 2 ..., after a blank or above floats."""
    numbers = top if top[0] else top[1:]
    if numbers != list(map(str, range(len(numbers)))):
        return False
    return not top[0] or not any(cell.lstrip("-").isdecimal() for row in rows for cell in row[-len(top) :][:3])


def _header(above: list[str], separator: str, width: int) -> list[str]:
    """Return the columns' names, or none."""
    for line in reversed(above):
        line = re.sub(r"^\s*(?:#|//)\s*(?:\w+:\s+)?|\s*[(\[][^)\]]{0,20}[)\]]", "", line)
        for candidate in (separator, *_SEPARATORS):
            if columns.names_a_place(names := _cells(line, candidate)):
                return names
    names = _cells(above[-1], separator) if above and not _COMMENT.match(above[-1]) else []
    return names if len(names) == width else []


def _unnamed(table: "pd.DataFrame", names: list[str]) -> np.ndarray:
    # A column of words is a label; a word among numbers is a fault.
    numeric = [i for i in table if _mostly_numbers(table[i])]
    array = _numbers(table[numeric])
    is_index = names[:1] == [""] and 0 in numeric  # pandas leaves it unnamed
    if array.shape[1] > 3 and (is_index or _starts_with_point_numbers(array)):
        array = array[:, 1:]
    columns.check_unnamed(names, array.shape[1])
    return array


def _starts_with_point_numbers(array: np.ndarray) -> bool:
    """Return whether the first column counts the rows or, before three of fractions, is distinct whole numbers."""
    first = array[:, 0]
    if len(first) <= 3 or (first % 1).any():
        return False
    if (np.diff(first) == 1).all():
        return True
    return bool((array[:, 1:4] % 1 > 0).any(0).all()) and len(np.unique(first)) == len(first)


def _mostly_numbers(column: "pd.Series") -> bool:
    cells = column.dropna()[:100].astype(str)
    return bool(len(cells)) and cells.str.match(_NUMBER_START.pattern).mean() >= 0.5


def _numbers(table: "pd.DataFrame") -> np.ndarray:
    """Return [rows, columns] float64, reading decimal commas and naming the first cell that is no number."""
    table = table.copy(deep=False)
    written = {i: table[i].fillna("nan").astype(str).str.strip() for i in table if table[i].dtype.kind not in "fiu"}
    # Beside decimal points, a comma may mark thousands.
    has_points = bool(written) and any(
        (written[i].str.contains(".", regex=False) if i in written else table[i] % 1 > 0).any() for i in table
    )
    for i, cells in written.items():
        cells = cells.str.replace(r"(?i)^(?:#?n/?a|null|none|)$", "nan", regex=True).str.replace("−", "-")
        valid = cells.str.fullmatch(f"(?i){_NUMBER.pattern}") & ~(has_points & cells.str.contains(","))
        if not valid.all():
            row = valid.idxmin()
            raise ValueError(f"row {row + 1}, column {i + 1}: {cells[row][:40]!r} is not a plain number")
        table[i] = cells.str.replace(",", ".").to_numpy().astype(np.float64)
    return table.to_numpy(np.float64)
