"""A column of cells as numbers, read in one convention for the whole column."""

import math
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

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
_CELLS_REMEMBERED = 2**14


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # [rows] float64, NaN where blank or unreadable
    blank: np.ndarray  # [rows] bool
    errors: dict[int, str]  # row index -> cause


class Convention(NamedTuple):
    decimal: str
    mixed: bool  # whether some values have the other mark


def find_convention(
    cells: Sequence[Any],
    settle: Callable[[str], str | None] = lambda mark: "." if mark == "." else None,
    where: Callable[[int], str] = lambda index: f"row {index + 1}",
) -> Convention:
    """Return the decimal mark that most of a column's values show.

    Where values like `1,234` leave it open, `settle` gets their mark and returns the decimal one, or None to
    refuse the column. `where` names a row in that refusal.
    """
    form = lru_cache(_CELLS_REMEMBERED)(_form)
    forms = Counter(form(cell) for cell in cells if isinstance(cell, str))
    votes = {mark: sum(count for (marks, _), count in forms.items() if marks == mark) for mark in ".,"}
    decimal = "," if votes[","] > votes["."] else "."
    for mark in ".,":
        doubtful = [(marks, used) for marks, used in forms if marks == ".," and mark in used]
        proven = any(len(marks) == 1 and mark in used for marks, used in forms)
        # One mistyped 2,5 must not turn a column of 5.123 into thousands.
        if not proven and sum(map(forms.__getitem__, doubtful)) > votes[_OTHER_MARK[mark]]:
            if (settled := settle(mark)) is None:
                index = next(i for i, cell in enumerate(cells) if isinstance(cell, str) and form(cell) in doubtful)
                cell, text = cells[index], _plain(cells[index])
                raise ValueError(
                    f"{where(index)}: {cell!r} could be {text.replace(mark, '')} or {text.replace(mark, '.')}0; "
                    "write the column's numbers in one of these two forms"
                )
            decimal = settled
    return Convention(decimal, votes[_OTHER_MARK[decimal]] > 0)


def parse_numbers(cells: Sequence[Any], convention: Convention | None = None) -> Numbers:
    """Read a column, or a part of one whose `convention` is known."""
    decimal, mixed = convention or find_convention(cells)
    from_text = lru_cache(_CELLS_REMEMBERED)(lambda cell: _from_text(_plain(cell), decimal, mixed))
    values = np.full(len(cells), np.nan)
    errors = {}
    for index, cell in enumerate(cells):
        try:
            value = from_text(cell) if isinstance(cell, str) else _from_value(cell)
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


def _form(cell: str) -> tuple[str, str]:
    """Return the decimal marks under which `cell` is a number, and the marks that are in it."""
    text = _plain(cell)
    return _possible_marks(text), "." * ("." in text) + "," * ("," in text)


def _from_text(text: str, decimal: str, mixed: bool) -> float:
    if decimal == "." and "," not in text and not mixed and _PATTERNS["."].fullmatch(text):  # the usual case
        return float(text.replace(" ", ""))
    marks = _possible_marks(text)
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
