"""From a source whose rows are samples to examples in three splits."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from unicodedata import normalize

import numpy as np

from polytoken.datasets.cache import cached_rows
from polytoken.datasets.examples import Example, Field, Reader, Verbatim, fields_of
from polytoken.datasets.lazy import Lazy
from polytoken.datasets.references import with_references
from polytoken.datasets.splits import SPLITS
from polytoken.datasets.store import Row
from polytoken.datasets.targets import Target, TargetColumn
from polytoken.files import suffix
from polytoken.progress import Reporter
from polytoken.registry import Options, get_domain
from polytoken.run.labelling import example_maker, read_targets, usable_rows, without_targets
from polytoken.run.settings import Settings
from polytoken.run.sources import Source
from polytoken.run.splitting import complete_splits, given_splits
from polytoken.tokenizers.text.vocabulary import Vocabulary, spell
from polytoken.training.loop import Job
from polytoken.training.objectives import Contrastive, Masked, Objective, Seq2Seq, Supervised
from polytoken.training.objectives.seq2seq import Answer

_VALUE_STRATA = 10
_ANSWERS_SPELT = 1000


@dataclass(frozen=True, kw_only=True)
class Prepared:
    source: Source
    reader: Reader
    objective: Objective
    examples: dict[str, Sequence[Example]]  # by split
    augment: Callable[[Example, np.random.Generator], Example]
    rows: dict[str, list[int]]  # by split, counted from 0
    skipped: Mapping[int, str]  # each row's cause, which quotes the user's paths and cells, so a run keeps only the row
    passages: bool = False  # examples are cut from the rows, not one a row

    def job(self, scope: str = "") -> Job:
        train, valid = self.examples["train"], self.examples["valid"]
        return Job(objective=self.objective.scoped(scope), train=train, valid=valid, augment=self.augment, scope=scope)


class Divided(Protocol):
    """A source whose splits are settled. Its tokenizers' options are not: they may be learnt from several sources."""

    def training_inputs(self, domain: str) -> Sequence[Any]: ...

    def prepare(self, options: Mapping[str, Options], workers: int | None) -> Prepared: ...


