"""What a run is asked about, as a table: a list of inputs, a table, a folder or one file."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from polytoken.datasets.examples import Reader
from polytoken.datasets.folders import list_files
from polytoken.datasets.tables import TABLE_SUFFIXES, Table, read_table
from polytoken.files import suffix
from polytoken.registry import get_domain


def open_query(reader: Reader, x: Any) -> tuple[Table, Reader]:
    """Return `x` as a table, and the reader that finds its inputs there."""
    if isinstance(x, str):
        # By spelling alone, so that the meaning of a text never depends on which files exist.
        names_table = "\n" not in x and suffix(Path(x)) in set(TABLE_SUFFIXES) - {".txt"}
        x = Path(x) if names_table or not get_domain(reader.inputs[0].domain).written else [x]
    if isinstance(x, os.PathLike):
        return _open_path(reader, Path(x))
    if not isinstance(x, Iterable) or isinstance(x, bytes):
        raise ValueError(f"expected a list of inputs, a table or a path, not {type(x).__name__}")
    if isinstance(x, pd.DataFrame | Mapping):
        return _open_table(reader, x)
    items = list(x)
    if items and all(isinstance(item, dict) for item in items):
        return _open_table(reader, items)
    return _listed(reader, "input", reader.inputs[0].column, items)


def _open_table(reader: Reader, source: Any) -> tuple[Table, Reader]:
    return read_table(source, [spec.column for spec in reader.inputs]), reader


def _open_path(reader: Reader, path: Path) -> tuple[Table, Reader]:
    first, kind = reader.inputs[0], suffix(path)
    suffixes = get_domain(first.domain).suffixes
    if path.is_dir():
        files = list_files(path, suffixes)
        if not files:
            raise ValueError(f"{path}: holds no {first.domain} files")
        return _listed(reader, str(path), "file", files)
    if kind in TABLE_SUFFIXES and kind in suffixes and [spec.domain for spec in reader.inputs] == ["molecule"]:
        table = read_table(path)
        if table.structure is not None:
            return table, replace(reader, inputs=(replace(first, column=table.structure, files=False),))
    path.stat()  # a missing file is the caller's error, not a row's
    if kind in TABLE_SUFFIXES:
        try:
            return _open_table(reader, path)
        except ValueError:
            # A scan may be a .csv and a document a .txt: without the run's column, such a file is one input.
            if not (first.files and kind in suffixes):
                raise
    return _listed(reader, str(path), "file", [path])


def _listed(reader: Reader, name: str, column: str, items: list[Any]) -> tuple[Table, Reader]:
    if len(reader.inputs) > 1:
        raise ValueError(
            f"this run reads the columns {', '.join(spec.column for spec in reader.inputs)}: give it a table"
        )
    spec = replace(reader.inputs[0], column=column, files=False)
    return Table(name=name, columns={column: items}), replace(reader, inputs=(spec,))
