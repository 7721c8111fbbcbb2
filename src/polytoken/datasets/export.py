"""Result tables and vectors, written whole from parts, with users' text still text when a spreadsheet opens them."""

import codecs
import csv
import datetime
import gzip
import json
import math
import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from polytoken.datasets.numbers import is_number
from polytoken.datasets.spool import Spool
from polytoken.datasets.tables.records import cells_of
from polytoken.datasets.tables.workbook import MAX_SHEET_ROWS
from polytoken.files import (
    check_writable,
    nearest_parent,
    remove_stale_scratch,
    storable,
    suffix,
    temporary_file,
    writing_to,
    written_whole,
)

if TYPE_CHECKING:
    import pandas as pd

_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl")
OUTPUT_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", ".xlsx")

_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]\s*\S")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = MAX_SHEET_ROWS - 1, 2**14, 2**15 - 1

_GROUP_CELLS = 2**18  # of a Parquet row group
_STRINGS_AT_ONCE = 1024

Row = Sequence[Any]


def check_output(path: Path | None) -> None:
    """Refuse a path that `write_table` could not write, before the work is done."""
    if path is None:
        return
    if suffix(path) not in (_TEXT_SUFFIXES if path.suffix.lower() == ".gz" else OUTPUT_SUFFIXES):
        raise ValueError(f"{path}: name the output {', '.join(OUTPUT_SUFFIXES)}, or one of the first three plus .gz")
    check_writable(path)


def write_table(frames: "pd.DataFrame | Iterable[pd.DataFrame]", path: Path | None) -> None:
    """Write a frame, or its parts, in the format that the suffix names, or as CSV to standard output for None.

    The parts gather in a temporary file, since the last may decide a column's type or the need for a byte-order mark.
    """
    check_output(path)
    rest: Iterator[Any] = iter([frames] if hasattr(frames, "columns") else frames)
    first = next(rest)
    names = [_text(name) for name in first.columns]
    parts = (zip(*(_cells(column) for _, column in frame.items()), strict=True) for frame in chain([first], rest))
    kind = ".csv" if path is None else suffix(path)
    if kind in (".jsonl", ".parquet") and len(set(names)) < len(names):
        raise ValueError(f"{path}: this format cannot hold two columns of one name; write .csv")
    if kind == ".jsonl":
        _write_text((_json_lines(names, rows) for rows in parts), path, marked=False)
    elif path is None or kind in _TEXT_SUFFIXES:
        # Without a byte-order mark, Excel reads UTF-8 in the local code page.
        separator = "," if kind == ".csv" else "\t"
        _write_text((_delimited(rows, separator) for rows in chain([[names]], parts)), path, marked=True)
    else:
        every = chain.from_iterable(parts)
        rows = Spool(every if kind == ".parquet" else _fitting_sheet(names, every, path), nearest_parent(path))
        with _replacing(path) as stream:
            (_write_parquet if kind == ".parquet" else _write_workbook)(names, rows, stream)


def write_vectors(parts: Iterable[tuple[np.ndarray, Sequence[str], Sequence[str | None]]], path: Path) -> None:
    """Write the parts' rows as the arrays `vectors`, `source` and `error` of an .npz file."""
    folder, width = nearest_parent(path), 0
    texts = {"source": Spool[str](folder=folder), "error": Spool[str](folder=folder)}
    with temporary_file(folder) as values, writing_to(path):
        for vectors, sources, errors in parts:
            values.write(vectors.astype("<f4").tobytes())
            texts["source"].extend(sources)
            texts["error"].extend(error or "" for error in errors)
            width = vectors.shape[1]
        values.seek(0)
        count = len(texts["source"])
        with _replacing(path) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            # Floats hardly shrink. An array of strings pads each to the longest, and compression takes that back.
            with _array_in(archive, zipfile.ZipInfo("vectors.npy"), "<f4", (count, width)) as member:
                shutil.copyfileobj(values, member)
            for name, cells in texts.items():
                kind = f"<U{max(map(len, cells), default=0) or 1}"
                with _array_in(archive, f"{name}.npy", kind, (count,)) as member:
                    for start in range(0, count, _STRINGS_AT_ONCE):
                        member.write(np.array(cells[start : start + _STRINGS_AT_ONCE], kind).tobytes())


