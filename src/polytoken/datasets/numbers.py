"""A column of cells as numbers, read in one convention for the whole column."""

import math
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

BLANK_WORDS = frozenset(
    {"", "-", "--", "---", "—", ".", "?", "#n/a", "#na", "<na>", "\\n", "n.a.", "n/a", "na", "nan", "none", "null"}
)
# Not NFKC, which would turn 10² into 102.
_PLAIN_SIGNS = str.maketrans("−–‐‑－＋．，\u00a0\u2009\u202f'’", "-----+.,     ", "\u200b\u200e\u200f\ufeff")


def _number_pattern(decimal: str, grouped: str) -> re.Pattern[str]:
    plain = rf"(?:\d++(?:[{decimal}]\d*+)?|[{decimal}]\d++)(?:[eE][+-]?\d++)?"
    return re.compile(rf"[+-]?(?:{plain}|(?!0)(?:{grouped}|\d{{1,3}}(?: \d{{3}})+)(?:[{decimal}]\d*+)?)")


_PATTERNS = {
    ".": _number_pattern(".", r"\d{1,3}(?:,\d{3})+|\d\d?(?:,\d\d)+,\d{3}"),  # 1,234,567 or India's 12,34,567
    ",": _number_pattern(",", r"\d{1,3}(?:\.\d{3})+"),
}
_TO_PYTHON = {".": str.maketrans("", "", ", "), ",": str.maketrans(",", ".", ". ")}
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # [rows] float64, NaN where blank or unreadable
    blank: np.ndarray  # [rows] bool
    errors: dict[int, str]  # row index -> cause


def parse_numbers(
    cells: Sequence[Any],
    settle: Callable[[str], str | None] = lambda mark: "." if mark == "." else None,
    where: Callable[[int], str] = lambda index: f"row {index + 1}",
) -> Numbers:
    """Read a column with the decimal mark that most of its values show.

    Where values like `1,234` leave it open, `settle` gets their mark and returns the decimal one, or None to
    refuse the column. `where` names a row in that refusal.
    """
    counts = Counter(cell for cell in cells if isinstance(cell, str))
    texts = {cell: _plain(cell) for cell in counts}
    marks = {cell: _possible_marks(text) for cell, text in texts.items()}
    votes: Counter[str] = Counter()
    for cell, count in counts.items():
        votes[marks[cell]] += count
    decimal = "," if votes[","] > votes["."] else "."
    for mark in ".,":
        doubtful = [cell for cell, text in texts.items() if marks[cell] == ".," and mark in text]
        proven = any(len(marks[cell]) == 1 and mark in text for cell, text in texts.items())
        # One mistyped 2,5 must not turn a column of 5.123 into thousands.
        if not proven and sum(map(counts.__getitem__, doubtful)) > votes[_OTHER_MARK[mark]]:
            if (settled := settle(mark)) is None:
                index = next(i for i, cell in enumerate(cells) if isinstance(cell, str) and cell == doubtful[0])
                text = texts[doubtful[0]]
                raise ValueError(
                    f"{where(index)}: {doubtful[0]!r} could be {text.replace(mark, '')} or {text.replace(mark, '.')}0; "
                    "write the column's numbers in one of these two forms"
                )
            decimal = settled
    mixed = votes[_OTHER_MARK[decimal]] > 0

    values = np.full(len(cells), np.nan)
    errors = {}
    for index, cell in enumerate(cells):
        try:
            value = _from_text(texts[cell], marks[cell], decimal, mixed) if isinstance(cell, str) else _from_value(cell)
            if math.isinf(value):
                raise ValueError("is not a finite number")
            values[index] = value
        except ValueError as error:
            errors[index] = f"{reprlib.repr(cell)} {error}"
    blank = np.isnan(values)
    blank[list(errors)] = False
    return Numbers(values, blank, errors)


def is_number(text: str) -> bool:
    """Return whether `text` is a number under either decimal mark."""
    return bool(_possible_marks(_plain(text)))


def shown_marks(cells: Iterable[Any]) -> set[str]:
    """Return the decimal marks that a column proves it uses: none unless all of its text is numbers."""
    texts = (_plain(cell) for cell in cells if isinstance(cell, str))
    marks = {_possible_marks(text) for text in texts if text.lower() not in BLANK_WORDS}
    return set() if "" in marks else marks - {".,"}


def _plain(text: str) -> str:
    return (text if text.isascii() and "'" not in text else text.translate(_PLAIN_SIGNS)).strip()


def _possible_marks(text: str) -> str:
    """Return the decimal marks under which `text` is a number: both for `12` and `1,234`, none for a word."""
    return ("." if _PATTERNS["."].fullmatch(text) else "") + ("," if _PATTERNS[","].fullmatch(text) else "")


def _from_text(text: str, marks: str, decimal: str, mixed: bool) -> float:
    if not marks:
        if text.lower() in BLANK_WORDS:
            return math.nan
        if text.lower().lstrip("+-") in ("inf", "infinity", "∞"):
            return math.inf
        # Brackets mean a negative in accounts but an estimate in science, so they are not guessed at.
        hint = "; put the minus of a negative one in front" if _possible_marks(text.strip("()-")) else ""
        raise ValueError(f"is not a number{hint}")
    other = _OTHER_MARK[decimal]
    if decimal not in marks or (mixed and other in marks and other in text):
        raise ValueError(f"does not have the decimal {_MARK_NAMES[decimal]} of the column's other numbers")
    return float(text.translate(_TO_PYTHON[decimal]) if "," in text or " " in text or other in text else text)


def _from_value(cell: Any) -> float:
    # pandas' missing values are known by name, so that pandas need not be imported.
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return math.nan
    dimensions = getattr(cell, "ndim", 0)
    if dimensions or isinstance(cell, np.complexfloating | np.datetime64 | np.timedelta64 | bytes):
        raise ValueError("is not a number")
    try:
        return float(cell)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        raise ValueError("is not a number") from None
