"""What a model is trained to do: a loss for the loop, and scores for people."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.datasets.examples import Example
from polytoken.datasets.targets import Target
from polytoken.kernels.cross_entropy import IGNORED, linear_cross_entropy
from polytoken.kernels.transfer import upload
from polytoken.models.model import Model, Output
from polytoken.training import metrics
from polytoken.training.inference import infer

Scores = dict[str, metrics.Metrics]  # by target


class Objective(Protocol):
    def loss(self, model: Model, out: Output, examples: Sequence[Example]) -> Tensor: ...

    def score(self, model: Model, examples: Sequence[Example]) -> Scores: ...

    def baseline(self, train: Sequence[Example], examples: Sequence[Example]) -> Scores:
        """Score the best guess that ignores the input."""

    def shortfall(self, scores: Scores) -> float:
        """Reduce scores to one number, lower for a better model."""


@dataclass(frozen=True)
class Supervised:
    """Classes or values for whole samples. A blank target adds nothing to the loss or the scores."""

    targets: Sequence[Target]
    label_smoothing: float = 0.0

    def loss(self, model: Model, out: Output, examples: Sequence[Example]) -> Tensor:
        losses = []
        for target, truth in zip(self.targets, _values(examples), strict=True):
            rows = np.flatnonzero(~np.isnan(truth))
            answer = out.answers[target.name].index_select(0, upload(rows, model.device))
            if target.classes is None:
                wanted = upload(((truth[rows] - target.mean) / target.spread).astype(np.float32), model.device)
                total = (answer[:, 0] - wanted).square().sum()
            else:
                wanted = upload(truth[rows].astype(np.int64), model.device)
                total = nn.functional.cross_entropy(
                    answer, wanted, reduction="sum", label_smoothing=self.label_smoothing
                )
            losses.append(total / max(len(rows), 1))
        return torch.stack(losses).mean()

    def decode(self, out: Output) -> list[np.ndarray]:
        """Return, for each target, [B] values in its own unit or [B, classes] probabilities."""
        answers = [out.answers[target.name].cpu().double() for target in self.targets]
        return [
            (answer[:, 0] * target.spread + target.mean if target.classes is None else answer.softmax(1)).numpy()
            for target, answer in zip(self.targets, answers, strict=True)
        ]

    def score(self, model: Model, examples: Sequence[Example]) -> Scores:
        parts = [self.decode(out) for _, out in infer(model, examples)]
        return self._scores(examples, [np.concatenate(columns) for columns in zip(*parts, strict=True)])

    def baseline(self, train: Sequence[Example], examples: Sequence[Example]) -> Scores:
        known = [truth[~np.isnan(truth)] for truth in _values(train)]
        return self._scores(
            examples, [metrics.baseline(*pair, len(examples)) for pair in zip(self.targets, known, strict=True)]
        )

    def shortfall(self, scores: Scores) -> float:
        return sum(metrics.shortfall(target, scores[target.name]) for target in self.targets if target.name in scores)

    def _scores(self, examples: Sequence[Example], predictions: list[np.ndarray]) -> Scores:
        scores = {}
        for target, truth, predicted in zip(self.targets, _values(examples), predictions, strict=True):
            if (known := ~np.isnan(truth)).any():
                scores[target.name] = metrics.score(target, truth[known], predicted[known])
        return scores


@dataclass(frozen=True)
class NextToken:
    """Predict each id from those before it. An example is one set of ordered ids."""

    domain: str
    characters: np.ndarray  # [vocabulary] how many characters begin in each id

    def loss(self, model: Model, out: Output, examples: Sequence[Example]) -> Tensor:
        wanted = self._next_ids(examples)
        return self._summed_loss(model, out, wanted) / max(int((wanted != IGNORED).sum()), 1)

    def score(self, model: Model, examples: Sequence[Example]) -> Scores:
        with torch.no_grad():
            nats = sum(
                float(self._summed_loss(model, out, self._next_ids(batch))) for batch, out in infer(model, examples)
            )
        return self._scores(nats, self._predicted_ids(examples))

    def baseline(self, train: Sequence[Example], examples: Sequence[Example]) -> Scores:
        counts = np.bincount(self._predicted_ids(train), minlength=len(self.characters)) + 1
        ids = self._predicted_ids(examples)
        return self._scores(float(-np.log(counts / counts.sum())[ids].sum()), ids)

    def shortfall(self, scores: Scores) -> float:
        return scores[self.domain]["nats_per_token"]

    def _summed_loss(self, model: Model, out: Output, wanted: np.ndarray) -> Tensor:
        if not model.config.causal:
            raise ValueError("a next-token loss needs a causal model, or each token would see its answer")
        return linear_cross_entropy(out.tokens, model.next_token_table(self.domain), upload(wanted, model.device))

    def _next_ids(self, examples: Sequence[Example]) -> np.ndarray:
        """Return the id after each token, [T]."""
        ids = np.concatenate([np.asarray(example.sets[0].ids)[:, 0] for example in examples], dtype=np.int64)
        following = np.roll(ids, -1)
        following[np.cumsum([len(example) for example in examples]) - 1] = IGNORED
        return following

    def _predicted_ids(self, examples: Sequence[Example]) -> np.ndarray:
        ids = self._next_ids(examples)
        return ids[ids != IGNORED]

    def _scores(self, nats: float, ids: np.ndarray) -> Scores:
        characters = max(int(self.characters[ids].sum()), 1)
        return {self.domain: {"nats_per_token": nats / len(ids), "nats_per_character": nats / characters}}


def _values(examples: Sequence[Example]) -> np.ndarray:
    return np.stack([example.values for example in examples], 1)  # [targets, examples]
