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


def passages(documents: Sequence[str], vocabulary: Vocabulary, length: int, stride: int) -> Iterator[Example]:
    """Yield runs of up to `length` ids, one every `stride`, from each document between its start and end marks."""
    for document in documents:
        ids = torch.from_numpy(np.concatenate([[vocabulary.start], vocabulary.encode(document), [vocabulary.end]]))
        for start in range(0, len(ids) - 1, stride):
            part = ids[start : start + length]
            yield Example([TokenSet(domain="text", ids=part, positions=torch.arange(len(part)))])
