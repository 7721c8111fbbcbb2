"""Cells that hold several labels: lists, or words joined by a separator."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from polytoken.datasets.labels import Label, word_labels
from polytoken.datasets.numbers import BLANK_WORDS, is_number
from polytoken.datasets.tables.table import is_empty

_SEPARATORS = ";|,"
_LONGEST_LITERAL = 2**24


def as_list(cell: Any) -> Any:
    """Return a list, a set, an array or a list written as text (`['a', 'b']`) as a list or array; else None."""
    if isinstance(cell, str):
        text = cell.strip()
        if text[:1] == "[" and text[-1] == "]" and len(text) < _LONGEST_LITERAL:
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                found = ast.literal_eval(re.sub(r"(?<=[\[,\s])(null|nan|NaN)(?=\s*[,\]])", "None", text))
                return found if isinstance(found, list) else None
        return None
    if isinstance(cell, list | tuple | set | frozenset):
        return sorted(cell, key=str) if isinstance(cell, set | frozenset) else list(cell)
    return np.asarray(cell) if getattr(cell, "ndim", 0) > 0 else None


def find_separator(cells: Sequence[Any], asked: bool, usual: str | None = None) -> str | None:
    """Return what joins the labels of a cell, or None if each cell is one label.

    Unless several labels were `asked` for, a separator counts only where the parts combine freely, so that
    `Nuts, salted` beside `Nuts, plain` stays a class.
    """
    if any(as_list(cell) is not None for cell in cells):
        return "; "
    texts = {cell for cell in cells if isinstance(cell, str) and not is_number(cell)}
    # Where another mark was used in training, a comma is part of a label.
    marks = _SEPARATORS if usual is None or "," in usual else _SEPARATORS.replace(",", "")
    for mark in marks:
        sets = {frozenset(part.casefold() for part in _split(text, mark)) for text in texts}
        combined = [labels for labels in sets if len(labels) > 1]
        alone = {label for labels in sets if len(labels) == 1 for label in labels}
        parts = set().union(*combined)
        words = not all(map(is_number, parts))  # `1,5` and `1,234,567` are numbers
        free = any(len(labels & alone) > 1 for labels in combined) or len(parts) < len(combined)
        if combined and (asked or (free and (words or mark != ","))):
            return mark + " " * any(f"{mark} " in text for text in texts)
    for mark in marks * asked:
        if any(isinstance(cell, str) and mark in cell for cell in cells):
            return mark
    return "; " if asked else None


def label_sets(cells: Sequence[Any], separator: str, visible: np.ndarray) -> list[tuple[Label, ...] | None]:
    """Return each cell's labels; None where they are unknown."""
    rows = [_labels_of(cell, separator.strip()) for cell in cells]
    if _are_indicators([row for row, seen in zip(rows, visible, strict=True) if seen and row is not None]):
        return [None if row is None else tuple(np.flatnonzero(row).tolist()) for row in rows]
    for index, row in enumerate(rows):
        if not all(isinstance(x, str | int) or (isinstance(x, float) and x.is_integer()) for x in row or ()):
            raise IndexedError(index, "holds several values; give each a column of its own")
        if row and 2 * len(set(row)) <= len(row) > 2:
            raise IndexedError(index, "repeats its labels, but not once for each word, atom, point or pixel")
    sizes = [len(row or ()) for row in rows]
    flat = list(chain.from_iterable(row or () for row in rows))
    whole = all(not isinstance(x, str) or re.fullmatch(r"0|[1-9][0-9]{0,14}", x) for x in flat)
    spelt = iter(map(int, flat) if whole else word_labels(flat, visible.repeat(sizes)))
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
    return all(isinstance(x, int | float) and x in (0, 1) for row in rows for x in row)
