"""Aligning two inputs, so that each finds the other among those of other rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from polytoken.datasets.examples import Example
from polytoken.kernels.transfer import upload
from polytoken.models.model import Model, Output
from polytoken.tokens import TokenSet
from polytoken.training.distribution import current_team
from polytoken.training.inference import infer
from polytoken.training.metrics import Metrics
from polytoken.training.objectives.objective import Objective, Scores

SHARPNESS = 20.0  # turns a cosine into a logit
_RECALLS = (1, 10)
_QUERIES_AT_ONCE = 256


def pair(sets: Sequence[TokenSet]) -> Example:
    """Return two sets as an example. Its values tell copies of each, also after augmentation."""
    digests = (hashlib.blake2b(b"".join(tokens.content_bytes()), digest_size=8).digest() for tokens in sets)
    return Example(sets, np.frombuffer(b"".join(digests), np.int64))


@dataclass(frozen=True)
class Contrastive(Objective):
    """An example is a `pair`. Rows that share either side, as pictures may share a caption, are no rivals."""

    kind = "contrastive"
    names: Sequence[str]  # of the two sides

    def samples(self, example: Example) -> list[Example]:
        return [Example([tokens]) for tokens in example.sets]

    def describe(self) -> dict[str, str]:
        return {" and ".join(self.names): "contrastive"}

    def loss(
        self, model: Model, out: Output, examples: Sequence[Example], whole: Sequence[Example] | None = None
    ) -> Tensor:
        vectors, parts = out.pooled.float().unflatten(0, (-1, 2)), 1
        if whole is not None:  # every process sees every rival, and has the gradients of its own share
            team, own = current_team(), vectors.new_zeros(len(whole), *vectors.shape[1:])
            rows = own[team.rank :: team.size]
            rows += vectors[: len(rows)]
            vectors, parts = team.sum(own.detach().clone()) + (own - own.detach()), min(team.size, len(whole))
        keys = np.stack([example.values for example in whole or examples])
        matches = upload((keys[:, None] == keys).any(2).astype(np.float32), model.device)
        with torch.autocast(model.device.type, enabled=False):
            logits = SHARPNESS * vectors[:, 0] @ vectors[:, 1].T
        surprise = -(logits.log_softmax(1) + logits.T.log_softmax(1)) / 2
        loss = ((surprise * matches).sum(1) / matches.sum(1)).mean()
        return loss - loss.detach() * (1 - 1 / parts)  # the processes' values are added

    def score(self, model: Model, examples: Sequence[Example]) -> Scores:
        pooled = [out.pooled.float().cpu().numpy() for _, out in infer(model, examples, self.samples)]
        return self._scores(np.concatenate(pooled).reshape(len(examples), 2, -1), examples)

    def baseline(self, train: Sequence[Example], examples: Sequence[Example]) -> Scores:
        return self._scores(np.random.default_rng(0).normal(size=(len(examples), 2, 8)), examples)

    def shortfall(self, scores: Scores) -> float:
        return 1 - float(np.mean([metrics["mrr"] for metrics in scores.values()]))

    def _scores(self, vectors: np.ndarray, examples: Sequence[Example]) -> Scores:
        keys = np.stack([example.values for example in examples])
        return {
            f"{self.names[a]} to {self.names[b]}": retrieval(vectors[:, a], vectors[:, b], keys[:, a], keys[:, b])
            for a, b in ((0, 1), (1, 0))
        }


def retrieval(queries: np.ndarray, answers: np.ndarray, query_keys: np.ndarray, answer_keys: np.ndarray) -> Metrics:
    """Rank the distinct `answers` for each distinct query. Any that shares a row with it is right; a tie is lost."""
    (_, asked, query_of), (_, offered, answer_of) = (
        np.unique(keys, return_index=True, return_inverse=True) for keys in (query_keys, answer_keys)
    )
    candidates, parts = answers[offered].T, []
    for start in range(0, len(asked), _QUERIES_AT_ONCE):
        near = queries[asked[start : start + _QUERIES_AT_ONCE]] @ candidates
        rows, right = (query_of >= start) & (query_of < start + len(near)), np.zeros(near.shape, bool)
        right[query_of[rows] - start, answer_of[rows]] = True
        parts.append(1 + ((near >= near.max(1, where=right, initial=-np.inf, keepdims=True)) & ~right).sum(1))
    ranks = np.concatenate(parts)
    return {f"recall_at_{k}": float((ranks <= k).mean()) for k in _RECALLS} | {"mrr": float((1 / ranks).mean())}
