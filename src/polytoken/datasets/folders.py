"""Folders of files, and the classes and splits that their layout names."""

import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polytoken.datasets.tables import RECORD_SUFFIXES, read_table
from polytoken.datasets.tables.table import Table, check_size, name_key
from polytoken.files import suffix
from polytoken.walk import visible_files

if TYPE_CHECKING:
    from polytoken.registry import Domain

FILE_COLUMN = "file"

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_ENDING = re.compile(r"[ _-]?(set|data|images|split)$", re.IGNORECASE)  # training_set, test-images

Folders = tuple[str, ...]  # those between the data set's folder and a file


def split_name(cell: object) -> str | None:
    """Return "train", "valid" or "test" for any usual spelling of them, else None."""
    return _SPLITS.get(name_key(cell).rstrip(".")) if isinstance(cell, str) else None


def list_files(folder: Path | str, suffixes: Collection[str] = ()) -> list[Path]:
    """Return the visible files under `folder` that have one of `suffixes` (any, if there are none), sorted."""
    files, wanted = visible_files(Path(folder)), {own.lower() for own in suffixes}
    kept = [file for file in files if not wanted or suffix(file) in wanted]
    if not kept:
        raise ValueError(f"{folder}: holds no files" + (f" that end in {', '.join(suffixes)}" if suffixes else ""))
    others = Counter(kind or "no suffix" for kind in map(suffix, files) if wanted and kind not in wanted)
    if others:
        counts = ", ".join(f"{kind}: {count:,}" for kind, count in others.most_common(5))
        more = ", ..." if len(others) > 5 else ""
        warnings.warn(f"{folder}: left out {others.total():,} file(s) of other kinds ({counts}{more})", stacklevel=2)
    return kept


def files_table(name: Path | str, files: list[Path]) -> Table:
    # The cells are whole paths already, so the default `folder` leaves them as they are.
    return Table(name=str(name), columns={FILE_COLUMN: files}, places=files, unit="file")


def holds_records(path: Path, domain: "Domain") -> bool:
    """Return whether the file is a table whose every row is one of the domain's inputs, as an SDF or a FASTA is."""
    return bool(domain.records) and suffix(path) in domain.suffixes and suffix(path) in RECORD_SUFFIXES


def every_record(files: Table, domain: "Domain", column: str) -> Table:
    """Put each file's records in its place, with their content in `column` and their fields beside the file's.

    Any other file keeps its one row, and its path is the content. So does a faulty one, for the tokenizer to refuse.
    """
    owners, places, errors = list[int](), list[Path](), dict[int, str]()
    contents, fields = list[Any](), defaultdict[str, dict[int, Any]](dict)
    for index, file in enumerate(files.column(FILE_COLUMN)):
        held, start = files_table(file, [file]), len(owners)
        if holds_records(file, domain):
            with suppress(ValueError, OSError):
                held = read_table(file)
        contents += held.columns[held.structure or FILE_COLUMN]
        for name, cells in held.columns.items():
            if name not in (held.structure, column, *files.columns):
                fields[name].update(enumerate(cells, start))
        errors |= {start + row: cause for row, cause in held.errors.items()}
        places += [Path(held.where(row)) for row in range(len(held))]
        owners += [index] * len(held)
    check_size(files.name, len(owners), len(fields))
    table = files.take(owners)
    own = {name: list(map(cells.get, range(len(owners)))) for name, cells in fields.items()}
    columns = table.columns | own | {column: contents}
    return replace(table, columns=columns, places=places, errors=errors | table.errors, unit="record")


def read_folder(folder: Path | str, suffixes: Collection[str] = ()) -> Table:
    """Read `<class>/*`, `<split>/<class>/*` or `<class>/<split>/*` as the columns file, label and split.

    A file that the layout gives no class or split is a row with an error.
    """
    files = list_files(folder, suffixes)
    depth = len(Path(folder).parts)
    nests = _unwrapped([file.parts[depth:-1] for file in files])
    splits = None
    if _splits_come_first(nests):
        splits = [_split_at(nest, 0) for nest in nests]
        # An archive named after a split often unpacks to train/train/<class>.
        nests = [
            () if split is None else nest[2:] if len(nest) > 2 and _split_at(nest, 1) == split else nest[1:]
            for nest, split in zip(nests, splits, strict=True)
        ]
    elif _classes_hold_splits(nests):
        splits = [_split_at(nest, 1) for nest in nests]
    # macOS stores accents apart from their letters.
    labels = [unicodedata.normalize("NFC", nest[0]) if nest else None for nest in nests]
    if not any(labels):
        raise ValueError(f"{folder}: no class folders; lay it out as <class>/*, <split>/<class>/* or <class>/<split>/*")

    errors = {index: "is in no class folder" for index, label in enumerate(labels) if label is None}
    errors |= {index: "is in no train, valid or test folder" for index, split in enumerate(splits or ()) if not split}
    table = files_table(folder, files)
    table.columns |= {"label": labels, **({"split": splits} if splits else {})}
    table.errors = dict(sorted(errors.items()))
    return table


def read_unlabelled(folder: Path, suffixes: Collection[str] = ()) -> Table:
    """Read files at any depth. Where every one lies in a split folder, test files stay out of training."""
    files = list_files(folder, suffixes)
    nests = _unwrapped([file.parts[len(folder.parts) : -1] for file in files])
    table = files_table(folder, files)
    for level in (0, 1):
        splits = [_split_at(nest, level) for nest in nests]
        if None not in splits and "train" in splits and len(set(splits)) > 1:
            return replace(table, columns=table.columns | {"split": splits}, split_column="split")
    return table


def _split_at(nest: Folders, level: int) -> str | None:
    return split_name(_SPLIT_ENDING.sub("", nest[level])) if len(nest) > level else None


def _unwrapped(nests: list[Folders]) -> list[Folders]:
    """Look through a folder that holds all the other folders, as an unpacked archive has."""
    while len(tops := {nest[:1] for nest in nests if nest}) == 1 and any(len(nest) > 1 for nest in nests):
        if _split_at(tops.pop(), 0):
            break
        nests = [nest[1:] for nest in nests]
    return nests


def _splits_come_first(nests: list[Folders]) -> bool:
    """Tell splits from classes that happen to be called `train` or `test`."""
    tops = [_split_at(top, 0) for top in {nest[:1] for nest in nests if nest}]
    if None not in tops:
        return True
    in_class = [len(nest) > 1 for nest in nests if _split_at(nest, 0) == "train"]
    return (len(set(tops)) > 2 or len(tops) == 2) and 2 * sum(in_class) > len(in_class)


def _classes_hold_splits(nests: list[Folders]) -> bool:
    """A split class has a `train` folder and next to nothing outside its splits, unlike a package with tests."""
    classes: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    for nest in filter(None, nests):
        classes[nest[0]][_split_at(nest, 1)] += 1
    split = [counts["train"] > 0 and 4 * counts[None] <= counts.total() for counts in classes.values()]
    return 2 * sum(split) >= len(split)
