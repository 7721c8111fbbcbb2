"""A trained run's scores on new labelled data."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polytoken.datasets.cache import cached_rows
from polytoken.datasets.corpus import Documents, character_counts, passages
from polytoken.datasets.examples import Example, Reader, Verbatim
from polytoken.datasets.lazy import Lazy
from polytoken.datasets.public import open_public, public_name
from polytoken.datasets.tables import TABLE_SUFFIXES, Table
from polytoken.datasets.targets import UNSEEN_CLASS, Target, TargetColumn, reread_target
from polytoken.files import as_path, suffix
from polytoken.models.model import Model
from polytoken.progress import Reporter
from polytoken.run.labelling import example_maker, usable_rows
from polytoken.run.queries import open_query
from polytoken.run.skips import report_skips
from polytoken.run.sources import Source, open_source
from polytoken.run.splitting import given_splits
from polytoken.training.objectives import NextToken, Objective, Seq2Seq


def evaluate_rows(
    models: Sequence[Model],
    reader: Reader,
    objective: Objective,
    data: Any,
    split_column: str | None,
    workers: int | None,
    reporter: Reporter,
) -> dict[str, Any]:
    targets, kind = objective.targets, objective.kind
    answers = [Verbatim(objective.answer.name, "text", files=False)] if isinstance(objective, Seq2Seq) else []
    names = [target.name for target in targets] + [spec.column for spec in answers]
    if name := public_name(data):
        data = open_public(name).data
    if isinstance(data, str | os.PathLike) and as_path(data).is_dir() and len(reader.inputs) == 1:
        source = open_source(data, domain=reader.inputs[0].domain, targets=names, split_column=split_column)
    else:
        source = _open_table(reader, data, split_column)
    source = _test_rows(source)
    table, reader = source.table, replace(reader, inputs=(*answers, *source.inputs))
    columns = [reread_target(table, target) for target in targets]
    samples: Sequence[Any] = cached_rows(
        None,
        lambda: reporter.track(reader.read(table, workers), "Reading", len(table)),
        sources=any(target.per_token for target in targets),
    )
    columns, causes = usable_rows(source, columns, samples, np.ones(len(table), bool))
    values = [target.encode(column.labels) for target, column in zip(targets, columns, strict=True)]
    for found in zip(targets, columns, values, strict=True):
        _warn_of_unseen(table, *found)
    rows = [row for row in range(len(table)) if row not in causes]
    examples = Lazy(example_maker(kind, reader, samples, values), rows)
    return {"scores": objective.final_score(models, examples), "examples": len(rows), "skipped": len(causes)}


def _warn_of_unseen(table: Table, target: Target, column: TargetColumn, values: Sequence[Any]) -> None:
    numbers = (value[:, 1] if target.per_token else value for value in values)
    if target.classes is not None and (new := [row for row, x in enumerate(numbers) if np.any(x == UNSEEN_CLASS)]):
        first = f"{'one' if target.per_token else repr(column.labels[new[0]])} in {table.where(new[0])}"
        warnings.warn(f"{len(new):,} rows count as wrong for a class that never trained, such as {first}", stacklevel=4)


def evaluate_text(model: Model, reader: Reader, context: int, data: Any, split_column: str | None) -> dict[str, Any]:
    if isinstance(data, str | os.PathLike) and suffix(as_path(data)) not in set(TABLE_SUFFIXES) - {".txt"}:
        source = open_source(data, domain="text", split_column=split_column, labelled=False)
    else:
        source = _open_table(reader, data, split_column)
    source = _test_rows(source)
    documents, vocabulary = Documents(source.table, source.inputs[0]), reader.options["text"]["vocab"]
    causes = documents.causes
    report_skips(source.table, causes, len(causes) < len(source.table), len(causes))
    texts = Lazy(documents.text, [row for row in range(len(source.table)) if row not in causes])
    examples = Lazy(Example, cached_rows(None, lambda: passages(texts, vocabulary, context, training=False)))
    scores = NextToken("text", character_counts(vocabulary)).score(model, examples)
    return {"scores": scores, "examples": len(texts), "skipped": len(causes)}


def _open_table(reader: Reader, data: Any, split_column: str | None) -> Source:
    table, found = open_query(reader, as_path(data) if isinstance(data, str) else data)
    return Source(table=table, inputs=found.inputs, split_column=split_column or table.split_column)


def _test_rows(source: Source) -> Source:
    if source.split_column is None:
        return source
    rows = np.flatnonzero(np.isin(given_splits(source), ("test", ""))).tolist()  # "" is a row that cannot be read
    if not rows:
        raise ValueError(f"{source.table.name} has splits, and no test split among them")
    return replace(source, table=source.table.take(rows))
