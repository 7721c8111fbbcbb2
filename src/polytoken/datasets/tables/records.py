"""Tables whose cells have types and whose rows are explicit: Python objects, JSON and Parquet."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from polytoken.datasets.tables.delimited import split_lines
from polytoken.datasets.tables.table import Table, build_table, check_size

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
    rows: list[Mapping[Any, Any]] = [{} if index in errors else record for index, record in enumerate(records)]
    names = dict.fromkeys(key for row in rows for key in row)
    check_size(name, len(rows), len(names))
    table = build_table(
        name, names, [cells_of([row.get(key) for row in rows]) for key in names], errors=errors, **fields
    )
    if errors and not names:
        first = min(errors)
        raise ValueError(f"{table.where(first)}: {errors[first]}")
    return table


def read_json(name: str, text: str, lines_expected: bool) -> Table:
    """Read JSON Lines or one JSON document, whichever the text is."""
    lines = split_lines(text)
    places = [place for place, line in enumerate(lines, 1) if line.strip()]
    if not places:
        raise ValueError(f"{name}: the table is empty")
    document = _decode("".join(lines))
    if isinstance(document, list):
        return from_records(name, document)
    if isinstance(document, dict):
        return from_records(name, [document]) if lines_expected else _from_document(name, document)
    first = lines[places[0] - 1].strip()
    one_document = not lines_expected or first == "{" or first.startswith("[")
    if isinstance(document, ValueError) and one_document and not isinstance(_decode(first), dict):
        raise ValueError(f"{name}: {document}")
    return from_records(name, [_decode(lines[place - 1].rstrip()) for place in places], places=places)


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


def read_parquet(name: str, data: bytes) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        check_size("its content", file.metadata.num_rows, file.metadata.num_columns)
        if sum(group.total_byte_size for group in groups) > _MAX_PARQUET_BYTES:
            raise ValueError(f"unpacks to more than the limit of {_MAX_PARQUET_BYTES // 2**30} GiB")
        content = file.read(use_threads=False)
        kept = [index for index, own in enumerate(content.column_names) if not own.startswith("__index_level_")]
        content = content.select(kept)
        columns = [cells_of(column.to_pylist()) for column in content.columns]
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise ValueError(f"{name}: cannot be read as Parquet: {error}") from error
    return build_table(name, content.column_names, columns)
