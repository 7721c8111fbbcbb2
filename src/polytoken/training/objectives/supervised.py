"""Learning classes, sets of labels or values, for whole samples or for their tokens."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.datasets.examples import Example
from polytoken.datasets.lazy import Lazy
from polytoken.datasets.references import centres
from polytoken.datasets.targets import Target
from polytoken.kernels.transfer import upload
from polytoken.models.model import Model, Output
from polytoken.tokens import TokenSet
from polytoken.training import metrics
from polytoken.training.inference import infer
from polytoken.training.objectives.masked import Masked
from polytoken.training.objectives.objective import Objective, Scores

_RAREST = 1e-6  # keeps the logarithm of a share finite


class Truth(NamedTuple):
    """What is known of one target in a batch. Blanks are left out."""

    rows: np.ndarray  # [n] samples of the batch, or its tokens
    values: np.ndarray  # [n] values or class numbers; for sets, booleans [n, labels + 1] ending in any unseen label
    weights: np.ndarray  # [n] the samples or elements that each stands for


class Answers(NamedTuple):
    """What a run predicts of one target, beside each known value."""

    truth: np.ndarray  # [n] as `Truth.values`
    predicted: np.ndarray  # [n] values, or [n, classes] probabilities
    weights: np.ndarray  # [n]
    owners: np.ndarray  # [n] the index of each one's example


@dataclass(frozen=True)
class Supervised(Objective):
    kind = "supervised"
    targets: Sequence[Target]
    label_smoothing: float = 0.0
    scope: str = ""
    masked: Masked | None = None  # a second objective, from which few labelled rows teach more
    masked_weight: float = 0.0

    @property
    def outputs(self) -> dict[str, int]:
        own = {self.scope + target.name: target.outputs for target in self.targets}
        return own | (self.masked.outputs if self.masked else {})

    def scoped(self, scope: str) -> "Supervised":
        return replace(self, scope=scope)

    def pose(self, example: Example, rng: np.random.Generator) -> Example:
        return self.masked.pose(example, rng) if self.masked else example

    def describe(self) -> dict[str, str]:
        return {target.name: target.describe() for target in self.targets}

    def start(self, model: Model) -> None:
        """Begin at the training frequencies, which a rare class would take many steps to reach."""
        for target in self.targets:
            if target.classes is not None and not target.balanced:
                model.head(self.scope + target.name).bias.data.copy_(torch.from_numpy(_prior(target)))

    def loss(
        self, model: Model, out: Output, examples: Sequence[Example], whole: Sequence[Example] | None = None
    ) -> Tensor:
        losses = []
        for index, target in enumerate(self.targets):
            truth = self._truth(index, examples)
            count = (truth if whole is None else self._truth(index, whole)).weights.sum()
            answers = self._answers(model, out, target).index_select(0, upload(truth.rows, model.device))
            values = truth.values
            if target.classes is None:
                values = (values - centres(target, _first_sets(examples, truth.rows))) / target.spread
            each = self._losses(target, answers, values)
            losses.append((each * upload((truth.weights / max(count, 1)).astype(np.float32), model.device)).sum())
        loss = torch.stack(losses).mean()
        return loss + self.masked_weight * self.masked.loss(model, out, examples, whole) if self.masked else loss

    def predict(
        self, models: Sequence[Model], examples: Iterable[Example]
    ) -> Iterator[tuple[list[Example], list[np.ndarray]]]:
        """Yield each batch with, for each target, values [models, rows] or probabilities [models, rows, classes]."""
        for batch, out in infer(models[0], examples):
            outs = [(models[0], out), *((model, next(infer(model, batch))[1]) for model in models[1:])]
            yield batch, [np.stack([self._decode(*pair, target, batch) for pair in outs]) for target in self.targets]

    def score(self, model: Model, examples: Sequence[Example]) -> Scores:
        return self.final_score([model], examples)

    def final_score(self, models: Sequence[Model], examples: Sequence[Example]) -> Scores:
        return self.score_answers(self.answer(models, examples))

    def answer(self, models: Sequence[Model], examples: Sequence[Example]) -> list[Answers]:
        """Return the answers for each target."""
        found: list[list[tuple[np.ndarray, ...]]] = [[] for _ in self.targets]
        done = 0
        for batch, predictions in self.predict(models, examples):
            for index, predicted in enumerate(predictions):
                rows, values, weights = self._truth(index, batch)
                owners = (
                    np.cumsum(list(map(len, batch))).searchsorted(rows, "right")
                    if self.targets[index].per_token
                    else rows
                )
                found[index].append((values, predicted.mean(0)[rows], weights, done + owners))
            done += len(batch)
        return [Answers(*map(np.concatenate, zip(*parts, strict=True))) for parts in found]

    def score_answers(self, answers: Sequence[Answers]) -> Scores:
        known = zip(self.targets, answers, strict=True)
        return {t.name: metrics.score(t, own.truth, own.predicted, own.weights) for t, own in known if len(own.truth)}

    def baseline(self, train: Sequence[Example], examples: Sequence[Example]) -> Scores:
        scores = {}
        for index, target in enumerate(self.targets):
            rows, values, weights = self._truth(index, examples)
            if len(rows):
                if target.classes is None:
                    guess = np.broadcast_to(centres(target, _first_sets(examples, rows)), len(rows))
                else:
                    guess = np.broadcast_to(target.shares, (len(rows), target.outputs))
                scores[target.name] = metrics.score(target, values, guess, weights)
        return scores

    def shortfall(self, scores: Scores) -> float:
        return sum(metrics.shortfall(target, scores[target.name]) for target in self.targets if target.name in scores)

    def _truth(self, index: int, examples: Sequence[Example]) -> Truth:
        target = self.targets[index]
        if target.per_token:
            start, parts = 0, [np.empty((0, 3))]
            for example in examples:
                parts.append(example.values[index] + (start, 0, 0))
                start += len(example)
            rows, values, weights = np.concatenate(parts).T
            return Truth(rows.astype(np.int64), values, weights)
        cells = [example.values[index] for example in examples]
        if target.multilabel:
            rows = np.flatnonzero([np.ndim(cell) for cell in cells])
            values = np.zeros((len(rows), target.outputs + 1), bool)
            for held, row in zip(values, rows.tolist(), strict=True):
                held[cells[row]] = True
            return Truth(rows, values, np.ones(len(rows)))
        values = np.array(cells, np.float64)
        rows = np.flatnonzero(~np.isnan(values))
        return Truth(rows, values[rows], np.ones(len(rows)))

    def _answers(self, model: Model, out: Output, target: Target) -> Tensor:
        name = self.scope + target.name
        return model.head(name)(out.tokens) if target.per_token else out.answers[name]

    def _losses(self, target: Target, answers: Tensor, truth: np.ndarray) -> Tensor:
        """Return the loss of each of `answers` [n, outputs]."""

        def beside(array: np.ndarray, dtype: type = np.float32) -> Tensor:
            return upload(array.astype(dtype), answers.device)

        if target.classes is None:
            return (answers[:, 0] - beside(truth)).square()
        if target.balanced:  # the frequencies explain what they can, so the head learns to answer without them
            answers = answers + beside(_prior(target))
        if target.multilabel:
            each = nn.functional.binary_cross_entropy_with_logits(answers, beside(truth[:, :-1]), reduction="none")
            return each.sum(1) / max(sum(target.shares), 1)
        surprise = -answers.log_softmax(1)
        right = surprise.gather(1, beside(truth, np.int64)[:, None])[:, 0]
        # Towards the frequencies: smoothing towards equal shares would lift a class of 1% to 6%.
        return right.lerp((surprise * beside(np.array(target.shares))).sum(1), self.label_smoothing)

    @torch.no_grad()
    def _decode(self, model: Model, out: Output, target: Target, batch: Sequence[Example]) -> np.ndarray:
        answers = self._answers(model, out, target).cpu().double()
        if target.classes is None:
            return answers[:, 0].numpy() * target.spread + centres(target, _first_sets(batch, range(len(batch))))
        return (answers.sigmoid() if target.multilabel else answers.softmax(1)).numpy()


def _first_sets(examples: Sequence[Example], rows: Any) -> Sequence[TokenSet]:
    return Lazy(lambda row: examples[row].sets[0], rows)


def _prior(target: Target) -> np.ndarray:
    """Return the logits of the training frequencies."""
    shares = np.clip(target.shares, _RAREST, 1 - _RAREST)
    return np.log(shares / (1 - shares) if target.multilabel else shares * len(shares))
