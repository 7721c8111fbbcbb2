"""Checking the values that a caller passes, so that a wrong one is named before any work is done."""

import math
import reprlib
from collections.abc import Iterable
from typing import Any, get_args

import numpy as np

_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "none"}
_LARGEST = 2**63 - 1


def plain(value: Any) -> Any:
    """Return a NumPy scalar, as a search over settings gives, as Python's own."""
    return value.item() if isinstance(value, np.generic) else value


def checked(name: str, value: Any, kind: Any, least: float = 0, most: float = _LARGEST) -> Any:
    """Return `value` as `kind`, which is bool, int, float, str or a union of them and None; a number has bounds."""
    kinds, value = get_args(kind) or (kind,), plain(value)
    if type(value) is float and float not in kinds and math.isfinite(value) and value.is_integer():
        value = int(value)  # 1e6
    if not (type(value) in kinds or (type(value) is int and float in kinds)):
        raise ValueError(f"{name} must be {' or '.join(_KIND_NAMES[k] for k in kinds)}, not {reprlib.repr(value)}")
    if type(value) in (int, float) and not least <= value <= most:
        raise ValueError(f"{name} must be {f'at most {most:,}' if value > most else f'at least {least}'}, not {value}")
    return value


def texts(name: str, value: Any) -> list[str]:
    """Return one string, or several, as a list."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [checked(name, item, str) for item in (value if several else [value])]
