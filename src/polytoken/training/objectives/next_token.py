"""Predicting each id from those before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from polytoken.datasets.examples import Example
from polytoken.kernels.cross_entropy import IGNORED, linear_cross_entropy
from polytoken.kernels.transfer import upload
from polytoken.models.model import Model, Output
from polytoken.training.inference import infer
from polytoken.training.objectives.objective import Objective, Scores


@dataclass(frozen=True)
class NextToken(Objective):
    """An example is one set of ordered ids."""

    kind = "next"
    domain: str
    characters: np.ndarray  # [vocabulary] how many characters begin in each id
    hidden_share: float = 0.0  # of the inputs in training, which keeps a small corpus from being learnt by heart

    def pose(self, example: Example, rng: np.random.Generator) -> Example:
        return replace(example, hidden=rng.random(len(example)) < self.hidden_share) if self.hidden_share else example

    def describe(self) -> dict[str, str]:
        return {self.domain: "next token"}

    def loss(
        self, model: Model, out: Output, examples: Sequence[Example], whole: Sequence[Example] | None = None
    ) -> Tensor:
        predicted = sum(len(example) - 1 for example in whole or examples)
        return self._summed_loss(model, out, examples) / max(predicted, 1)

    def score(self, model: Model, examples: Sequence[Example]) -> Scores:
        with torch.no_grad():
            nats = sum(float(self._summed_loss(model, out, batch)) for batch, out in infer(model, examples))
        return self._scores(nats, self._counts(examples))

    def baseline(self, train: Sequence[Example], examples: Sequence[Example]) -> Scores:
        seen, counts = self._counts(train) + 1, self._counts(examples)
        return self._scores(float(-np.log(seen / seen.sum()) @ counts), counts)

    def shortfall(self, scores: Scores) -> float:
        return scores[self.domain]["nats_per_token"]

    def _summed_loss(self, model: Model, out: Output, examples: Sequence[Example]) -> Tensor:
        if not model.config.causal:
            raise ValueError("a next-token loss needs a causal model, or each token would see its answer")
        following = np.roll(np.concatenate([_ids(example) for example in examples], dtype=np.int64), -1)
        following[np.cumsum([len(example) for example in examples]) - 1] = IGNORED
        return linear_cross_entropy(out.tokens, model.next_token_table(self.domain), upload(following, model.device))

    def _counts(self, examples: Sequence[Example]) -> np.ndarray:
        """Return how often each id is the one to predict."""
        counts = np.zeros(len(self.characters), np.int64)
        for example in examples:
            np.add.at(counts, _ids(example)[1:], 1)
        return counts

    def _scores(self, nats: float, counts: np.ndarray) -> Scores:
        tokens, characters = int(counts.sum()), max(int(self.characters @ counts), 1)
        return {self.domain: {"nats_per_token": nats / tokens, "nats_per_character": nats / characters}}


def _ids(example: Example) -> np.ndarray:
    return np.asarray(example.sets[0].ids)[:, 0]
