"""Targets that are nearly a weighted sum: a molecule's energy of its atoms, a robot's next move of its last ones.

A model that must learn such a sum spends its precision on it, so the sum is taken out with the mean.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polytoken.datasets.targets import Target
from polytoken.tokens import TokenSet

_MOST_LEFT = 0.2  # of the target's spread, for the sum to count as its main part
_ROWS_A_KIND = 10
_MOST_ROWS = 50_000


def with_references(target: Target, sets: Sequence[TokenSet], values: Sequence[float]) -> Target:
    """Give `target` a weight for each of the `_terms`, if the sum explains most of `values`."""
    if target.classes is not None or target.per_token:
        return target
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[:: -(-len(rows) // _MOST_ROWS)].tolist()
    tallies = [_terms(sets[row]) for row in rows]
    counts = np.zeros((len(rows), max(map(len, tallies))))
    for row, tally in zip(counts, tallies, strict=True):
        row[: len(tally)] = tally
    seen, known = np.flatnonzero(counts.any(0)), np.array(values)[rows]
    if len(rows) < _ROWS_A_KIND * len(seen):
        return target
    # Centred, so that a kind of which every row has equally many gets no value.
    usual, design = counts[:, seen].mean(0), counts[:, seen] - counts[:, seen].mean(0)
    each = np.linalg.lstsq(design, known - known.mean())[0]
    constant, left = known.mean() - usual @ each, float((known - design @ each).std())
    if left > _MOST_LEFT * target.spread:
        return target
    references = np.zeros(counts.shape[1])
    references[seen] = each
    # Single precision hides the solver's last digits, which depend on its threads.
    mean, spread = np.array([constant, max(left, 1e-3 * target.spread)], np.float32).tolist()
    return replace(target, mean=mean, spread=spread, references=references.astype(np.float32).tolist())


def centres(target: Target, sets: Sequence[TokenSet]) -> np.ndarray | float:
    """Return what a head's answer is added to, for samples that begin with `sets`."""
    if not target.references:
        return target.mean
    weights = np.array(target.references)  # none for a kind that never trained
    return target.mean + np.array([terms[: len(weights)] @ weights[: len(terms)] for terms in map(_terms, sets)])


def token_shares(target: Target, tokens: TokenSet) -> np.ndarray:
    """Return what each token adds to `centres`; nothing where the terms are the domain's own and belong to no token."""
    if not target.references or "terms" in tokens.info:
        return np.zeros(0)
    return np.append(target.references, 0).take(np.asarray(tokens.ids)[:, 0], mode="clip")


def _terms(tokens: TokenSet) -> np.ndarray:
    """Return the numbers that the domain offers, or else the count of each kind of token, by its first id."""
    if "terms" in tokens.info:
        return np.array(tokens.info["terms"])
    return np.zeros(0) if tokens.ids is None else np.bincount(tokens.ids.numpy()[:, 0])
