"""A label or a value for each element of an input: each word, atom, point or pixel.

The model answers once a token, and each element takes the answer of the token that holds it.
"""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from polytoken.datasets.lists import as_list
from polytoken.datasets.tables.table import is_empty
from polytoken.files import read_bytes, read_text, suffix

_UNLABELLED = -100  # as PyTorch and Hugging Face write it
_PICTURES, _LISTS = (".png", ".tif", ".tiff", ".bmp", ".gif", ".jpg", ".jpeg"), (".txt", ".seg", ".labels")
_ROWS_PROBED = 20
_SLICES = 8


@dataclass(frozen=True)
class Tally:
    """One sample's labelled elements, counted by token and label. Each array is [M]."""

    tokens: np.ndarray
    labels: np.ndarray
    counts: np.ndarray


def tally(cell: Any, folder: Path, owners: np.ndarray, regression: bool = False) -> Tally:
    """Read a cell that labels the elements whose tokens are `owners`."""
    import pandas as pd

    labels = element_labels(cell, folder)
    if labels.size != owners.size or (labels.ndim == owners.ndim and labels.shape != owners.shape):
        found, wanted = (" x ".join(f"{size:,}" for size in x.shape) for x in (labels, owners))
        raise ValueError(f"has {found} labels for an input of {wanted} elements")
    codes, distinct = pd.factorize(labels.ravel())  # a blank has the code -1
    known = (codes >= 0) & (owners.ravel() >= 0) & ~np.isin(codes, np.flatnonzero(distinct == _UNLABELLED))
    if not known.any():
        raise ValueError("has no labelled element")
    if distinct.dtype.kind in "iuf" and (regression or (distinct != distinct.round()).any()):
        tokens = owners.ravel()[known]
        if len(tokens) > 2 * _SLICES * len(np.unique(tokens)):
            return _summary(tokens, distinct[codes[known]].astype(np.float64))
    pairs, counts = np.unique(owners.ravel()[known].astype(np.int64) * len(distinct) + codes[known], return_counts=True)
    return Tally(pairs // len(distinct), distinct[pairs % len(distinct)], counts)


def _summary(tokens: np.ndarray, values: np.ndarray) -> Tally:
    """Stand in for each slice of a token's sorted values by two with the same mean and variance.

    A depth map then takes memory by its patches, not its pixels, and every squared error stays the same.
    """
    order = np.lexsort((values, tokens))
    tokens, values, sizes = tokens[order].astype(np.int64), values[order], np.bincount(tokens)
    ranks = np.arange(len(tokens)) - (sizes.cumsum() - sizes)[tokens]
    keys, slices, counts = np.unique(
        tokens * _SLICES + ranks * _SLICES // sizes[tokens], return_inverse=True, return_counts=True
    )
    means = np.bincount(slices, values) / counts
    spreads = np.sqrt(np.bincount(slices, (values - means[slices]) ** 2) / counts)
    return Tally(
        np.tile(keys // _SLICES, 2), np.concatenate([means - spreads, means + spreads]), np.tile(counts / 2, 2)
    )


def element_labels(cell: Any, folder: Path) -> np.ndarray:
    """Return the labels in a list, an array, a mask, a file, or text with spaces between them."""
    if isinstance(cell, PurePath) or _names_a_file(cell):
        return _read_file(folder / (cell.strip().replace("\\", "/") if isinstance(cell, str) else cell))
    if hasattr(cell, "getbands"):
        return _mask_labels(cell)
    listed = as_list(cell)
    if isinstance(listed, np.ndarray):
        return listed
    return _typed(_words(str(cell)) if listed is None else listed)


def are_element_labels(
    cells: Sequence[Any], folder: Path, count_elements: Callable[[int], int], lists_only: bool
) -> bool:
    """Return whether most of the first filled `cells` hold as many labels as their row's input has elements."""
    rows = list(islice((row for row, cell in enumerate(cells) if not is_empty(cell)), _ROWS_PROBED))
    first = [cells[row] for row in rows]
    plain = not any(isinstance(x, PurePath) or _names_a_file(x) or hasattr(x, "getbands") for x in first) and all(
        as_list(x) is None for x in first
    )
    if plain and (lists_only or not any(isinstance(x, str) and len(_words(x)) > 1 for x in first)):
        return False
    # Files, or long runs of numbers, that differ from row to row are no classes: if they do not fit, each row says why.
    written = [x for x in first if isinstance(x, PurePath) or _names_a_file(x) or _is_run_of_numbers(x)]
    if not lists_only and 2 * len(set(written)) > len(first) > 2:
        return True
    matches, probed = [], 0
    with warnings.catch_warnings(action="ignore"):  # a row's faults are reported when it is read in earnest
        for row in rows:
            try:
                elements, labels = count_elements(row), element_labels(cells[row], folder).size
            except (ValueError, OSError):
                continue
            probed += 1
            matches += [labels] * (labels == elements)
    if 2 * len(matches) <= probed:
        return False
    # Names of two words each, with classes of two words each, match by chance.
    return max(matches) > 3 or len(set(matches)) > 1 if plain else max(matches) > 1


def _is_run_of_numbers(cell: Any) -> bool:
    return isinstance(cell, str) and bool(re.fullmatch(r"\s*+(-?\d++\.\d++(e[-+]?\d++)?(\s++|$)){3,}+", cell))


def _names_a_file(cell: Any) -> bool:
    return (
        isinstance(cell, str) and "\n" not in cell and suffix(PurePath(cell.strip())) in (".npy", *_PICTURES, *_LISTS)
    )


def _words(text: str) -> list[str]:
    """Split at white space, or at commas or semicolons where there is none or each word ends in one."""
    words = text.split()
    for mark in ";,":
        if mark in text and all(word.endswith(mark) and word != mark for word in words[:-1]):
            return [part.strip() for part in text.split(mark)]
    return words


def _typed(labels: list[Any]) -> np.ndarray:
    try:
        cells = np.array(labels, dtype=object)
        if not any(isinstance(x, str) and re.fullmatch(r"0\d+", x) for x in cells.flat):  # "007" is a name
            return np.where(cells == "", np.nan, cells).astype(np.float64)
    except (ValueError, TypeError, OverflowError):
        pass
    if not all(x is None or isinstance(x, str | int | float) for x in cells.flat):
        raise ValueError("holds lists of unequal lengths")
    return np.array([None if is_empty(x) or x == _UNLABELLED else str(x) for x in cells.flat], object).reshape(
        cells.shape
    )


def _read_file(path: Path) -> np.ndarray:
    if suffix(path) not in (".npy", *_PICTURES):
        return _typed(_words(read_text(path)))
    if suffix(path) in (".jpg", ".jpeg"):
        raise ValueError(f"{path}: JPEG blurs a mask's labels; save the masks as PNG")
    from PIL import Image

    stream = io.BytesIO(read_bytes(path))
    try:
        return np.load(stream) if suffix(path) == ".npy" else _mask_labels(Image.open(stream))
    except (ValueError, OSError, EOFError, SyntaxError, MemoryError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path}: cannot be read as labels ({type(error).__name__})") from error


def _mask_labels(picture: Any) -> np.ndarray:
    """Return a mask's grey levels or palette indices, or its colours as the numbers 0xRRGGBB."""
    from PIL.ImageOps import exif_transpose

    upright = exif_transpose(picture)
    if len(upright.getbands()) == 1:
        return np.asarray(upright).astype(np.float64 if upright.mode == "F" else np.int64)
    return np.asarray(upright.convert("RGB")) @ np.array([2**16, 2**8, 1])
