"""Pretraining without labels: hide some tokens' content, and predict it from the rest and from their places."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.datasets.examples import Example
from polytoken.kernels.cross_entropy import linear_cross_entropy
from polytoken.kernels.transfer import upload
from polytoken.models.model import Model, Output
from polytoken.registry import Layout
from polytoken.tokens import TokenSet
from polytoken.training.inference import infer
from polytoken.training.objectives.objective import Objective, Scores

# A patch or a group of points is much like its neighbours, so hiding few would teach only to interpolate.
_HIDDEN_IDS, _HIDDEN_FEATURES = 0.15, 0.5
_EXAMPLES_FOR_BASELINE = 2000


class _Hidden(NamedTuple):
    """The hidden content of one kind in a batch."""

    rows: np.ndarray  # [n] tokens of the batch
    content: np.ndarray  # [n, fields] ids, or [n, values] features


@dataclass(frozen=True)
class Masked(Objective):
    kind = "masked"
    layouts: Mapping[str, Layout]  # of the domains to hide
    alone: bool = True  # as the only objective, it hides at least one token of each sample

    @property
    def outputs(self) -> dict[str, int]:
        sizes = {}
        for domain, layout in self.layouts.items():
            if layout.id_sizes and not _tied(layout):
                sizes[f"{domain} ids"] = sum(_id_sizes(layout))
            if layout.feature_shape:
                sizes[f"{domain} features"] = _described(np.zeros((1, *layout.feature_shape)), layout).shape[1]
        return sizes

    def describe(self) -> dict[str, str]:
        return dict.fromkeys(self.layouts, "masked tokens")

    def pose(self, example: Example, rng: np.random.Generator) -> Example:
        odds = np.concatenate([self._odds(tokens, rng) for tokens in example.sets])
        return replace(example, hidden=odds <= (max(1, odds.min()) if self.alone else 1))

    def loss(
        self, model: Model, out: Output, examples: Sequence[Example], whole: Sequence[Example] | None = None
    ) -> Tensor:
        count = sum(np.count_nonzero(np.asarray(example.hidden)) for example in whole or examples)
        losses = self._summed_losses(model, out, self._hidden(examples)).values()
        return sum(losses, out.tokens.new_zeros(())) / max(int(count), 1)

    def score(self, model: Model, examples: Sequence[Example]) -> Scores:
        totals: dict[tuple[str, str], float] = defaultdict(float)
        counts: Counter[tuple[str, str]] = Counter()
        for batch, out in infer(model, self._questions(examples)):
            hidden = self._hidden(batch)
            with torch.no_grad():
                for key, loss in self._summed_losses(model, out, hidden).items():
                    totals[key] += float(loss)
                    counts[key] += len(hidden[key].rows)
        return _scores({key: total / counts[key] for key, total in totals.items()})

    def baseline(self, train: Sequence[Example], examples: Sequence[Example]) -> Scores:
        seen, asked = (self._hidden(list(self._questions(some, _EXAMPLES_FOR_BASELINE))) for some in (train, examples))
        means = {}
        for (domain, kind), (_, content) in asked.items():
            known = seen[domain, kind].content if (domain, kind) in seen else np.zeros_like(content[:1])
            if kind == "features":
                means[domain, kind] = float(np.square(content - known.mean(0)).mean())
            else:
                sizes = _id_sizes(self.layouts[domain])
                counts = [np.bincount(known[:, field], minlength=size) + 0.1 for field, size in enumerate(sizes)]
                nats = [-np.log(n / n.sum())[content[:, field]].mean() for field, n in enumerate(counts)]
                means[domain, kind] = float(sum(nats))
        return _scores(means)

    def shortfall(self, scores: Scores) -> float:
        return sum(value for metrics in scores.values() for value in metrics.values())

    def _odds(self, tokens: TokenSet, rng: np.random.Generator) -> np.ndarray:
        """Return a draw for each token, at most 1 for one to hide."""
        if tokens.domain not in self.layouts:
            return np.full(len(tokens), np.inf)
        return rng.random(len(tokens)) / (_HIDDEN_FEATURES if tokens.ids is None else _HIDDEN_IDS)

    def _questions(self, examples: Sequence[Example], most: int | None = None) -> Iterator[Example]:
        """Hide the same tokens whenever these examples are scored."""
        chosen = range(0, len(examples), -(-len(examples) // most) if most else 1)
        return (self.pose(examples[index], np.random.default_rng(index)) for index in chosen)

    def _hidden(self, examples: Sequence[Example]) -> dict[tuple[str, str], _Hidden]:
        """Return what is hidden, by domain and by "ids" or "features"."""
        parts, start = defaultdict(list), 0
        flags = np.concatenate([np.asarray(example.hidden) for example in examples])
        for tokens in (tokens for example in examples for tokens in example.sets):
            rows = np.flatnonzero(flags[start : start + len(tokens)])
            if len(rows) and tokens.ids is not None:
                ids = tokens.ids.numpy()[rows, : len(_id_sizes(self.layouts[tokens.domain]))].astype(np.int64)
                parts[tokens.domain, "ids"].append((rows + start, ids))
            if len(rows) and tokens.features is not None:
                parts[tokens.domain, "features"].append(
                    (rows + start, _described(tokens.features.numpy()[rows], self.layouts[tokens.domain]))
                )
            start += len(tokens)
        return {key: _Hidden(*map(np.concatenate, zip(*found, strict=True))) for key, found in parts.items()}

    def _summed_losses(
        self, model: Model, out: Output, hidden: Mapping[tuple[str, str], _Hidden]
    ) -> dict[tuple[str, str], Tensor]:
        losses = {}
        for (domain, kind), (rows, content) in hidden.items():
            x, wanted = out.tokens.index_select(0, upload(rows, model.device)), upload(content, model.device)
            layout = self.layouts[domain]
            if kind == "features":
                loss = (model.head(f"{domain} features")(x) - wanted).square().mean(1).sum()
            elif _tied(layout):
                loss = linear_cross_entropy(x, model.next_token_table(domain), wanted[:, 0])
            else:
                logits, ends = model.head(f"{domain} ids")(x), list(accumulate(_id_sizes(layout)))
                fields = zip(logits.tensor_split(ends[:-1], 1), wanted.T, strict=True)
                loss = torch.stack([nn.functional.cross_entropy(*field, reduction="sum") for field in fields]).sum()
            losses[domain, kind] = loss
        return losses


def _tied(layout: Layout) -> bool:
    """Return whether the encoder's own table predicts the ids, as it does the next token."""
    return layout.sequential and layout.encoder == "default"


def _id_sizes(layout: Layout) -> tuple[int, ...]:
    """Return the sizes of the fields to predict: of a word's pieces, only the first."""
    return layout.id_sizes[: len(layout.id_sizes) - layout.pieces + 1]


def _described(features: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the float32 [n, values] to predict of some tokens' features."""
    values = features / 64 - 2 if features.dtype == np.uint8 else features
    if layout.encoder == "groups":  # a group's points have no order, so their shape is predicted and not each one
        centred = values - values.mean(1, keepdims=True)
        covariance = centred.mT @ centred / values.shape[1]
        size = np.trace(covariance, axis1=1, axis2=2)[:, None, None] + 1e-6
        values = np.concatenate([values.mean(1, keepdims=True), covariance / size], 1)
    return values.reshape(len(values), -1).astype(np.float32)


def _scores(means: Mapping[tuple[str, str], float]) -> Scores:
    scores: Scores = defaultdict(dict)
    for (domain, kind), mean in means.items():
        scores[domain]["nats_per_token" if kind == "ids" else "feature_mse"] = mean
    return dict(scores)
