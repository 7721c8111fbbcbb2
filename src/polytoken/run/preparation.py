"""From the user's table, folder or text to examples in three splits."""

import os
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polytoken.datasets.corpus import cut_text, passages
from polytoken.datasets.examples import Example, Input, Reader, table_input
from polytoken.datasets.folders import list_files, read_folder
from polytoken.datasets.splits import FEWEST_TO_VALIDATE, HELD_OUT_SHARE, SPLITS, hold_out, read_splits
from polytoken.datasets.tables import Table, read_table
from polytoken.datasets.targets import TargetColumn, read_target
from polytoken.files import suffix
from polytoken.progress import Reporter
from polytoken.recipes.recipe import crop
from polytoken.recipes.text import CONTEXT
from polytoken.registry import get_domain
from polytoken.run.settings import Settings
from polytoken.tokenizers.text.tokenizer import read_text_file
from polytoken.training.loop import Job
from polytoken.training.objectives import NextToken, Supervised

_SKIPS_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Source:
    table: Table
    inputs: tuple[Input, ...]
    targets: Sequence[str]
    split_column: str | None


@dataclass(frozen=True, kw_only=True)
class Prepared:
    reader: Reader
    objective: Supervised | NextToken
    examples: dict[str, list[Example]]  # by split
    augment: Callable[[Example, np.random.Generator], Example]
    rows: dict[str, list[int]]  # by split, counted from 0
    skipped: list[str]  # each names its row and the cause

    def job(self) -> Job:
        return Job(
            objective=self.objective, train=self.examples["train"], valid=self.examples["valid"], augment=self.augment
        )


def open_source(
    data: Any,
    inputs: Mapping[str, str] | None,
    domain: str | None,
    targets: Sequence[str],
    split_column: str | None,
    labelled: bool,
) -> Source:
    """Read `data` as a table, whether it is one, a folder of files or one file of text."""
    if (inputs is None) == (domain is None):
        raise ValueError(
            "give either inputs, a column and its domain (for a table), or domain (for a folder or a text)"
        )
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    if path is not None and path.is_dir():
        if domain is None or split_column is not None or len(targets) > 1:
            raise ValueError(f"{data} is a folder: give its domain; its subfolders name the classes and splits")
        suffixes = get_domain(domain).suffixes
        table = read_folder(path, suffixes) if labelled else _files_table(str(data), list_files(path, suffixes))
        if targets and labelled:
            table.columns[targets[0]] = table.columns.pop("label")
        spec = Input("file", domain, files=True)
        return Source(
            table=table,
            inputs=(spec,),
            targets=targets or ["label"],
            split_column="split" if table.has("split") else None,
        )
    if path is not None and domain is not None and not labelled:
        if suffix(path) in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"):
            raise ValueError(f"{data} is a table: name its column of text as the input")
        return Source(
            table=_files_table(str(data), [path]), inputs=(Input("file", domain, True),), targets=(), split_column=None
        )

    if labelled and not targets:
        raise ValueError("name the target: the column to predict")
    table = read_table(data, [*(inputs or ()), *targets, *filter(None, [split_column])])
    if inputs is None:
        if table.structure is None or domain != "molecule":
            raise ValueError(f"{table.name} is a table: name the input column with its domain, not the domain alone")
        inputs = {table.structure: domain}
    names = [table.resolve(name) for name in (*inputs, *targets)]
    if len(set(names)) < len(names):
        raise ValueError("a column may be named once, as an input or as a target")
    return Source(
        table=table,
        inputs=tuple(table_input(*named) for named in inputs.items()),
        targets=targets,
        split_column=split_column,
    )


def prepare_labelled(
    source: Source, settings: Settings, task: str | None, workers: int | None, reporter: Reporter
) -> Prepared:
    table = source.table
    given = _given_splits(source)
    columns = [read_target(table, name, task, given != "test") for name in source.targets]
    causes = {row: cause for column in columns for row, cause in column.errors.items()} | table.errors
    for row in range(len(table)):
        if all(column.labels[row] is None for column in columns):
            causes.setdefault(row, f"{', '.join(source.targets)}: is empty")
    given[list(causes)] = ""
    splits = _complete_splits(source, settings, given, _strata(columns[0]))

    train_rows = np.flatnonzero(splits == "train").tolist()
    inputs: dict[str, list[Any]] = {domain: [] for domain in settings.options}
    for spec in source.inputs:
        cells = spec.cells(table)
        inputs[spec.domain] += [cells[row] for row in train_rows if cells[row] is not None]
    reader = Reader(source.inputs, {domain: settings.fitted_options(domain, cells) for domain, cells in inputs.items()})
    samples = dict(enumerate(reporter.track(reader.read(table, workers), "Tokenizing", len(table))))
    read = {row: sample for row, sample in samples.items() if not isinstance(sample, str)}
    reader = reader.fitted([read[row] for row in train_rows if row in read])
    samples |= {row: reader.conform(sample) for row, sample in read.items()}
    unread = {row: sample for row, sample in samples.items() if isinstance(sample, str)}
    splits[list(unread)] = ""
    skipped = _report_skips(table, causes | unread, splits, len(unread))

    rows = _rows_by_split(splits)
    targets = [column.fit(rows["train"]) for column in columns]
    values = np.stack([target.encode(column.labels) for target, column in zip(targets, columns, strict=True)], 1)
    return Prepared(
        reader=reader,
        objective=Supervised(targets, settings.lead.label_smoothing),
        examples={name: [Example(samples[row], values[row]) for row in chosen] for name, chosen in rows.items()},  # type: ignore[arg-type]
        augment=settings.augment,
        rows=rows,
        skipped=skipped,
    )


