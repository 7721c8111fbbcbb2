"""What a run learns from, as a table: a table itself, a folder of files, or one file of text."""

import os
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from polytoken.datasets.adapters import LABEL_COLUMN, dataset_table, is_dataset
from polytoken.datasets.examples import Input, name_files
from polytoken.datasets.folders import (
    FILE_COLUMN,
    every_record,
    files_table,
    holds_records,
    read_folder,
    read_unlabelled,
)
from polytoken.datasets.tables import TABLE_SUFFIXES, Table, read_table
from polytoken.files import as_path, suffix
from polytoken.registry import get_domain

_NEVER_RUNNING_TEXT = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".xlsm")


@dataclass(frozen=True, kw_only=True)
class Source:
    table: Table
    inputs: tuple[Input, ...]
    targets: Sequence[str] = ()
    split_column: str | None = None
    group_column: str | None = None
    split: str | None = None  # how to draw the held-out rows; None for the recipe's way
    identities: Mapping[str, Callable[[Any], Hashable]] = field(default_factory=dict)  # by domain, tells copies
    paired: bool = False  # each of two inputs is a sample of its own


def open_source(
    data: Any,
    *,
    inputs: Mapping[str, str] | None = None,
    domain: str | None = None,
    targets: Sequence[str] = (),
    split_column: str | None = None,
    group_column: str | None = None,
    labelled: bool = True,
) -> Source:
    if (inputs is None) == (domain is None):
        raise ValueError("give either inputs (a table's columns and their domains) or domain (for a folder or a text)")
    path = as_path(data) if isinstance(data, str | os.PathLike) else None
    records = path is not None and domain is not None and holds_records(path, get_domain(domain))
    if path is not None:
        path.stat()  # a missing file is the likeliest mistake
        if path.is_dir() or (domain is not None and not labelled and not records):
            if domain is None or len(targets) > 1 or split_column or group_column:
                raise ValueError(f"{data} is not a table, so it has no columns to name: give only its domain")
            return _open_classes(path, domain, *targets) if labelled else _open_unlabelled(path, domain)
    if is_dataset(data):
        data = dataset_table(data)
        targets = targets or [LABEL_COLUMN] * (labelled and data.has(LABEL_COLUMN))
    if labelled and not targets:
        raise ValueError("name the target: the column to predict")

    table = read_table(data, [*(inputs or ()), *targets, *filter(None, [split_column, group_column])])
    if inputs is None:
        if table.structure is None or domain is None or (path is not None and not records):
            raise ValueError(f"{table.name} is a table: name the input column with its domain, not the domain alone")
        inputs = {table.structure: domain}
    names = [table.resolve(name) for name in (*inputs, *targets)]
    if len(set(names)) < len(names):
        raise ValueError("a column may be named once, as an input or as a target")
    specs = tuple(_column_input(table, *named) for named in inputs.items())
    split_column = split_column or table.split_column
    return Source(table=table, inputs=specs, targets=targets, split_column=split_column, group_column=group_column)


def _column_input(table: Table, column: str, domain: str) -> Input:
    files = name_files(table.column(column), domain)
    if files and domain == "text":  # any string is a text, and a table must not make a model read other files
        advice = "to read the files, put their text in the column or sort them into class folders"
        warnings.warn(f"{table.name}: {column} holds file names, which are read as text; {advice}", stacklevel=2)
        files = False
    return Input(column, domain, files=files or not get_domain(domain).written)


def _open_classes(folder: Path, domain: str, target: str = "label") -> Source:
    if target.casefold() in (FILE_COLUMN, "split"):
        raise ValueError(f"{folder}: its classes cannot be called {target!r}; choose another name for the target")
    found = get_domain(domain)
    files = read_folder(folder, found.suffixes)
    files.columns[target] = files.columns.pop("label")
    records = every_record(files, found, FILE_COLUMN) if found.records else files
    table = records if len(records) > len(files) else files
    return Source(
        table=table,
        inputs=(Input(FILE_COLUMN, domain, files=table is files),),
        targets=[target],
        split_column="split" if files.has("split") else None,
    )


def _open_unlabelled(path: Path, domain: str) -> Source:
    found = get_domain(domain)
    if path.is_dir():
        readable = (domain, "code") if domain == "text" else (domain,)  # source files are running text too
        table = read_unlabelled(path, [ending for name in readable for ending in get_domain(name).suffixes])
    elif suffix(path) in (TABLE_SUFFIXES if found.records else _NEVER_RUNNING_TEXT):
        raise ValueError(f"{path} is a table: name its column of {domain} as the input")
    else:
        table = files_table(path, [path])
    table = every_record(table, found, FILE_COLUMN) if found.records else table
    spec = Input(FILE_COLUMN, domain, files=not found.records)
    return Source(table=table, inputs=(spec,), split_column=table.split_column)
