"""Users' tables, in any common format and as people really save them."""

import os
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from polytoken.datasets.spool import Spool, Store
from polytoken.datasets.tables.delimited import read_delimited
from polytoken.datasets.tables.molecules import read_mol2, read_sdf, read_smiles
from polytoken.datasets.tables.records import from_object, read_json, read_parquet
from polytoken.datasets.tables.sequences import read_fasta
from polytoken.datasets.tables.table import MAX_LINES, MAX_TABLE_BYTES, Table, limit_in
from polytoken.datasets.tables.workbook import read_workbook
from polytoken.files import as_path, read_bytes, read_lines, read_text, suffix
from polytoken.tokenizers.fasta import FASTA_SUFFIXES

__all__ = ["RECORD_SUFFIXES", "TABLE_SUFFIXES", "Table", "read_table"]

_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|", ".tab": "\t,;|", ".txt": "\t,;| "}
_JSON = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
_WORKBOOK = (".xlsx", ".xlsm")
_SMILES = (".smi", ".smiles", ".cxsmiles")
_SDF = (".sdf", ".sd", ".mol")
# These formats say which of their columns is the input: see `Table.structure`.
RECORD_SUFFIXES = (*_SMILES, *_SDF, ".mol2", *FASTA_SUFFIXES)
TABLE_SUFFIXES = (*_SEPARATORS, *_JSON, *_PARQUET, *_WORKBOOK, *RECORD_SUFFIXES)


def read_table(source: object, expect: Sequence[str] = (), *, on_disk: bool = False) -> Table:
    """Read a file, a DataFrame, a dict of lists or a list of dicts.

    `expect` names the columns that must be there. They also tell the header from a title, and settle the
    separator and the sheet. With `on_disk`, a large file's rows stay in a temporary file until they are asked for.
    """
    if (
        isinstance(expect, str)
        or not isinstance(expect, Collection)
        or not all(isinstance(name, str) for name in expect)
    ):
        raise ValueError(f"column names are a list of strings, not {expect!r}")
    if isinstance(source, str | os.PathLike):
        path = as_path(source)
        table = _read_file(str(source), path, list(expect), Spool if on_disk else list)
        table.folder = path.parent
    else:
        table = source if isinstance(source, Table) else from_object(source)
    if not table.columns:
        raise ValueError(f"{table.name}: the table is empty")
    for name in expect:
        table.resolve(name)
    return table


def _read_file(name: str, path: Path, expect: Sequence[str], store: Store) -> Table:
    kind = suffix(path)
    if kind not in TABLE_SUFFIXES:
        path.stat()  # a missing file is the likelier mistake
        raise ValueError(f"{name}: not a table format; save it as one of {', '.join(TABLE_SUFFIXES)}")
    if kind in _PARQUET:
        return read_parquet(name, path, store)
    if kind in _WORKBOOK:
        return read_workbook(name, read_bytes(path, MAX_TABLE_BYTES), expect)
    if kind == ".mol2" or kind in FASTA_SUFFIXES:
        text = read_text(path, MAX_TABLE_BYTES)
        _check_lines(name, max(text.count("\n"), text.count("\r")), MAX_LINES)
        return read_mol2(name, text) if kind == ".mol2" else read_fasta(name, text)
    stream, most = read_lines(path, limit_in(store, MAX_TABLE_BYTES)), limit_in(store, MAX_LINES)
    if kind in _SDF:
        table = read_sdf(name, islice(stream, most), store)
        _check_lines(name, most + bool(next(stream, "")), most)
        return table
    lines = store(islice(stream, most + 1))
    _check_lines(name, len(lines), most)
    if kind in _SEPARATORS:
        return read_delimited(name, lines, expect, _SEPARATORS[kind])
    if kind in _JSON:
        return read_json(name, lines, lines_expected=kind != ".json")
    return read_smiles(name, lines, expect)


def _check_lines(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"{name}: passes the limit of {limit:,} lines")
