"""Cells that hold several labels: lists, or words joined by a separator."""

import re
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from polytoken.datasets.labels import Label, word_labels
from polytoken.datasets.lists import as_list
from polytoken.datasets.numbers import BLANK_WORDS
from polytoken.datasets.tables.table import is_empty

_IN_A_NUMBER = re.compile(r"(?<=\d),(?=\d)")
_WHOLE = re.compile(r"0|[1-9][0-9]{0,14}")
_NAMED_FOR_SETS = re.compile(r"(.*[ _])?(labels|tags|classes|categories)", re.IGNORECASE)


def find_separator(name: str, cells: Sequence[Any]) -> str | None:
    """Return what joins the labels of a cell, or None if each cell is one class or number.

    A separator counts only where the parts combine freely, so that `Nuts, salted` beside `Nuts, plain` stays a class.
    """
    filled = [cell for cell in cells if not is_empty(cell)]
    lists = [listed for cell in filled if (listed := as_list(cell)) is not None]
    if 2 * len(lists) > len(filled) and (any(len(x) != 1 for x in lists) or not isinstance(filled[0], str)):
        return "; "
    texts = {str(cell) for cell in filled}
    for mark in ";|,":
        unclear = {text for text in texts if mark == "," and _IN_A_NUMBER.search(text)}  # `17,5%` or `$15,500`
        if _combine_freely(texts - unclear, mark):
            return _spelt(mark, texts)
    if _NAMED_FOR_SETS.fullmatch(name) and _combine_freely(texts, ","):
        row = next(row for row, cell in enumerate(cells) if _IN_A_NUMBER.search(str(cell)))
        raise IndexedError(row, f"is {cells[row]!r}: a number or several labels? Set task to regression or multilabel")
    return None


def choose_separator(cells: Sequence[Any], trained: str | None) -> str | None:
    """Return what joins the labels of a column that is said to hold sets; None for one label's column of 0 and 1."""
    texts = {str(cell).strip() for cell in cells if not is_empty(cell) and as_list(cell) is None}
    if trained is None and texts and texts <= {"0", "1", "0.0", "1.0", "True", "False"}:
        return None
    # Where another mark was used in training, a comma or a space is part of a label.
    marks = [mark for mark in ";|, " if mark in ";|" or trained is None or trained[0] == mark]
    return next((_spelt(mark, texts) for mark in marks if any(mark in text for text in texts)), trained or "; ")


def _combine_freely(texts: set[str], mark: str) -> bool:
    if not any(mark in text for text in texts):
        return False
    sets = {frozenset(part.casefold() for part in _split(text, mark)) for text in texts}
    combined = [labels for labels in sets if len(labels) > 1]
    if mark == "," and len(set(map(len, sets))) == 1:  # `Married, male` and `Single, female`
        return False
    alone = {label for labels in sets if len(labels) == 1 for label in labels}
    return any(len(labels & alone) > 1 for labels in combined) or len(set().union(*combined)) < len(combined)


def _spelt(mark: str, texts: set[str]) -> str:
    return mark + " " * (mark != " " and any(f"{mark} " in text for text in texts))


def label_sets(cells: Sequence[Any], separator: str, visible: np.ndarray) -> list[tuple[Label, ...] | None]:
    """Return each cell's labels; None where they are unknown."""
    rows = [_labels_of(cell, separator[0]) for cell in cells]
    if _are_indicators([row for row, seen in zip(rows, visible, strict=True) if seen and row is not None]):
        return [None if row is None else tuple(i for i, x in enumerate(row) if x not in (0, "0")) for row in rows]
    for index, row in enumerate(rows):
        if not all(isinstance(x, str | int) or (isinstance(x, float) and x.is_integer()) for x in row or ()):
            raise IndexedError(index, "holds several values; give each a column of its own")
        if row and 2 * len(set(row)) <= len(row) > 2:
            raise IndexedError(index, "repeats its labels, but not once for each word, atom, point or pixel")
    sizes = [len(row or ()) for row in rows]
    flat = list(chain.from_iterable(row or () for row in rows))
    shown, numbers = (
        visible.repeat(sizes),
        [x if isinstance(x, str) and not _WHOLE.fullmatch(x) else int(x) for x in flat],
    )
    whole = all(isinstance(x, int) for x, seen in zip(numbers, shown, strict=True) if seen)
    spelt = iter(numbers if whole else word_labels(flat, shown))
    sets = [tuple(dict.fromkeys(x for x in islice(spelt, size) if x is not None)) for size in sizes]
    return [None if row is None else labels for row, labels in zip(rows, sets, strict=True)]


class IndexedError(ValueError):
    """A cell's fault, as (its index, the cause), for the caller to name the row."""


def _labels_of(cell: Any, mark: str) -> list[Any] | None:
    if (listed := as_list(cell)) is not None:
        return listed.tolist() if isinstance(listed, np.ndarray) else listed
    if isinstance(cell, str) and cell.strip().casefold() == "none":
        return []
    if is_empty(cell) or str(cell).strip().casefold() in BLANK_WORDS:
        return None
    return _split(cell, mark) if isinstance(cell, str) else [cell]


def _split(text: str, mark: str) -> list[str]:
    return [part for part in map(str.strip, text.split(mark)) if part]


def _are_indicators(rows: list[list[Any]]) -> bool:
    """Return whether the rows are equally long vectors of 0 and 1, a place for each label."""
    lengths = {len(row) for row in rows}
    if len(lengths) != 1 or lengths.pop() < 2:
        return False
    return all(isinstance(x, int | float | str) and x in (0, 1, "0", "1") for row in rows for x in row)
