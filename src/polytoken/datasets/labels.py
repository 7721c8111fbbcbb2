"""The classes that a column's cells name: which spellings are one class, and which words mean none."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from polytoken.datasets.numbers import BLANK_WORDS

Label = str | int | float | bool

_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")
_INITIALS = frozenset("ynmft")  # yes and no, male and female, true and false


def word_labels(cells: Sequence[Any], visible: np.ndarray) -> list[Label | None]:
    """Return each cell's class, in its commonest spelling among the `visible` rows (a mask)."""
    if all(cell is None or isinstance(cell, bool | np.bool_) for cell in cells):
        return [None if cell is None else bool(cell) for cell in cells]
    texts = [_text(cell) for cell in cells]
    counts = Counter(text for text, seen in zip(texts, visible, strict=True) if seen)
    words = {text for text in counts if text.casefold() not in BLANK_WORDS}
    folded = {word.casefold() for word in words}
    answers = "yes" in folded or folded <= _INITIALS

    def key(text: str) -> str:
        return text.casefold() if answers or len(text) > 2 else text  # `a` and `A`, or `Co` and `CO`, differ

    spelling: dict[str, str | None] = {}
    for text in [*(text for text, _ in counts.most_common()), *texts]:
        if key(text) not in spelling:
            spelling[key(text)] = None if _means_unknown(text, words) else text
    return [spelling[key(text)] for text in texts]


def _text(cell: Any) -> str:
    text = "" if cell is None else unicodedata.normalize("NFC", str(cell)).strip()
    return whole[1] if (whole := _WHOLE_WITH_POINT.fullmatch(text)) else text


def _means_unknown(text: str, words: set[str]) -> bool:
    """A word for a missing value is a class only where it is of a kind with the column's other `words`."""
    if text.casefold() not in BLANK_WORDS or text.casefold() == "none":  # none, mild, severe
        return False
    if text == "NA":  # North America beside EU, but not beside YES and NO
        return not any(len(word) == 2 and word.isupper() for word in words - {"NO", "OK", "NG"})
    if text and not any(map(str.isalnum, text)):  # - beside +
        return all(any(map(str.isalnum, word)) for word in words)
    return True
