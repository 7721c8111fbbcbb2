"""A source's target columns, read beside its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from polytoken.datasets.examples import Example, Field, Reader, fields_of
from polytoken.datasets.store import Row
from polytoken.datasets.tables.table import Table, is_empty
from polytoken.datasets.targets import TargetColumn, read_target
from polytoken.datasets.token_labels import tally
from polytoken.files import describe
from polytoken.registry import Options, get_domain, tokenize
from polytoken.run.skips import report_skips
from polytoken.run.sources import Source
from polytoken.tokens import TokenSet
from polytoken.training.objectives.contrastive import pair
from polytoken.training.objectives.seq2seq import answered

_ADVICE = {"molecule": "; hydrogens count only with hydrogens=True"}


def read_targets(
    source: Source, task: str | None, visible: np.ndarray, options: Mapping[str, Options]
) -> list[TargetColumn]:
    @cache
    def first() -> Field:
        return fields_of(source.table, source.inputs)[0]

    @cache
    def count_elements(row: int) -> int:
        _, domain, cells = first()
        return element_owners(cells[row], tokenize(domain, cells[row], **options[domain])).size

    return [read_target(source.table, name, task, visible, count_elements) for name in source.targets]


def element_owners(x: Any, tokens: TokenSet) -> np.ndarray:
    """Return the token of each word, atom, point or pixel of `x`."""
    return np.asarray(get_domain(tokens.domain).elements(x, tokens))


def usable_rows(
    source: Source, columns: Sequence[TargetColumn], samples: Sequence[Row], needed: np.ndarray
) -> tuple[list[TargetColumn], dict[int, str]]:
    """Return the columns beside tokens, and the cause for each row that is skipped. One `needed` row must be left."""
    unread = {row: sample for row, sample in enumerate(samples) if isinstance(sample, str)}
    columns = _with_tallies(source, columns, samples)
    causes = without_targets(source.table, columns) | unread
    report_skips(source.table, causes, bool(np.delete(needed, list(causes)).any()), len(unread))
    return columns, causes


def example_maker(
    objective: str, reader: Reader, samples: Sequence[Any], values: Sequence[Sequence[Any]]
) -> Callable[[int], Example]:
    """Return what makes a row's example from its token sets and each target's encoded values."""
    if objective == "contrastive":
        return lambda row: pair(samples[row])
    if objective == "seq2seq":
        text = reader.options["text"]
        return lambda row: answered(samples[row], text["marks"], text["vocab"])
    return lambda row: Example(samples[row], [column[row] for column in values])


def _with_tallies(source: Source, columns: Sequence[TargetColumn], samples: Sequence[Row]) -> list[TargetColumn]:
    """Replace each cell of labels for elements by its `Tally`, now that the inputs have tokens."""
    wanted = [replace(c, labels=[None] * len(c.labels), errors={}) if c.per_token else c for c in columns]
    pairs = [(old, new) for old, new in zip(columns, wanted, strict=True) if old.per_token]
    if not pairs:
        return wanted
    for row, (x, sample) in enumerate(zip(fields_of(source.table, source.inputs)[0].cells, samples, strict=True)):
        if isinstance(sample, str):
            continue
        owners = element_owners(x, sample[0])
        for old, new in pairs:
            try:
                if old.labels[row] is not None:
                    counted = tally(old.labels[row], source.table.folder, owners, old.task == "regression")
                    if old.task == "regression":
                        counted.labels.astype(np.float64)  # refuses a word
                    new.labels[row] = counted
            except (ValueError, OSError) as error:
                new.errors[row] = f"{old.name}: {describe(error)}" + _ADVICE.get(sample[0].domain, "")
    return wanted


def without_targets(table: Table, columns: Sequence[TargetColumn]) -> dict[int, str]:
    """Return the cause for each row that has no target to learn, or a faulty one."""
    causes = {row: cause for column in columns for row, cause in column.errors.items()} | table.errors
    names = ", ".join(column.name for column in columns)
    for row, cell in enumerate(table.column(columns[0].name) if columns else ()):
        if all(column.labels[row] is None for column in columns):
            causes.setdefault(row, f"{names}: is empty" if is_empty(cell) else f"{names}: {cell!r:.80} means no value")
            if columns[0].separator and is_empty(cell):
                causes[row] += "; for a row with no label, write none"
    return causes
