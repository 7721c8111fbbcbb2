"""Where in a text each token came from, worked out from its pieces: `tokenizers` 1.x gives no offsets."""

import unicodedata
from functools import lru_cache

import numpy as np

from polytoken.tokenizers.text.vocabulary import Vocabulary, join, spell


def character_spans(text: str, ids: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """Return each id's [start, stop) in `text`, [N, 2]. The pieces of one character share its span."""
    spelt = spell(join(vocabulary.pieces(ids)), errors="ignore")
    spans = vocabulary.spans(ids)
    if spelt == text or (len(spelt) == len(text) and spelt.casefold() == text.casefold()):
        return spans
    return _search(text, spelt, spans)


def _search(text: str, spelt: str, spans: np.ndarray) -> np.ndarray:
    """Carry spans over from what the pieces spell to a text that the tokenizer changed before it split it.

    Tokens are looked up in order, without regard to case, accents or spacing. One that is not found, such as
    an unknown word, gets the gap between its neighbours, and white space gets an empty span.
    """
    folded = list(map(_fold, text))
    owners = np.arange(len(text), dtype=np.int32).repeat(list(map(len, folded)))
    haystack = "".join(folded)
    found = np.full_like(spans, -1)
    cursor = previous_stop = 0
    blank = np.zeros(len(spans), bool)
    absent = {""}
    for index, (start, stop) in enumerate(spans.tolist()):
        shared = "".join(map(_fold, spelt[start:previous_stop]))  # a character that the last token began
        needle = "".join(map(_fold, spelt[start:stop]))
        previous_stop = stop
        place = -1 if needle in absent else haystack.find(needle, max(cursor - len(shared), 0))
        if place < 0:
            absent.add(needle)
            blank[index] = not needle
            continue
        cursor = place + len(needle)
        found[index] = owners[place], owners[cursor - 1] + 1
    missing = found[:, 0] < 0
    before = np.maximum.accumulate(found[:, 1].clip(0))
    after = np.minimum.accumulate(np.where(missing, len(text), found[:, 0])[::-1])[::-1]
    found[missing] = np.stack([np.minimum(before, after), after], axis=1)[missing]
    found[blank, 1] = found[blank, 0]
    return found


@lru_cache(maxsize=2**16)
def _fold(character: str) -> str:
    """Return what survives of a character under any usual normalizer."""
    letters = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cc", "Cf") and not c.isspace())