@contextmanager
def _array_in(archive: zipfile.ZipFile, name: Any, kind: str, shape: tuple[int, ...]) -> Iterator[IO[bytes]]:
    with archive.open(name, "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, {"descr": kind, "fortran_order": False, "shape": shape})
        yield member


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    remove_stale_scratch(path)
    with written_whole(path) as scratch, scratch.open("wb") as stream:
        yield stream


def _write_text(texts: Iterable[str], path: Path | None, marked: bool) -> None:
    with temporary_file(path and nearest_parent(path)) as body:
        mark = b""
        for text in texts:
            mark = mark if text.isascii() or not marked else codecs.BOM_UTF8
            with writing_to(path):
                body.write(text.encode())
                body.flush()
        body.seek(0)
        if path is None:
            _print(body)
            return

        def copy(stream: Any) -> None:
            stream.write(mark)
            shutil.copyfileobj(body, stream)

        with _replacing(path) as stream:
            if path.suffix.lower() != ".gz":
                return copy(stream)
            with gzip.GzipFile("", "wb", 6, stream, mtime=0) as packed:
                copy(packed)


def _cells(column: "pd.Series") -> list[Any]:
    if column.dtype == "float32":  # going through text keeps 0.1 from becoming 0.10000000149
        return cells_of(column.to_numpy().astype(str).astype(float))
    return [cell.item() if isinstance(cell, np.generic) else cell for cell in cells_of(column)]


def _text(cell: Any) -> str:
    """Return a cell as text that UTF-8 can hold."""
    if not isinstance(cell, str):
        value = cell if isinstance(cell, int | float) else json_value(cell)
        cell = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)
    return storable(cell)


def json_value(cell: Any) -> Any:
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [json_value(item) for item in cell]
    if isinstance(cell, dict):
        return {str(key): json_value(item) for key, item in cell.items()}
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell if cell is None or isinstance(cell, str | int | float) else str(cell)


def _inert(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if cell is None or isinstance(cell, int | float):
        return cell
    text = _text(cell)
    return f"'{text}" if _FORMULA_START.match(text) and not is_number(text) else text


def _delimited(rows: Iterable[Row], separator: str) -> str:
    # The writer quotes only the line ends that it uses itself, so it is given both, and each row is then trimmed.
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=separator, lineterminator="\r\n")
    writer.writerows(map(_inert, row) for row in rows)
    return "".join(f"{line[:-2]}\n" for line in lines)


def _json_lines(names: list[str], rows: Iterable[Row]) -> str:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    records = (dict(zip(names, map(json_value, row), strict=True)) for row in rows)
    return _text("".join(f"{encode(record)}\n" for record in records))


def _print(text: IO[bytes]) -> None:
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale; a notebook's stream takes only text
        shutil.copyfileobj(text, sys.stdout.buffer)
    else:
        sys.stdout.writelines(line.decode() for line in text)
    sys.stdout.flush()


def _write_parquet(names: list[str], rows: Sequence[Row], stream: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    step, faults = max(_GROUP_CELLS // len(names), 1), (pa.ArrowException, ValueError, TypeError, OverflowError)
    # A Parquet column has one type: the one that holds every group's cells, or else text, which is None here.
    kinds: list[Any] = [pa.null()] * len(names)

    def groups() -> Iterator[Iterable[Row]]:
        return (zip(*rows[start : start + step], strict=True) for start in range(0, len(rows), step))

    def widened(kind: Any, cells: Row) -> Any:
        schemas = [pa.schema([("", own)]) for own in (kind, pa.array(cells).type)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type

    def settle(judge: Callable[[Any, Row], Any]) -> None:
        for group in groups():
            for index, cells in enumerate(group):
                try:
                    kinds[index] = None if kinds[index] is None else judge(kinds[index], cells)
                except faults:
                    kinds[index] = None

    def array(kind: Any, cells: Row) -> Any:
        return pa.array([c if c is None else _text(c) for c in cells], "str") if kind is None else pa.array(cells, kind)

    settle(widened)
    settle(lambda kind, cells: array(kind, cells).type)  # a float cannot hold every whole number
    schema = pa.schema([(name, array(kind, ()).type) for name, kind in zip(names, kinds, strict=True)])
    with pq.ParquetWriter(stream, schema) as writer:
        for group in groups():
            writer.write_table(pa.table(list(map(array, kinds, group)), schema=schema))


def _fitting_sheet(names: list[str], rows: Iterable[Row], path: Path) -> Iterator[Row]:
    for number, row in enumerate(chain([names], rows)):
        if len(names) > _SHEET_COLUMNS or number > _SHEET_ROWS:
            raise ValueError(f"{path}: a sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns; write .csv")
        for name, cell in zip(names, row, strict=True):
            if isinstance(value := _sheet_value(cell), str) and len(value) > _CELL_CHARACTERS:
                raise ValueError(
                    f"{path}: row {number} of {name!r} passes a cell's {_CELL_CHARACTERS:,} characters; write .csv"
                )
        if number:
            yield row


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


def _write_workbook(names: list[str], rows: Sequence[Row], stream: IO[bytes]) -> None:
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

    for row in chain([names], rows):
        sheet.append([typed(_sheet_value(cell)) for cell in row])
    book.save(stream)
