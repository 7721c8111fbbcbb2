"""Cutting a stream of examples into batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import TypeVar

import numpy as np

_Item = TypeVar("_Item")


def batches(
    items: Iterable[_Item], size: Callable[[_Item], int], most_items: int, most_tokens: int
) -> Iterator[list[_Item]]:
    """Fill each batch up to both limits. An item past the token limit is a batch of its own."""
    batch: list[_Item] = []
    tokens = 0
    for item in items:
        if batch and (len(batch) == most_items or tokens + size(item) > most_tokens):
            yield batch
            batch, tokens = [], 0
        batch.append(item)
        tokens += size(item)
    if batch:
        yield batch


def shuffled_epochs(items: Sequence[_Item], seed: int) -> Iterator[_Item]:
    """Yield every item once an epoch, without end, in an order that depends only on the seed and the epoch."""
    for epoch in count():
        for index in np.random.default_rng([seed, epoch]).permutation(len(items)).tolist():
            yield items[index]