class DividedRows:
    """Each row is an example. A text to write is read as one more input, before the others."""

    def __init__(
        self, source: Source, settings: Settings, task: str | None, objective: str, reporter: Reporter
    ) -> None:
        self.source, self.settings, self.kind, self.reporter = source, settings, objective, reporter
        answers = [Verbatim(name, "text", files=False) for name in source.targets if objective == "seq2seq"]
        self.inputs, given = (*answers, *source.inputs), given_splits(source)
        self.fields = fields_of(source.table, self.inputs)
        self.recipe = settings.recipes[self.fields[len(answers)].domain]
        self.columns = [] if answers else read_targets(source, task, given != "test", settings.options)
        given[list(without_targets(source.table, self.columns))] = ""
        strata = _strata(self.columns[0], source.split) if self.columns else [None] * len(given)
        group = self.recipe.group and settings.keyed(self.fields[len(answers)].domain, self.recipe.group)
        self.splits = complete_splits(source, group, settings.schedule.seed, given, strata, reporter)

    def training_inputs(self, domain: str) -> Sequence[Any]:
        rows = rows_by_split(self.splits)["train"]
        columns = (found.cells for found in self.fields if found.domain == domain)
        return [cells[row] for cells in columns for row in rows if cells[row] is not None]

    def prepare(self, options: Mapping[str, Options], workers: int | None) -> Prepared:
        source, splits = self.source, self.splits.copy()
        reader = Reader(self.inputs, {found.domain: options[found.domain] for found in self.fields})
        stored = self._tokenize(reader, workers)
        reader = reader.fitted(Lazy(stored.__getitem__, rows_by_split(splits)["train"]))
        samples: Sequence[Any] = Lazy(reader.conform, stored)
        samples = list(samples) if isinstance(stored, list) else samples
        columns, causes = usable_rows(source, self.columns, samples, splits == "train")
        splits[list(causes)] = ""

        rows = rows_by_split(splits)
        targets = [column.fit(rows["train"], self.recipe.balance) for column in columns]
        values = [target.encode(column.labels) for target, column in zip(targets, columns, strict=True)]
        if self.recipe.references:
            sets = Lazy(lambda row: samples[row][0], rows["train"])
            trained = ([column[row] for row in rows["train"]] for column in values)
            targets = [with_references(target, sets, known) for target, known in zip(targets, trained, strict=True)]

        example = example_maker(self.kind, reader, samples, values)
        examples: dict[str, Sequence[Example]] = {name: Lazy(example, chosen) for name, chosen in rows.items()}
        return Prepared(
            source=source,
            reader=replace(reader, inputs=source.inputs),
            objective=self._objective(targets, reader, examples["train"]),
            examples=examples,
            augment=partial(self.settings.augment, reader.options, [target.per_token for target in targets]),
            rows=rows,
            skipped=causes,
        )

    def _objective(self, targets: Sequence[Target], reader: Reader, train: Sequence[Example]) -> Objective:
        if self.kind == "contrastive":
            return Contrastive([spec.column for spec in self.inputs])
        if self.kind == "seq2seq":
            options, longest = reader.options["text"], max(len(np.asarray(example.answer)) for example in train)
            self._check_spelling(options["vocab"])
            answer = Answer(self.inputs[0].column, min(longest * 3 // 2, options["limit"] or 2 * longest))
            return Seq2Seq(
                answer, options["vocab"], self.settings.backbone.decoder_depth > 0, self.recipe.label_smoothing
            )
        layouts = self.settings.layouts(reader)
        if self.kind == "masked":
            return Masked(layouts)
        first, weight = self.fields[0].domain, self.recipe.masked_weight * self.settings.augmenting
        masked = Masked({first: layouts[first]}, alone=False) if weight else None
        return Supervised(targets, self.recipe.label_smoothing, masked=masked, masked_weight=weight)

    def _check_spelling(self, vocabulary: Vocabulary) -> None:
        """Refuse a vocabulary that loses case, accents or spaces: scores of its answers would hide the loss."""
        name, _, cells = self.fields[0]
        for row in range(0, len(cells), -(-len(cells) // _ANSWERS_SPELT)):
            if isinstance(cells[row], str):
                spelt = spell(b"".join(vocabulary.pieces(vocabulary.encode(cells[row]))), "replace")
                if normalize("NFKC", spelt).split() != normalize("NFKC", cells[row]).split():
                    cause = f"this vocabulary would write {name} as {spelt!r:.80}; seq2seq needs one that loses nothing"
                    raise ValueError(self.source.table.explain(row, cause))

    def _tokenize(self, reader: Reader, workers: int | None) -> Sequence[Row]:
        table = self.source.table
        lasting = self.settings.cache and all(map(_can_be_cached, self.fields))
        return cached_rows(
            [reader.options, len(reader.inputs), self.fields, table.errors] if lasting else None,
            lambda: self.reporter.track(reader.read(table, workers), "Tokenizing", len(table)),
            sources=any(column.per_token for column in self.columns),
        )


def _can_be_cached(field: Field) -> bool:
    """The cache could not tell when a plug-in's own code has changed, or a file that an input refers to."""
    domain = get_domain(field.domain)
    return domain.built_in and not any(isinstance(x, Path) and suffix(x) in domain.linking for x in field.cells)


def _strata(column: TargetColumn, split: str | None) -> Sequence[Hashable]:
    if column.per_token or (column.task == "regression" and split != "stratified"):
        return [None] * len(column.labels)
    if column.task == "classification":
        return column.labels
    if column.task == "multilabel":  # by a row's rarest label
        counts = Counter(label for labels in column.labels for label in labels or ())
        return [min(labels or (), key=counts.__getitem__, default=None) for labels in column.labels]
    ranks = np.array(column.labels, dtype=np.float64).argsort().argsort()
    return (ranks * _VALUE_STRATA // len(ranks)).tolist()


def rows_by_split(splits: np.ndarray) -> dict[str, list[int]]:
    return {name: np.flatnonzero(splits == name).tolist() for name in SPLITS}
