"""What a run is asked about, as a table: a list of inputs, a table, a folder or one file."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from polytoken.datasets.adapters import dataset_table, is_dataset
from polytoken.datasets.examples import Input, Reader, name_files
from polytoken.datasets.folders import FILE_COLUMN, files_table, list_files
from polytoken.datasets.tables import TABLE_SUFFIXES, Table, read_table
from polytoken.datasets.tables.records import cells_of
from polytoken.files import as_path, suffix
from polytoken.registry import get_domain

_AXES_OF_ONE_INPUT = {"image": 3, "points": 2}  # at most; 1 for other domains
_CONTENT_COLUMNS = {"molecule": ("molecule", "smiles"), "text": ("text",), "code": ("code",)}


def open_query(reader: Reader, x: Any) -> tuple[Table, Reader]:
    """Return `x` as a table, and the reader that finds its inputs there."""
    domain = reader.inputs[0].domain
    if isinstance(x, os.PathLike) or (isinstance(x, str) and _is_path(x, domain)):
        return _open_path(reader, as_path(x))
    if is_dataset(x):
        table = dataset_table(x)
        named = all(table.has(spec.column) for spec in reader.inputs)
        return _open_table(reader, table) if named or not table.structure else _with_one_input(reader, table, "input")
    if isinstance(x, pd.DataFrame | Mapping | Table):
        return _open_table(reader, x)
    items = [x] if _is_one_input(x, domain) else cells_of(x)
    if items and all(isinstance(item, dict) for item in items):
        return _open_table(reader, items)
    if get_domain(domain).written and domain != "text" and name_files(items, domain):
        warnings.warn(f"a str is read as {domain} itself; to read a file, give its Path", stacklevel=4)
    return _with_one_input(reader, Table(name="input", columns={reader.inputs[0].column: items}))


def _is_path(x: str, domain: str) -> bool:
    """Decide by spelling alone, so that the meaning of a text never depends on which files exist."""
    return not get_domain(domain).written or ("\n" not in x and suffix(Path(x)) in set(TABLE_SUFFIXES) - {".txt"})


def _is_one_input(x: Any, domain: str) -> bool:
    if isinstance(x, torch.Tensor) or (isinstance(x, np.ndarray) and x.dtype.kind in "biuf"):
        return x.ndim <= _AXES_OF_ONE_INPUT.get(domain, 1)
    return isinstance(x, str | bytes) or not isinstance(x, Iterable) or hasattr(x, "edge_index")


def _open_path(reader: Reader, path: Path) -> tuple[Table, Reader]:
    first, kind = reader.inputs[0], suffix(path)
    suffixes = get_domain(first.domain).suffixes
    path.stat()  # a missing file is the caller's error, not a row's
    if path.is_dir():
        return _with_one_input(reader, files_table(path, list_files(path, suffixes)))
    if kind not in TABLE_SUFFIXES:
        return _with_one_input(reader, files_table(path, [path]))
    if kind in suffixes and [spec.domain for spec in reader.inputs] == ["molecule"]:
        table = read_table(path)
        if table.structure is not None:
            return _with_one_input(reader, table, table.structure)
    # A scan may be a .csv and a document a .txt.
    if kind in suffixes and first.files and len(reader.inputs) == 1 and not _lists_files(reader, path):
        return _with_one_input(reader, files_table(path, [path]))
    return _open_table(reader, path)


def _lists_files(reader: Reader, path: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            table, found = _open_table(reader, path)
    except ValueError:
        return False
    return _mostly_files(table, found.inputs[0].column, found.inputs[0].domain)


def _mostly_files(table: Table, column: str, domain: str) -> bool:
    return name_files(table.column(column), domain, share=0.5)


def _open_table(reader: Reader, source: Any) -> tuple[Table, Reader]:
    try:
        return read_table(source, [spec.column for spec in reader.inputs]), reader
    except ValueError:
        if len(reader.inputs) == 1:
            with suppress(ValueError):
                table = read_table(source)
                if len(found := _stand_ins(table, reader.inputs[0])) == 1:
                    return table, replace(reader, inputs=(found[0],))
        raise


def _stand_ins(table: Table, spec: Input) -> list[Input]:
    """Return the columns that could take the place of one that the table lacks."""
    if spec.files and (own := [name for name in table.columns if _mostly_files(table, name, spec.domain)]):
        return [replace(spec, column=name) for name in own]
    usual = _CONTENT_COLUMNS.get(spec.domain, ())
    if spec.column in (FILE_COLUMN, *usual):  # a folder or a molecule file gave that name, not the user
        return [replace(spec, column=name, files=False) for name in usual if table.has(name)]
    return []


def _with_one_input(reader: Reader, table: Table, column: str | None = None) -> tuple[Table, Reader]:
    """Read the run's input from `column`, by default the table's only one."""
    if len(reader.inputs) > 1:
        names = ", ".join(spec.column for spec in reader.inputs)
        raise ValueError(f"this run reads the columns {names}: give it a table")
    spec = replace(reader.inputs[0], column=column or next(iter(table.columns)), files=False)
    return table, replace(reader, inputs=(spec,))
