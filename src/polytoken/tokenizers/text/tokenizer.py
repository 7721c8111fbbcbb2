"""The tokenizer of the domain `text`."""

import re
from pathlib import Path

import numpy as np
import torch

from polytoken.files import read_text, unify_newlines
from polytoken.registry import register
from polytoken.tokenizers.options import choice, flag, whole_number
from polytoken.tokenizers.text.loading import VocabularyLike, load_vocabulary
from polytoken.tokenizers.text.spans import character_spans
from polytoken.tokenizers.text.vocabulary import MAX_TEXT_BYTES
from polytoken.tokens import TokenSet

_MARKS = ("none", "start", "both")  # by how many ids each adds


def _words(x: str | Path, tokens: TokenSet) -> np.ndarray:
    """Return the first token of each word, as white space divides them."""
    starts = [word.start() for word in re.finditer(r"\S+", read_text_file(x) if isinstance(x, Path) else x)]
    stops = np.maximum.accumulate(np.asarray(tokens.source)[:, 1])
    owners = stops.searchsorted(starts, "right")
    return np.where(owners < len(tokens), owners, -1)


@register(
    "text",
    suffixes=(".txt", ".text", ".md", ".markdown", ".rst"),
    id_sizes=lambda options: (load_vocabulary(options["vocab"]).size,),
    axes=1,
    elements=_words,
)
def text(
    x: str | Path,
    *,
    vocab: VocabularyLike = None,
    marks: str = "none",
    limit: int | None = None,
    truncate: bool = False,
) -> TokenSet:
    """Return the ids of a string, or of the file at a `Path`. Text with no ids gives the one token `start`.

    Args:
        marks: Put the control id "start" before the text, or "both" that and `end` after it.
        limit: Refuse a text of more tokens.
        truncate: Keep such a text's beginning instead.
    """
    vocabulary = load_vocabulary(vocab)
    content = read_text_file(x) if isinstance(x, Path) else x
    ids = whole = vocabulary.encode(content)
    added, truncate = _MARKS.index(choice("marks", marks, _MARKS)), flag("truncate", truncate)
    if limit is not None and len(whole) + added > whole_number("limit", limit, 1 + added):
        if not truncate:
            advice = "set truncate to true to read only its beginning"
            raise ValueError(
                f"the text has {len(whole) + added:,} tokens, and the model reads at most {limit:,}; {advice}"
            )
        ids = whole[: limit - added]
    kept, added = len(ids), added or int(not len(ids))
    if added:
        ids = np.concatenate([[vocabulary.start], ids, [vocabulary.end]], dtype=np.int32)[: kept + added]

    def spans() -> np.ndarray:
        own = character_spans(content, whole, vocabulary)[:kept] if kept else np.empty((0, 2), np.int32)
        marked = np.array([(0, 0), (own.max(initial=0),) * 2][:added], np.int32).reshape(-1, 2)
        return np.concatenate([marked[:1], own, marked[1:]])

    return TokenSet(
        domain="text",
        ids=torch.from_numpy(ids[:, None]),
        positions=torch.from_numpy(np.arange(len(ids), dtype=np.int32)[:, None]),
        source=lambda: torch.from_numpy(spans()),
        labels=lambda: vocabulary.labels(ids),
        original=content,
    )


def read_text_file(path: Path) -> str:
    """Return a file's text with "\\n" for every line ending, so that it reads alike wherever it was saved."""
    return unify_newlines(read_text(path, MAX_TEXT_BYTES))
