"""The tokenizer of the domain `text`."""

import re
from pathlib import Path

import numpy as np
import torch

from polytoken.files import read_text, unify_newlines
from polytoken.registry import register
from polytoken.tokenizers.options import choice, whole_number
from polytoken.tokenizers.text.loading import VocabularyLike, load_vocabulary
from polytoken.tokenizers.text.spans import character_spans
from polytoken.tokenizers.text.vocabulary import MAX_TEXT_BYTES
from polytoken.tokens import TokenSet


def _words(x: str | Path, tokens: TokenSet) -> np.ndarray:
    """Return the first token of each word, as white space divides them."""
    starts = [word.start() for word in re.finditer(r"\S+", read_text_file(x) if isinstance(x, Path) else x)]
    stops = np.maximum.accumulate(np.asarray(tokens.source)[:, 1])
    return stops.searchsorted(starts, "right").clip(max=len(tokens) - 1)


@register(
    "text",
    suffixes=(".txt", ".text", ".md", ".markdown", ".rst"),
    id_sizes=lambda options: (load_vocabulary(options["vocab"]).size,),
    axes=1,
    elements=_words,
)
def text(x: str | Path, *, vocab: VocabularyLike = None, marks: str = "none", limit: int | None = None) -> TokenSet:
    """Return the ids of a string, or of the file at a `Path`. Text with no ids gives the one token `start`.

    Args:
        marks: Put the control id "start" before the text, or "both" that and `end` after it.
        limit: Refuse a text of more tokens.
    """
    vocabulary = load_vocabulary(vocab)
    content = read_text_file(x) if isinstance(x, Path) else x
    ids = inner = vocabulary.encode(content)
    if marks != "none" or not len(ids):
        end = [vocabulary.end] * (choice("marks", marks, ("none", "start", "both")) == "both")
        ids = np.concatenate([[vocabulary.start], inner, np.array(end, np.int32)], dtype=np.int32)
    if limit is not None and len(ids) > whole_number("limit", limit):
        raise ValueError(f"the text has {len(ids):,} tokens, and the model reads at most {limit:,}; pass it in parts")

    def spans() -> np.ndarray:
        own = character_spans(content, inner, vocabulary) if len(inner) else np.empty((0, 2), np.int32)
        marked = np.array([(0, 0), (len(content),) * 2][: len(ids) - len(inner)], np.int32).reshape(-1, 2)
        return np.concatenate([marked[:1], own, marked[1:]])

    return TokenSet(
        domain="text",
        ids=torch.from_numpy(ids[:, None]),
        positions=torch.from_numpy(np.arange(len(ids), dtype=np.int32)[:, None]),
        source=lambda: torch.from_numpy(spans()),
        labels=lambda: vocabulary.labels(ids),
    )


def read_text_file(path: Path) -> str:
    """Return a file's text with "\\n" for every line ending, so that it reads alike wherever it was saved."""
    return unify_newlines(read_text(path, MAX_TEXT_BYTES))
