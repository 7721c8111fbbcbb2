"""The tokenizer of the domain `text`."""

import re
from pathlib import Path

import numpy as np
import torch

from polytoken.files import read_text, unify_newlines
from polytoken.registry import register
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
def text(x: str | Path, *, vocab: VocabularyLike = None) -> TokenSet:
    """Return the ids of a string, or of the file at a `Path`. Text with no ids gives the one token `start`."""
    vocabulary = load_vocabulary(vocab)
    content = read_text_file(x) if isinstance(x, Path) else x
    ids = vocabulary.encode(content)
    if not len(ids):
        ids = np.array([vocabulary.start], np.int32)
    return TokenSet(
        domain="text",
        ids=torch.from_numpy(ids[:, None]),
        positions=torch.from_numpy(np.arange(len(ids), dtype=np.int32)[:, None]),
        source=lambda: torch.from_numpy(character_spans(content, ids, vocabulary)),
        labels=lambda: vocabulary.labels(ids),
    )


def read_text_file(path: Path) -> str:
    """Return a file's text with "\\n" for every line ending, so that it reads alike wherever it was saved."""
    return unify_newlines(read_text(path, MAX_TEXT_BYTES))