def prepare_running_text(source: Source, settings: Settings) -> Prepared:
    table, causes, texts = source.table, dict(source.table.errors), {}
    for row, cell in enumerate(source.inputs[0].cells(table)):
        try:
            texts[row] = read_text_file(cell) if isinstance(cell, Path) else cell
            if not isinstance(texts[row], str) or not texts[row].strip():
                raise ValueError("holds no text")
        except (ValueError, OSError) as error:
            causes.setdefault(row, str(error))
    given = _given_splits(source)
    given[list(causes)] = ""
    splits = _complete_splits(source, settings, given, [None] * len(table))
    skipped = _report_skips(table, causes, splits, len(causes))
    rows = _rows_by_split(splits)
    documents = {name: [texts[row] for row in chosen] for name, chosen in rows.items()}
    if source.split_column is None and not documents["valid"]:  # too few documents to hold any out whole
        parts = [cut_text(text, HELD_OUT_SHARE) for text in documents["train"]]
        documents = {
            name: [part[name] for part in parts if part[name]] + documents[name] * (name == "test") for name in SPLITS
        }

    options = settings.fitted_options("text", documents["train"])
    vocabulary = options["vocab"]
    # Training passages overlap, and each step crops them anew; scored ones share one token, so each id counts once.
    shapes = {"train": (2 * CONTEXT - 1, CONTEXT), "valid": (CONTEXT, CONTEXT - 1), "test": (CONTEXT, CONTEXT - 1)}
    characters = [sum(byte & 0xC0 != 0x80 for byte in vocabulary.piece(id)) for id in range(vocabulary.size)]
    return Prepared(
        reader=Reader(source.inputs, {"text": options}),
        objective=NextToken("text", np.array(characters)),
        examples={name: list(passages(documents[name], vocabulary, *shapes[name])) for name in SPLITS},
        augment=lambda example, rng: Example([crop(example.sets[0], CONTEXT, rng)]),
        rows=rows,
        skipped=skipped,
    )


def _files_table(name: str, files: list[Path]) -> Table:
    return Table(name=name, columns={"file": list(files)}, places=[file.name for file in files], unit="file")


def _given_splits(source: Source) -> np.ndarray:
    if source.split_column is None:
        return np.full(len(source.table), "train")
    return read_splits(source.table, source.split_column)


def _strata(column: TargetColumn) -> Sequence[Hashable]:
    return column.labels if column.task == "classification" else [None] * len(column.labels)


def _complete_splits(source: Source, settings: Settings, given: np.ndarray, strata: Sequence[Hashable]) -> np.ndarray:
    """Draw from the training rows the splits that the user did not give."""
    train_rows = np.flatnonzero(given == "train").tolist()
    wanted = ["test"] if source.split_column is None else []
    if "valid" not in given and len(train_rows) >= FEWEST_TO_VALIDATE:
        wanted.append("valid")
    if not wanted:
        return given
    cells, key = source.inputs[0].cells(source.table), settings.lead.group
    groups: dict[int, Hashable] = {}
    with warnings.catch_warnings(action="ignore"):  # whatever is wrong with a row is reported when it is tokenized
        for row in train_rows:
            try:
                groups[row] = key(cells[row])
            except (ValueError, OSError):
                continue
    return hold_out(given, wanted, groups, strata, settings.schedule.seed)


def _rows_by_split(splits: np.ndarray) -> dict[str, list[int]]:
    return {name: np.flatnonzero(splits == name).tolist() for name in SPLITS}


def _report_skips(table: Table, causes: Mapping[int, str], splits: np.ndarray, unreadable: int) -> list[str]:
    skipped = [f"{table.where(row)}: {cause}" for row, cause in sorted(causes.items())]
    shown = "".join(f"\n  {line}" for line in skipped[:_SKIPS_SHOWN])
    if "train" not in splits:
        raise ValueError(f"{table.name}: no row is left to train on{shown}")
    if unreadable > max(len(table) / 2, _SKIPS_SHOWN):
        raise ValueError(
            f"{unreadable:,} of {len(table):,} inputs cannot be read; are the column and domain right?{shown}"
        )
    if skipped:
        rest = "\n  ... the run's report lists them all" if len(skipped) > _SKIPS_SHOWN else ""
        warnings.warn(f"skipped {len(skipped):,} of {len(table):,} rows:{shown}{rest}", stacklevel=4)
    return skipped
