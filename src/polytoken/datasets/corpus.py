"""Running text as examples for next-token training."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from polytoken.datasets.examples import Input
from polytoken.datasets.tables import Table
from polytoken.files import describe
from polytoken.tokenizers.text import Vocabulary
from polytoken.tokenizers.text.tokenizer import read_text_file
from polytoken.tokens import TokenSet


class Documents:
    """A column's texts, each read when it is needed."""

    def __init__(self, table: Table, spec: Input) -> None:
        self.cells, self.causes = spec.cells(table), dict(table.errors)
        self.text = lru_cache(maxsize=1)(self._read)
        for row in range(len(self.cells)):
            try:
                self.text(row)
            except (ValueError, OSError) as error:
                self.causes.setdefault(row, describe(error))

    def _read(self, row: int) -> str:
        cell = self.cells[row]
        text = read_text_file(cell) if isinstance(cell, Path) else cell
        if not isinstance(text, str) or not text.strip():
            raise ValueError("holds no text")
        return text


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


def passages(
    documents: Sequence[str], vocabulary: Vocabulary, context: int, training: bool
) -> Iterator[list[TokenSet]]:
    """Yield runs of ids from each document, between its start and end marks."""
    # Training passages overlap, and each step crops them anew; scored ones share one token, so each id counts once.
    length, stride = (2 * context - 1, context) if training else (context, context - 1)
    for document in filter(None, documents):
        ids = np.concatenate([[vocabulary.start], vocabulary.encode(document), [vocabulary.end]], dtype=np.int32)
        for start in range(0, len(ids) - 1, stride):
            part = torch.from_numpy(ids[start : start + length])
            yield [TokenSet(domain="text", ids=part, positions=torch.arange(len(part), dtype=torch.int32))]
