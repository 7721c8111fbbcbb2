"""A trained run's scores on new labelled data."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polytoken.datasets.corpus import character_counts, passages
from polytoken.datasets.examples import Example, Reader
from polytoken.datasets.tables import TABLE_SUFFIXES
from polytoken.datasets.targets import UNSEEN_CLASS, Target, read_target
from polytoken.files import as_path, suffix
from polytoken.models.model import Model
from polytoken.progress import Reporter
from polytoken.run.preparation import read_documents, report_skips, without_targets
from polytoken.run.queries import open_query
from polytoken.run.sources import Source, open_source
from polytoken.run.splitting import given_splits
from polytoken.training.objectives import NextToken, Supervised


def evaluate_labelled(
    model: Model,
    reader: Reader,
    targets: Sequence[Target],
    data: Any,
    split_column: str | None,
    workers: int | None,
    reporter: Reporter,
) -> dict[str, Any]:
    names = [target.name for target in targets]
    if isinstance(data, str | os.PathLike) and as_path(data).is_dir() and len(reader.inputs) == 1:
        source = open_source(data, domain=reader.inputs[0].domain, targets=names, split_column=split_column)
    else:
        source = _open_table(reader, data, split_column)
    source = _test_rows(source)
    table, everything = source.table, np.ones(len(source.table), bool)
    tasks = ["regression" if target.classes is None else "classification" for target in targets]
    columns = [read_target(table, name, task, everything) for name, task in zip(names, tasks, strict=True)]
    values = np.stack([target.encode(column.labels) for target, column in zip(targets, columns, strict=True)], 1)

    samples = list(reporter.track(replace(reader, inputs=source.inputs).read(table, workers), "Reading", len(table)))
    unread = {row: sample for row, sample in enumerate(samples) if isinstance(sample, str)}
    causes = without_targets(table, columns) | unread
    report_skips(table, causes, len(causes) < len(table), len(unread))
    for target, column, truth in zip(targets, columns, values.T, strict=True):
        if target.classes is not None and len(new := np.flatnonzero(truth == UNSEEN_CLASS)):
            first = f"{column.labels[new[0]]!r} in {table.where(new[0])}"
            warnings.warn(
                f"{len(new):,} rows count as wrong for a class that never trained, such as {first}", stacklevel=3
            )
    examples = [
        Example(s, values[row]) for row, s in enumerate(samples) if not isinstance(s, str) and row not in causes
    ]
    return {"scores": Supervised(targets).score(model, examples), "examples": len(examples), "skipped": len(causes)}


def evaluate_text(model: Model, reader: Reader, context: int, data: Any, split_column: str | None) -> dict[str, Any]:
    if isinstance(data, str | os.PathLike) and suffix(as_path(data)) not in set(TABLE_SUFFIXES) - {".txt"}:
        source = open_source(data, domain="text", split_column=split_column, labelled=False)
    else:
        source = _open_table(reader, data, split_column)
    source = _test_rows(source)
    texts, causes = read_documents(source)
    report_skips(source.table, causes, len(causes) < len(source.table), len(causes))
    documents, vocabulary = [text for row, text in texts.items() if row not in causes], reader.options["text"]["vocab"]
    examples = list(passages(documents, vocabulary, context, training=False))
    scores = NextToken("text", character_counts(vocabulary)).score(model, examples)
    return {"scores": scores, "examples": len(documents), "skipped": len(causes)}


def _open_table(reader: Reader, data: Any, split_column: str | None) -> Source:
    table, found = open_query(reader, as_path(data) if isinstance(data, str) else data)
    return Source(table=table, inputs=found.inputs, split_column=split_column)


def _test_rows(source: Source) -> Source:
    if source.split_column is None:
        return source
    rows = np.flatnonzero(np.isin(given_splits(source), ("test", ""))).tolist()  # "" is a row that cannot be read
    if not rows:
        raise ValueError(f"{source.table.name} has splits, and no test split among them")
    return replace(source, table=source.table.take(rows))
