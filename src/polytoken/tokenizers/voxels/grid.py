"""Where the grid lies, and cells as sortable numbers. No grid is ever held whole."""

from dataclasses import dataclass

import numpy as np

from polytoken.tokenizers.points.space import SKEW

MAX_SIDE = 2**20  # cells
_BITS = 21  # an axis; the spare one holds the padding
STRIDES = 1 << _BITS * np.array([2, 1, 0])
# A shape's planes often lie at round fractions of its size. These, in cells, keep them off the cells' walls, where
# rounding would decide their side.
_SLACK, _MARGIN, _SHIFT = 0.0707107, 0.0052331, 0.001 * SKEW


@dataclass(frozen=True)
class Grid:
    corner: np.ndarray  # [3] in the input's coordinates
    cell: float
    start: np.ndarray  # [3] the first cell of the input's box
    size: np.ndarray  # [3] the cells of that box

    def measure(self, points: np.ndarray) -> np.ndarray:
        """Return places in cells; the whole part is the cell's index."""
        return (points - self.corner) / self.cell


def cell_for(low: np.ndarray, high: np.ndarray, resolution: int) -> float:
    """Return the side of a cell of which `resolution` span the longest side of a box."""
    return float((high - low).max()) / (resolution - _SLACK) or 1.0


def around(low: np.ndarray, high: np.ndarray, cell: float, multiple: int) -> Grid:
    """Return a grid with the box in its middle, whose sides are multiples of `multiple` cells."""
    if (longest := float((high - low).max())) > MAX_SIDE * cell:
        raise ValueError(f"a length of {longest:g} in cells of {cell:g} is over the limit of {MAX_SIDE:,} cells a side")
    if cell < 1e-13 * np.abs([low, high]).max():
        raise ValueError(f"cells of {cell:g} are finer than the rounding of the coordinates")
    size = np.ceil((high - low) / cell + _MARGIN).astype(np.int64)
    start = -size % multiple // 2
    return Grid((low + high) / 2 - (start + size / 2 + _SHIFT) * cell, cell, start, size)


def to_keys(cells: np.ndarray) -> np.ndarray:
    return cells[:, 0] << 2 * _BITS | cells[:, 1] << _BITS | cells[:, 2]


def from_keys(keys: np.ndarray) -> np.ndarray:
    return keys[:, None] // STRIDES % 2**_BITS


def distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)  # several times faster than `np.unique`, which hashes
    return keys[np.diff(keys, prepend=-1) > 0]


def look_up(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the index of each of `wanted` in the sorted `keys`, or -1."""
    found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[found] == wanted, found, -1)
