"""Result tables, written whole, with users' text still text when a spreadsheet opens them."""

import csv
import datetime
import gzip
import json
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from polytoken.datasets.numbers import is_number
from polytoken.datasets.tables.records import cells_of
from polytoken.datasets.tables.workbook import MAX_SHEET_ROWS
from polytoken.files import check_writable, suffix, written_whole

if TYPE_CHECKING:
    import pandas as pd

_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl")
OUTPUT_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", ".xlsx")

_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]\s*\S")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = MAX_SHEET_ROWS - 1, 2**14, 2**15 - 1

Columns = list[list[Any]]


def check_output(path: Path | None) -> None:
    """Refuse a path that `write_table` could not write, before the work is done."""
    if path is None:
        return
    if suffix(path) not in (_TEXT_SUFFIXES if path.suffix.lower() == ".gz" else OUTPUT_SUFFIXES):
        raise ValueError(f"{path}: name the output {', '.join(OUTPUT_SUFFIXES)}, or one of the first three plus .gz")
    check_writable(path)


def write_table(frame: "pd.DataFrame", path: Path | None) -> None:
    """Write `frame` in the format that the suffix names, or as CSV to standard output for None."""
    check_output(path)
    names = [_text(name) for name in frame.columns]
    columns = [_cells(column) for _, column in frame.items()]
    if path is None:
        _print(_delimited(names, columns, ","))
        return
    kind = suffix(path)
    if kind in (".jsonl", ".parquet") and len(set(names)) < len(names):
        raise ValueError(f"{path}: this format cannot hold two columns of one name; write .csv")
    with written_whole(path) as scratch:
        if kind == ".parquet":
            _write_parquet(names, columns, scratch)
        elif kind == ".xlsx":
            _check_fits_sheet(names, columns, path)
            _write_workbook(names, columns, scratch)
        else:
            text = (
                _json_lines(names, columns)
                if kind == ".jsonl"
                else _delimited(names, columns, "," if kind == ".csv" else "\t")
            )
            # Without a byte-order mark, Excel reads UTF-8 in the local code page.
            data = text.encode("utf-8" if kind == ".jsonl" or text.isascii() else "utf-8-sig")
            scratch.write_bytes(gzip.compress(data, 6, mtime=0) if path.suffix.lower() == ".gz" else data)


def _cells(column: "pd.Series") -> list[Any]:
    if column.dtype == "float32":  # going through text keeps 0.1 from becoming 0.10000000149
        return cells_of(column.to_numpy().astype(str).astype(float))
    return [cell.item() if isinstance(cell, np.generic) else cell for cell in cells_of(column)]


def _text(cell: Any) -> str:
    """Return a cell as text that UTF-8 can hold: half a surrogate pair, as JSON allows, is spelt out."""
    if not isinstance(cell, str):
        value = cell if isinstance(cell, int | float) else _json_value(cell)
        cell = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)
    return cell if cell.isascii() else cell.encode(errors="backslashreplace").decode()


def _json_value(cell: Any) -> Any:
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [_json_value(item) for item in cell]
    if isinstance(cell, dict):
        return {str(key): _json_value(item) for key, item in cell.items()}
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell if cell is None or isinstance(cell, str | int | float) else str(cell)


def _rows(names: list[str], columns: Columns) -> Iterator[Any]:
    yield names
    yield from zip(*columns, strict=True)


def _inert(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if cell is None or isinstance(cell, int | float):
        return cell
    text = _text(cell)
    return f"'{text}" if _FORMULA_START.match(text) and not is_number(text) else text


def _delimited(names: list[str], columns: Columns, separator: str) -> str:
    # The writer quotes only the line ends that it uses itself, so it is given both, and each row is then trimmed.
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=separator, lineterminator="\r\n")
    writer.writerows(map(_inert, row) for row in _rows(names, columns))
    return "".join(f"{line[:-2]}\n" for line in lines)


def _json_lines(names: list[str], columns: Columns) -> str:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    records = (dict(zip(names, map(_json_value, row), strict=True)) for row in zip(*columns, strict=True))
    return _text("".join(f"{encode(record)}\n" for record in records))


def _print(text: str) -> None:
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale; a notebook's stream takes only text
        sys.stdout.buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


def _write_parquet(names: list[str], columns: Columns, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def array(cells: list[Any]) -> Any:
        try:
            return pa.array(cells)
        except (pa.ArrowException, ValueError, TypeError, OverflowError):  # a Parquet column has one type
            return pa.array([None if cell is None else _text(cell) for cell in cells])

    with path.open("wb") as stream:
        pq.write_table(pa.table(list(map(array, columns)), names=names), stream)


def _check_fits_sheet(names: list[str], columns: Columns, path: Path) -> None:
    if len(columns) > _SHEET_COLUMNS or any(len(cells) > _SHEET_ROWS for cells in columns):
        raise ValueError(f"{path}: a sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns; write .csv")
    for number, row in enumerate(_rows(names, columns)):
        for name, cell in zip(names, row, strict=True):
            if isinstance(value := _sheet_value(cell), str) and len(value) > _CELL_CHARACTERS:
                raise ValueError(
                    f"{path}: row {number} of {name!r} passes a cell's {_CELL_CHARACTERS:,} characters; write .csv"
                )


def _sheet_value(cell: Any) -> Any:
    # Excel keeps 15 digits, no infinity and no time zone.
    if (
        cell is None
        or (isinstance(cell, int) and abs(cell) < 10**15)
        or (isinstance(cell, float) and math.isfinite(cell))
        or (isinstance(cell, datetime.date | datetime.time) and getattr(cell, "tzinfo", None) is None)
    ):
        return cell
    return _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", _text(cell))


def _write_workbook(names: list[str], columns: Columns, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("results")

    def typed(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # openpyxl takes text that starts with = for a formula
        return cell

    for row in _rows(names, columns):
        sheet.append([typed(_sheet_value(cell)) for cell in row])
    book.save(path)
