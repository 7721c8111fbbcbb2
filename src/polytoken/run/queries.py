"""What a run is asked about, as a table: a list of inputs, a table, a folder or one file."""

import os
import re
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
from polytoken.datasets.folders import FILE_COLUMN, every_record, files_table, holds_records, list_files
from polytoken.datasets.tables import TABLE_SUFFIXES, Table, read_table
from polytoken.datasets.tables.records import cells_of
from polytoken.files import as_path, read_text, suffix
from polytoken.registry import get_domain
from polytoken.tokenizers.fasta import FASTA_SUFFIXES

# A first line with `text` as a cell. In prose, a space follows the comma.
_TEXT_HEADER = re.compile(r'\s*+(?:[^\r\n]*[\t,;|])?"?text"?(?:[\t,;|](?! )| *(?:[\r\n]|$))', re.IGNORECASE)


def open_query(reader: Reader, x: Any, *, on_disk: bool = False) -> tuple[Table, Reader]:
    """Return `x` as a table, and the reader that finds its inputs there. For `on_disk`, see `read_table`."""
    domain = reader.inputs[0].domain
    if isinstance(x, os.PathLike) or (isinstance(x, str) and _is_path(x, domain)):
        return _open_path(reader, as_path(x), on_disk)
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
    found, tables = get_domain(domain), set(TABLE_SUFFIXES) - {".txt", *FASTA_SUFFIXES}
    return not found.written or ("\n" not in x and (suffix(Path(x)) in tables or holds_records(Path(x), found)))


def _is_one_input(x: Any, domain: str) -> bool:
    if isinstance(x, torch.Tensor) or (isinstance(x, np.ndarray) and x.dtype.kind in "biuf"):
        return x.ndim <= get_domain(domain).array_axes
    return isinstance(x, str | bytes) or not isinstance(x, Iterable) or hasattr(x, "edge_index")


def _open_path(reader: Reader, path: Path, on_disk: bool) -> tuple[Table, Reader]:
    first, kind = reader.inputs[0], suffix(path)
    domain = get_domain(first.domain)
    path.stat()  # a missing file is the caller's error, not a row's
    if path.is_dir():
        files = files_table(path, list_files(path, domain.suffixes))
        if domain.records and len(records := every_record(files, domain, domain.records[0])) > len(files):
            return _with_one_input(reader, records, domain.records[0])
        return _with_one_input(reader, files)
    if kind not in TABLE_SUFFIXES:
        return _with_one_input(reader, files_table(path, [path]))
    if len(reader.inputs) == 1 and holds_records(path, domain):
        table = read_table(path, on_disk=on_disk)
        return _with_one_input(reader, table, table.structure)
    # A scan may be a .csv and a document a .txt, and a model that reads no records may take a FASTA whole.
    if kind in (*domain.suffixes, *FASTA_SUFFIXES) and len(reader.inputs) == 1 and _is_one_file(reader, path):
        return _with_one_input(reader, files_table(path, [path]))
    return _open_table(reader, path, on_disk)


def _is_one_file(reader: Reader, path: Path) -> bool:
    """Tell an input from a table of inputs, where the suffix fits both."""
    if reader.inputs[0].files:
        return not _lists_files(reader, path)
    if reader.inputs[0].domain != "text" and not get_domain(reader.inputs[0].domain).records:
        return not _has_inputs(reader, path)
    return _is_public_text_model(reader) and not _TEXT_HEADER.match(read_text(path))


def _is_public_text_model(reader: Reader) -> bool:
    """Such a model has its own control ids, and no training rows have shown it what to expect."""
    spec = reader.inputs[0]
    untaught = spec.column == spec.domain == "text" and not reader.habits
    return untaught and reader.options["text"]["vocab"].controls is not None


def _has_inputs(reader: Reader, path: Path) -> bool:
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        return bool(_open_table(reader, path))
    return False


def _lists_files(reader: Reader, path: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            table, found = _open_table(reader, path, on_disk=True)
    except ValueError:
        return False
    return _mostly_files(table, found.inputs[0].column, found.inputs[0].domain)


def _mostly_files(table: Table, column: str, domain: str) -> bool:
    return name_files(table.column(column), domain, share=0.5)


def _open_table(reader: Reader, source: Any, on_disk: bool = False) -> tuple[Table, Reader]:
    try:
        table = read_table(source, [spec.column for spec in reader.inputs], on_disk=on_disk)
    except ValueError:
        if len(reader.inputs) == 1:
            with suppress(ValueError):
                table = read_table(source, on_disk=on_disk)
                if len(found := _stand_ins(table, reader.inputs[0])) == 1:
                    return table, replace(reader, inputs=(found[0],))
        raise
    inputs = (
        replace(spec, files=True) if _from_files(spec) and _mostly_files(table, spec.column, spec.domain) else spec
        for spec in reader.inputs
    )
    return table, replace(reader, inputs=tuple(inputs))


def _from_files(spec: Input) -> bool:
    """Return whether training read this input from files, whole or record by record."""
    return spec.files or (spec.column == FILE_COLUMN and bool(get_domain(spec.domain).records))


def _stand_ins(table: Table, spec: Input) -> list[Input]:
    """Return the columns that could take the place of one that the table lacks."""
    if _from_files(spec) and (own := [name for name in table.columns if _mostly_files(table, name, spec.domain)]):
        return [replace(spec, column=name, files=True) for name in own]
    usual = get_domain(spec.domain).records or (spec.domain,) * (spec.domain in ("text", "code"))
    if spec.column in (FILE_COLUMN, *usual):  # a folder or a file of records gave that name, not the user
        return [replace(spec, column=name, files=False) for name in usual if table.has(name)]
    return []


def _with_one_input(reader: Reader, table: Table, column: str | None = None) -> tuple[Table, Reader]:
    """Read the run's input from `column`, by default the table's only one."""
    if len(reader.inputs) > 1:
        names = ", ".join(spec.column for spec in reader.inputs)
        raise ValueError(f"this run reads the columns {names}: give it a table")
    spec = replace(reader.inputs[0], column=column or next(iter(table.columns)), files=False)
    return table, replace(reader, inputs=(spec,))
