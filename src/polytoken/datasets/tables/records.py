"""Tables whose cells have types and whose rows are explicit: Python objects, JSON and Parquet."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

from polytoken.datasets.spool import BLOCK, Store, mapped, store_of
from polytoken.datasets.tables.delimited import without_fence
from polytoken.datasets.tables.grid import HEAD_ROWS
from polytoken.datasets.tables.table import MAX_TABLE_BYTES, Table, build_table, check_size, limit_in
from polytoken.files import read_bytes

_MAX_PARQUET_BYTES = 2**32


def from_object(source: Any) -> Table:
    """Read a DataFrame, a dict of columns or a list of dicts."""
    if isinstance(source, Mapping):
        return from_columns("table", source)
    if isinstance(source, list | tuple):
        return from_records("table", source)
    import pandas as pd

    if not isinstance(source, pd.DataFrame):
        raise ValueError(
            f"a table is a path, a DataFrame, a dict of lists or a list of dicts, not {type(source).__name__}"
        )
    levels = [level for level in source.index.names if level is not None and level not in source.columns]
    frame = source.reset_index(levels) if levels else source
    return build_table("table", frame.columns, [cells_of(column) for _, column in frame.items()])


def cells_of(column: Any) -> list[Any]:
    """Return a list, array or Series as a list, with None for each kind of missing value."""
    if hasattr(column, "isna"):
        return [None if missing else cell for cell, missing in zip(column.tolist(), column.isna(), strict=True)]
    cells = column.tolist() if getattr(column, "ndim", None) == 1 else column
    return [None if isinstance(cell, float) and cell != cell else cell for cell in cells]


def from_columns(name: str, columns: Mapping[Any, Any]) -> Table:
    for own, column in columns.items():
        if isinstance(column, str | bytes) or not (isinstance(column, Sequence) or getattr(column, "ndim", 0) > 0):
            raise ValueError(f"{name}: column {own!r} must be a list of cells, not {type(column).__name__}")
    lengths = {own: len(column) for own, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"{name}: the columns differ in length: {lengths}")
    return build_table(name, columns, map(cells_of, columns.values()))


def from_records(name: str, records: Sequence[Any], **fields: Any) -> Table:
    """Make a table with a column for every key. A ValueError in place of a record gives that row's cause."""
    errors = {
        index: str(record) if isinstance(record, ValueError) else f"is a {type(record).__name__}, not named values"
        for index, record in enumerate(records)
        if not isinstance(record, dict | Mapping)
    }
    rows = mapped(lambda record: record if isinstance(record, dict | Mapping) else {}, records) if errors else records
    names = dict.fromkeys(key for row in rows for key in row)
    check_size(name, len(rows), len(names), store_of(records))
    table = build_table(name, names, [mapped(partial(_cell, key), rows) for key in names], errors=errors, **fields)
    if errors and not names:
        first = min(errors)
        raise ValueError(f"{table.where(first)}: {errors[first]}")
    return table


def _cell(key: Any, row: Mapping[Any, Any]) -> Any:
    cell = row.get(key)
    return None if isinstance(cell, float) and cell != cell else cell


def read_json(name: str, lines: Sequence[str], lines_expected: bool) -> Table:
    """Read JSON Lines or one JSON document, whichever the text is."""
    lines, store = without_fence(lines), store_of(lines)
    places = store(place for place, line in enumerate(lines, 1) if line.strip())
    if not places:
        raise ValueError(f"{name}: the table is empty")
    first = lines[places[0] - 1].strip()
    one_document = (not lines_expected or first == "{" or first.startswith("[")) and not _is_record(first)
    # In one document, a comma would stand between two records.
    head = (_is_record(lines[place - 1]) for place in places[:HEAD_ROWS])
    document = None
    if one_document or not any(map(all, pairwise(head))):
        if sum(map(len, lines)) > MAX_TABLE_BYTES:
            raise ValueError(f"{name}: passes the limit of {MAX_TABLE_BYTES // 2**20:,} MiB; save it as JSON Lines")
        document = _decode("".join(lines))
    if isinstance(document, list):
        return from_records(name, document)
    if isinstance(document, dict):
        return from_records(name, [document]) if lines_expected else _from_document(name, document)
    if isinstance(document, ValueError) and one_document:
        raise ValueError(f"{name}: {document}")
    return from_records(name, store(_decode(line.rstrip()) for line in lines if line.strip()), places=places)


def _is_record(line: str) -> bool:
    return isinstance(_decode(line), dict)


def _from_document(name: str, document: dict[str, Any]) -> Table:
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) > 1:
        raise ValueError(f"{name}: holds several lists of records; save the one to read as a file of its own")
    if lists:
        return from_records(name, lists[0])
    if all(isinstance(value, list) for value in values):
        return from_columns(name, document)
    if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        # As pandas writes by default: {column: {row: cell}}.
        return from_columns(name, {own: [cells[row] for row in values[0]] for own, cells in document.items()})
    return from_records(name, [document])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("an object has the same key twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def _decode(text: str) -> Any:
    """Return the value, or the ValueError that says why there is none."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        return ValueError(f"is not valid JSON ({error.msg.removesuffix(' at')} at {line}character {error.colno})")
    except (ValueError, RecursionError) as error:
        return ValueError(f"is not valid JSON ({error})")


def read_parquet(name: str, path: Path, store: Store) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    seekable = path.is_file() and path.suffix.lower() != ".gz"
    with path.open("rb") if seekable else pa.BufferReader(read_bytes(path)) as source:
        try:
            file = pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False)
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            check_size("its content", file.metadata.num_rows, file.metadata.num_columns, store)
            if sum(group.total_byte_size for group in groups) > (limit := limit_in(store, _MAX_PARQUET_BYTES)):
                raise ValueError(f"unpacks to more than the limit of {limit // 2**30} GiB")
            kept = {i: own for i, own in enumerate(file.schema_arrow.names) if not own.startswith("__index_level_")}
            rows = store()
            for batch in file.iter_batches(4 * BLOCK, use_threads=False):
                rows.extend(zip(*(cells_of(batch.column(index).to_pylist()) for index in kept), strict=True))
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            if getattr(error, "filename", None):  # a full temporary folder
                raise
            raise ValueError(f"{name}: cannot be read as Parquet: {error}") from error
    return build_table(name, kept.values(), [mapped(itemgetter(index), rows) for index in range(len(kept))])
