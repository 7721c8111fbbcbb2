"""From a source to examples in three splits."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polytoken.datasets.corpus import character_counts, cut_text, passages
from polytoken.datasets.examples import Example, Reader
from polytoken.datasets.splits import FEWEST_TO_VALIDATE, HELD_OUT_SHARE, SPLITS
from polytoken.datasets.tables.table import Table, is_empty
from polytoken.datasets.targets import TargetColumn, read_target
from polytoken.files import describe
from polytoken.progress import Reporter
from polytoken.recipes.recipe import crop
from polytoken.recipes.text import CONTEXT
from polytoken.run.settings import Settings
from polytoken.run.sources import Source
from polytoken.run.splitting import complete_splits, given_splits
from polytoken.tokenizers.text.tokenizer import read_text_file
from polytoken.tokens import TokenSet
from polytoken.training.loop import Job
from polytoken.training.objectives import NextToken, Supervised

_SKIPS_IN_ERROR, _SKIPS_IN_WARNING = 5, 20
_VALUE_STRATA = 10


@dataclass(frozen=True, kw_only=True)
class Prepared:
    reader: Reader
    objective: Supervised | NextToken
    examples: dict[str, list[Example]]  # by split
    augment: Callable[[Example, np.random.Generator], Example]
    rows: dict[str, list[int]]  # by split, counted from 0
    skipped: list[int]  # rows only: a cause quotes the user's paths and cells, and a run may be shared

    def job(self) -> Job:
        return Job(
            objective=self.objective, train=self.examples["train"], valid=self.examples["valid"], augment=self.augment
        )


def prepare_labelled(
    source: Source, settings: Settings, task: str | None, workers: int | None, reporter: Reporter
) -> Prepared:
    table, given = source.table, given_splits(source)
    columns = [read_target(table, name, task, given != "test") for name in source.targets]
    causes = without_targets(table, columns)
    given[list(causes)] = ""
    splits = complete_splits(source, settings, given, _strata(columns[0], settings.split), reporter)
    reader, samples, unread = _read_inputs(source, settings, _rows_by_split(splits)["train"], workers, reporter)
    splits[list(unread)] = ""
    report_skips(table, causes | unread, "train" in splits, len(unread))

    rows = _rows_by_split(splits)
    targets = [column.fit(rows["train"]) for column in columns]
    values = np.stack([target.encode(column.labels) for target, column in zip(targets, columns, strict=True)], 1)
    return Prepared(
        reader=reader,
        objective=Supervised(targets, settings.lead.label_smoothing),
        examples={name: [Example(samples[row], values[row]) for row in chosen] for name, chosen in rows.items()},
        augment=settings.augment,
        rows=rows,
        skipped=sorted(causes | unread),
    )


def prepare_running_text(source: Source, settings: Settings, reporter: Reporter) -> Prepared:
    table, (texts, causes) = source.table, read_documents(source)
    given = given_splits(source)
    given[list(causes)] = ""
    # Of a few documents, the one held out might be most of the text, so each gives its end instead.
    cutting = not (source.split_column or source.group_column) and len(table) - len(causes) < FEWEST_TO_VALIDATE
    splits = given if cutting else complete_splits(source, settings, given, [None] * len(table), reporter)
    report_skips(table, causes, "train" in splits, len(causes))
    rows = _rows_by_split(splits)
    documents = {name: [texts[row] for row in chosen] for name, chosen in rows.items()}
    if cutting:
        parts = [cut_text(text, HELD_OUT_SHARE) for text in documents["train"]]
        documents = {name: [part[name] for part in parts if part[name]] for name in SPLITS}

    options = settings.fitted_options("text", documents["train"])
    vocabulary = options["vocab"]
    return Prepared(
        reader=Reader(source.inputs, {"text": options}),
        objective=NextToken("text", character_counts(vocabulary)),
        examples={name: list(passages(documents[name], vocabulary, CONTEXT, name == "train")) for name in SPLITS},
        augment=lambda example, rng: Example([crop(example.sets[0], CONTEXT, rng)]),
        rows=rows,
        skipped=sorted(causes),
    )


def read_documents(source: Source) -> tuple[dict[int, str], dict[int, str]]:
    """Return the text of each row that has some, and the cause for each other row."""
    causes, texts = dict(source.table.errors), {}
    for row, cell in enumerate(source.inputs[0].cells(source.table)):
        try:
            text = read_text_file(cell) if isinstance(cell, Path) else cell
            if not isinstance(text, str) or not text.strip():
                raise ValueError("holds no text")
            texts[row] = text
        except (ValueError, OSError) as error:
            causes.setdefault(row, describe(error))
    return texts, causes


def without_targets(table: Table, columns: Sequence[TargetColumn]) -> dict[int, str]:
    """Return the cause for each row that has no target to learn, or a faulty one."""
    causes = {row: cause for column in columns for row, cause in column.errors.items()} | table.errors
    names, cells = ", ".join(column.name for column in columns), table.column(columns[0].name)
    for row, cell in enumerate(cells):
        if all(column.labels[row] is None for column in columns):
            causes.setdefault(row, f"{names}: is empty" if is_empty(cell) else f"{names}: {cell!r} means no value")
    return causes


def _read_inputs(
    source: Source, settings: Settings, train_rows: Sequence[int], workers: int | None, reporter: Reporter
) -> tuple[Reader, dict[int, list[TokenSet]], dict[int, str]]:
    """Return a reader fitted to the training rows, each readable row's sample, and the others' causes."""
    table = source.table
    inputs: dict[str, list[Any]] = {domain: [] for domain in settings.options}
    for spec in source.inputs:
        cells = spec.cells(table)
        inputs[spec.domain] += [cells[row] for row in train_rows if cells[row] is not None]
    reader = Reader(source.inputs, {domain: settings.fitted_options(domain, cells) for domain, cells in inputs.items()})
    results = list(reporter.track(reader.read(table, workers), "Tokenizing", len(table)))
    reader = reader.fitted([sample for row in train_rows if not isinstance(sample := results[row], str)])
    results = [result if isinstance(result, str) else reader.conform(result) for result in results]
    samples = {row: result for row, result in enumerate(results) if not isinstance(result, str)}
    return reader, samples, {row: result for row, result in enumerate(results) if isinstance(result, str)}


def _strata(column: TargetColumn, split: str | None) -> Sequence[Hashable]:
    if column.task == "classification":
        return column.labels
    if split != "stratified":
        return [None] * len(column.labels)
    ranks = np.array(column.labels, dtype=np.float64).argsort().argsort()
    return (ranks * _VALUE_STRATA // len(ranks)).tolist()


def _rows_by_split(splits: np.ndarray) -> dict[str, list[int]]:
    return {name: np.flatnonzero(splits == name).tolist() for name in SPLITS}


def report_skips(table: Table, causes: Mapping[int, str], any_left: bool, unreadable: int) -> None:
    def shown(count: int) -> str:
        lines = [table.explain(row, causes[row]) for row in sorted(causes)[:count]]
        return "".join(f"\n  {line}" for line in lines) + f"\n  and {len(causes) - count:,} more" * (
            len(causes) > count
        )

    if not any_left:
        raise ValueError(f"{table.name}: no {table.unit} is left to use{shown(_SKIPS_IN_ERROR)}")
    if unreadable > max(len(table) / 2, _SKIPS_IN_ERROR):
        cause = f"{unreadable:,} of {len(table):,} inputs cannot be read; are the column and domain right?"
        raise ValueError(cause + shown(_SKIPS_IN_ERROR))
    if causes:
        warnings.warn(
            f"skipped {len(causes):,} of {len(table):,} {table.unit}s:{shown(_SKIPS_IN_WARNING)}", stacklevel=4
        )
