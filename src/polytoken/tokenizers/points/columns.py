"""Which columns of a table are the place, the normal and the colour."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from polytoken.tokenizers.points.shape import Shape, check_count
from polytoken.tokenizers.points.space import squared_norm

_PLACE = (
    "x y z",
    *(f"easting northing {up}" for up in ("elevation", "height", "z")),
    "x y elevation",
    *(f"{word}x {word}y {word}z" for word in ("position", "pos", "point", "coord", "p")),
    "points0 points1 points2",  # ParaView
)
_NORMAL = ("nx ny nz", "normalx normaly normalz", "normals0 normals1 normals2")
_COLOUR = ("red green blue", "r g b", "diffusered diffusegreen diffuseblue", "rf gf bf")
_WIDEST = 16  # a table with more columns than this, and than rows, lies on its side


def names_a_place(names: Sequence[str]) -> bool:
    return _find(names, _PLACE) is not None


def check_unnamed(names: Sequence[str], width: int) -> None:
    """Refuse `width` columns of numbers whose names, if they have any, leave open which are the place."""
    if any(name.lower() in ("lat", "latitude") for name in names):
        raise ValueError("latitude and longitude are angles, not lengths; project them to x and y first")
    if width > 3 and any(name and not name.isdecimal() for name in names):
        raise ValueError(f"name three of the columns x, y and z; they are {', '.join(names)[:200]}")


def wanted(names: Sequence[str]) -> list[str]:
    """Return the names that `from_named` reads."""
    return [name for spellings in (_PLACE, _NORMAL, _COLOUR) for name in _find(names, spellings) or ()]


def from_named(table: Mapping[str, np.ndarray]) -> Shape:
    def gather(spellings: Sequence[str]) -> np.ndarray | None:
        names = _find(list(table), spellings)
        return None if names is None else np.column_stack([table[name] for name in names])

    points, normals, colours = gather(_PLACE), gather(_NORMAL), gather(_COLOUR)
    if points is None:
        raise ValueError(f"there are no x, y and z among the fields {', '.join(table)[:200]}")
    return Shape(_real(points), normals, None if colours is None else unit_colours(colours))


def from_array(array: np.ndarray) -> Shape:
    """Read [n, 3 or more]. After x, y and z, three columns of unit length are normals; three in range, a colour."""
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.dtype.names:
        return from_named({name: array[name].ravel() for name in array.dtype.names})
    if array.shape == (3,):
        array = array[None]
    if array.ndim == 2 and len(array) == 3 and array.shape[1] > _WIDEST:
        array = array.T
    if array.ndim != 2 or not 3 <= array.shape[1] <= max(_WIDEST, len(array)):
        raise ValueError(
            f"points must have a row each, of x, y, z and any other columns, not shape {list(array.shape)}"
        )
    check_count(len(array))
    points = _real(array[:, :3])
    if array.shape[1] < 6 or not len(array):
        return Shape(points)

    rest = np.nan_to_num(array[:, 3:12].astype(np.float64), posinf=0, neginf=0)
    normals = None
    for start in range(rest.shape[1] - 2):
        lengths = squared_norm(rest[:, start : start + 3])
        if lengths.any() and ((np.abs(lengths - 1) < 0.05) | (lengths == 0)).all():
            normals, rest = rest[:, start : start + 3], np.delete(rest, slice(start, start + 3), axis=1)
            break
    # With one column to spare, it is an intensity before the colour, unless it is constant: then it is alpha.
    if rest.shape[1] == 4 and np.ptp(rest[:, 3]) > 0 and _may_be_colours(rest[:, 1:]):
        rest = rest[:, 1:]
    return Shape(points, normals, unit_colours(rest[:, :3]) if _may_be_colours(rest[:, :3]) else None)


def _may_be_colours(values: np.ndarray) -> bool:
    if values.shape[1] != 3 or values.min() < 0:
        return False
    return values.max() <= 1 or (values.max() < 2**16 and not (values % 1).any())


def unit_colours(values: np.ndarray) -> np.ndarray:
    """Return colours from 0 to 1. Files store 8-bit values in 16-bit fields too, so the range decides."""
    whole = values.dtype.kind in "iu"
    values = np.nan_to_num((values.view(np.uint8) if values.dtype == np.int8 else values).astype(np.float32))
    top = values.max(initial=0)
    return (values / (65535 if top > 255 else 255 if whole or top > 1 else 1)).clip(0, 1)


def _real(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "fiu":
        raise ValueError(f"coordinates must be real numbers, not {array.dtype}")
    return np.ascontiguousarray(array, np.float64)


def _find(names: Sequence[str], spellings: Sequence[str]) -> list[str] | None:
    # `//X`, `x (m)`, `Z[mm]` and `normal_x` lose their marks and units.
    plain = {re.sub(r"[(\[].*|_(?:[cm]?m|ft)$|[\W_]", "", name.lower()): name for name in reversed(names)}
    for spelling in spellings:
        if all(word in plain for word in spelling.split()):
            return [plain[word] for word in spelling.split()]
    return None
