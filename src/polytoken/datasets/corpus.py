"""Running text as examples for next-token training."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from polytoken.datasets.examples import Example
from polytoken.tokenizers.text import Vocabulary
from polytoken.tokens import TokenSet


def cut_text(text: str, share: float) -> dict[str, str]:
    """Hold out the last `share` of one long text, half to validate and half to test, cutting after lines."""

    def cut(fraction: float) -> int:
        place = math.ceil(len(text) * fraction)
        return text.find("\n", place, place + 1000) + 1 or place

    first = cut(1 - share)
    second = max(first, cut(1 - share / 2))
    return {"train": text[:first], "valid": text[first:second], "test": text[second:]}


def character_counts(vocabulary: Vocabulary) -> np.ndarray:
    """Return how many characters begin in each id."""
    return np.array([sum(byte & 0xC0 != 0x80 for byte in vocabulary.piece(id)) for id in range(vocabulary.size)])


def passages(documents: Sequence[str], vocabulary: Vocabulary, context: int, training: bool) -> Iterator[Example]:
    """Yield runs of ids from each document, between its start and end marks."""
    # Training passages overlap, and each step crops them anew; scored ones share one token, so each id counts once.
    length, stride = (2 * context - 1, context) if training else (context, context - 1)
    for document in documents:
        ids = torch.from_numpy(np.concatenate([[vocabulary.start], vocabulary.encode(document), [vocabulary.end]]))
        for start in range(0, len(ids) - 1, stride):
            part = ids[start : start + length]
            yield Example([TokenSet(domain="text", ids=part, positions=torch.arange(len(part)))])
