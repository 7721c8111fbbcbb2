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
_MOLECULE = re.compile(r"\s*\d+[ \t]*\n.*\n\s*[A-Z][a-z]?(?:[ \t]+-?\d\S*){3}")
_COMMENT = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)


def read(data: bytes, name: str) -> Shape:
    import pandas as pd

    text = files.decode(data, name).replace("\r\n", "\n").replace("\r", "\n")
    if _MOLECULE.match(text):
        raise ValueError("this XYZ file is a molecule, not a scan; use the domain 'molecule'")
    check_count(text.count("\n"), "lines")
    head = text[:_HEAD_CHARACTERS].split("\n")[:1000]
    separator, first = _first_row(head)
    above = [line for line in head[:first] if line.strip(" \t,;|")]
    names = _header(above, separator, len(_cells(head[first], separator)))

    body = text[sum(len(line) + 1 for line in head[:first]) :]
    if "#" in body or "//" in body:
        body = _COMMENT.sub("", body)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        table = pd.read_csv(
            io.BytesIO(b"\n" * first + body.encode()),  # blank lines keep the parser's line numbers true
            sep=r"\s+" if separator == " " else separator,
            header=None,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
        ).dropna(how="all")
    if above and above[-1].strip().isdecimal() and len(table) < int(above[-1]):
        warnings.warn(f"{name} promises {int(above[-1]):,} points, but only {len(table):,} follow", stacklevel=2)
    if columns.names_a_place(names):
        found = {name: names.index(name) for name in columns.wanted(names)}
        return columns.from_named({name: _numbers(table[i]) for name, i in found.items() if i in table})
    return columns.from_array(_unnamed(table, head[first], separator, names))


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
    # Two numbers make a damaged row, not a title: it is read, and so reported.
    first = rows[0]
    while first and counts[separator][first - 1] == 2 and _NUMBER.match(head[first - 1].strip()):
        first -= 1
    # pandas writes the column numbers of an array as its header.
    if len(rows) > 1 and re.fullmatch(r",?0,1,2(?:,\d+)*", head[first]) and "." in head[rows[1]]:
        first = rows[1]
    return separator, first


def _header(above: list[str], separator: str, width: int) -> list[str]:
    """Return the columns' names, or none."""
    for line in reversed(above):
        line = re.sub(r"^\s*(?:#|//)\s*(?:\w+:\s+)?|\s*[(\[][^)\]]{0,20}[)\]]", "", line)
        for candidate in (separator, *_SEPARATORS):
            if columns.names_a_place(names := _cells(line, candidate)):
                return names
    names = _cells(above[-1], separator) if above and not _COMMENT.match(above[-1]) else []
    return names if len(names) == width and separator != " " else []


def _unnamed(table: "pd.DataFrame", row: str, separator: str, names: list[str]) -> np.ndarray:
    if any(name.lower() in ("lat", "latitude") for name in names):
        raise ValueError("latitude and longitude are angles, not lengths; project them to x and y first")
    numeric = [i for i, cell in enumerate(_cells(row, separator)) if _NUMBER.fullmatch(cell) and i in table]
    if len(numeric) < 3:
        numeric = list(table)
    array = np.column_stack([_numbers(table[i]) for i in numeric])
    if array.shape[1] > 3 and len(array) > 3 and (np.diff(array[:, 0]) == 1).all():  # row numbers
        array = array[:, 1:]
    if array.shape[1] > 3 and any(name and not name.isdecimal() for name in names):
        raise ValueError(f"name three of the columns x, y and z; they are {', '.join(names)[:200]}")
    return array


def _numbers(column: "pd.Series") -> np.ndarray:
    if column.dtype.kind in "fiu":
        return column.to_numpy(np.float64)
    cells = column.fillna("nan").astype(str).str.strip().replace(r"(?i)^(?:n/?a|null|none|)$", "nan", regex=True)
    commas, valid = cells.str.contains(",", regex=False), cells.str.fullmatch(f"(?i){_NUMBER.pattern}")
    if cells.str.contains(".", regex=False).any():
        valid &= ~commas  # beside decimal points, a comma may mark thousands
    if not valid.all():
        row = valid.idxmin()
        raise ValueError(f"row {row + 1}, column {column.name + 1}: {cells[row][:40]!r} is not a plain number")
    return cells.str.replace(",", ".").to_numpy().astype(np.float64)
