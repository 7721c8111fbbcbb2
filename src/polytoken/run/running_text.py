"""From documents to passages in three splits."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from polytoken.datasets.cache import cached_rows
from polytoken.datasets.corpus import Documents, character_counts, cut_text, passages
from polytoken.datasets.examples import Example, Reader
from polytoken.datasets.lazy import Lazy
from polytoken.datasets.splits import FEWEST_TO_VALIDATE, HELD_OUT_SHARE, SPLITS
from polytoken.progress import Reporter
from polytoken.recipes.recipe import crop
from polytoken.recipes.text import CONTEXT, HIDDEN_SHARE
from polytoken.registry import Options
from polytoken.run.preparation import Prepared, rows_by_split
from polytoken.run.settings import Settings
from polytoken.run.skips import report_skips
from polytoken.run.sources import Source
from polytoken.run.splitting import complete_splits, given_splits
from polytoken.training.objectives import Masked, NextToken


class DividedText:
    def __init__(self, source: Source, settings: Settings, masked: bool, reporter: Reporter) -> None:
        self.source, self.settings, self.masked, self.documents = (
            source,
            settings,
            masked,
            Documents(source.table, source.inputs[0]),
        )
        table, causes, splits = source.table, self.documents.causes, given_splits(source)
        splits[list(causes)] = ""
        # Of a few documents, the one held out might be most of the text, so each gives its end instead.
        few = len(table) - len(causes) < FEWEST_TO_VALIDATE
        self.cutting = few and not (source.split_column or source.group_column)
        if not self.cutting:
            splits = complete_splits(source, None, settings.schedule.seed, splits, [None] * len(table), reporter)
        report_skips(table, causes, "train" in splits, len(causes))
        self.rows = rows_by_split(splits)

    def training_inputs(self, domain: str) -> Sequence[Any]:
        return self._texts("train") if domain == "text" else []

    def prepare(self, options: Mapping[str, Options], workers: int | None) -> Prepared:
        reader = Reader(self.source.inputs, {"text": options["text"]})
        vocabulary = options["text"]["vocab"]

        def examples(split: str) -> Sequence[Example]:
            recipe = [vocabulary, split, self.cutting, self.rows, self.documents.cells]
            made = partial(passages, self._texts(split), vocabulary, CONTEXT, training=split == "train")
            return Lazy(Example, cached_rows(recipe if self.settings.cache else None, made))

        layouts = self.settings.layouts(reader)
        hidden = HIDDEN_SHARE if self.settings.augmenting and vocabulary.controls is None else 0
        return Prepared(
            source=self.source,
            reader=reader,
            objective=Masked(layouts) if self.masked else NextToken("text", character_counts(vocabulary), hidden),
            examples={split: examples(split) for split in SPLITS},
            augment=_cropped,
            rows=self.rows,
            skipped=self.documents.causes,
            passages=True,
        )

    def _texts(self, split: str) -> Sequence[str]:
        if self.cutting:
            return Lazy(lambda row: cut_text(self.documents.text(row), HELD_OUT_SHARE)[split], self.rows["train"])
        return Lazy(self.documents.text, self.rows[split])


def _cropped(example: Example, rng: np.random.Generator) -> Example:
    tokens = crop(example.sets[0], CONTEXT, rng)
    return Example([tokens.replace(positions=torch.arange(len(tokens)))])  # learned positions start at 0
