"""Lists in a table's cells, also as Python, NumPy, JSON and PostgreSQL write them into a text file."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BLANKS = r"null|NULL|None|nan|NaN"
_QUOTED_ITEM = re.compile(rf"{_QUOTED}|{_BLANKS}")
_QUOTED_LIST = re.compile(rf"(?:[\s,]*+(?:{_QUOTED}|{_BLANKS}))++[\s,]*+")
_LONGEST_NESTED = 2**24


def as_list(cell: Any) -> Any:
    """Return a list, a set, an array or a list written as text as a list or array; else None."""
    if isinstance(cell, str):
        return _parse(cell.strip())
    if isinstance(cell, list | tuple | set | frozenset):
        return sorted(cell, key=str) if isinstance(cell, set | frozenset) else list(cell)
    return np.asarray(cell) if getattr(cell, "ndim", 0) > 0 else None


def as_words(cell: Any) -> list[str] | None:
    """Return a list of strings; in text, only one whose every item is quoted."""
    if isinstance(cell, str) and not (cell.startswith(("['", '["')) and _QUOTED_LIST.fullmatch(cell.rstrip()[1:-1])):
        return None
    words = as_list(cell)
    return list(words) if words is not None and all(isinstance(word, str) for word in words) else None


def _parse(text: str) -> list[Any] | None:
    brackets, inside = text[:1] + text[-1:], text[1:-1]
    if brackets not in ("[]", "{}", "()"):
        return None
    with suppress(ValueError, SyntaxError, MemoryError, RecursionError), warnings.catch_warnings(action="ignore"):
        if _QUOTED_LIST.fullmatch(inside):  # one at a time: NumPy writes no commas, and Python would join them
            return [_unquoted(item) for item in _QUOTED_ITEM.findall(inside)]
        if inside.lstrip()[:1] == "[" and len(text) < _LONGEST_NESTED:
            return list(ast.literal_eval(re.sub(_BLANKS, "None", text)))
        if brackets != "()" and not re.search(r"[][{}:]", inside):
            items = inside.split(",") if "," in inside else inside.split()
            return [_plain(item.strip().strip("'\"")) for item in items if item.strip()]
    return None


def _unquoted(item: str) -> str | None:
    if item[0] not in "'\"":
        return None
    # JSON spells a character past U+FFFF as two halves.
    return ast.literal_eval(item.replace("\n", "\\n")).encode("utf-16", "surrogatepass").decode("utf-16")


def _plain(item: str) -> Any:
    if re.fullmatch(_BLANKS, item):
        return None
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})", item):
        return int(item)
    return float(item) if re.fullmatch(r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?", item) else item
