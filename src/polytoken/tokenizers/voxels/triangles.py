"""The cells that triangles pass through: exactly, and in time that follows their number, not the grid's size."""

from collections.abc import Iterator

import numpy as np

from polytoken.tokenizers.points.shape import MAX_POINTS, check_count
from polytoken.tokenizers.points.space import squared_norm
from polytoken.tokenizers.voxels import grid

MAX_AREA = 2**25
_OCTANTS = np.indices((2, 2, 2)).reshape(3, 8).T
_AT_ONCE = 4096  # cubes; their tests then stay in the cache
_FACES_AT_ONCE = 2**16


def crossed(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the sorted keys of the cells that the faces touch. `vertices` are measured in cells."""
    chunks = np.split(faces, range(_FACES_AT_ONCE, len(faces), _FACES_AT_ONCE))
    area = sum(_area(vertices[chunk]) for chunk in chunks)
    if area > MAX_AREA:
        raise ValueError(f"an area of {area:,.0f} square cells is over the limit of {MAX_AREA:,}; use larger cells")
    found, held, limit = [], 0, MAX_POINTS // 8
    for keys in (keys for chunk in chunks for keys in _descend(vertices[chunk])):
        found.append(grid.distinct(keys))
        held += len(found[-1])
        if held > limit:  # neighbouring faces cross the same cells
            found = [grid.distinct(np.concatenate(found))]
            held, limit = len(found[0]), len(found[0]) + MAX_POINTS // 4
            check_count(held, "occupied cells")
    return grid.distinct(np.concatenate(found))


def _area(corners: np.ndarray) -> float:
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return float(np.sqrt(squared_norm(normals)).sum() / 2)


def _descend(corners: np.ndarray) -> Iterator[np.ndarray]:
    """Put a cube around each triangle, and keep halving those cubes that it meets."""
    a, b, c = corners.swapaxes(0, 1)
    first = np.minimum(np.minimum(a, b), c).astype(np.int64)
    reach = np.maximum(np.maximum(a, b), c).astype(np.int64) - first
    levels = np.frexp(reach.max(1))[1]  # the cube's side is 2 ** level
    yield grid.to_keys(first[levels == 0])

    corners, first, levels = corners[levels > 0], first[levels > 0], levels[levels > 0]
    axes, middles, halves = _shadows(corners - first[:, None])
    starting = {int(level): np.flatnonzero(levels == level) for level in np.unique(levels)}
    stack = [(face, level, np.zeros((len(face), 3), np.int64)) for level, face in starting.items()]
    while stack:
        face, level, cubes = stack.pop()
        if len(face) > _AT_ONCE:
            stack.append((face[_AT_ONCE:], level, cubes[_AT_ONCE:]))
            face, cubes = face[:_AT_ONCE], cubes[:_AT_ONCE]
        side = 2 ** (level - 1)
        parts = cubes[:, None] + side * _OCTANTS  # [n, 8, 3]
        gaps = np.abs((parts + side / 2) @ axes[face] - middles[face, None])  # [n, 8, 13]
        rows, octants = np.nonzero((gaps <= (halves[face] + side / 2)[:, None]).all(2))
        if level == 1:
            yield grid.to_keys(first[face[rows]] + parts[rows, octants])
        else:
            stack.append((face[rows], level - 1, parts[rows, octants]))


def _shadows(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return axes [F, 3, 13], and the middle and half length [F, 13] of each triangle's shadow on them.

    A triangle misses a cube only if their shadows are apart on one of these axes (the separating axis theorem).
    Each is scaled so that a cube's shadow is as long as its side.
    """
    sides = corners[:, [1, 2, 0]] - corners
    across = np.cross(sides[:, :, None], np.eye(3)).reshape(-1, 9, 3)
    normal = np.cross(sides[:, :1], sides[:, 1:2])
    axes = np.concatenate([np.broadcast_to(np.eye(3), corners.shape), normal, across], axis=1).swapaxes(1, 2)
    axes = axes / np.maximum(np.abs(axes).sum(1, keepdims=True), 1e-300)
    shadows = corners @ axes
    low, high = shadows.min(1), shadows.max(1)
    return axes, (low + high) / 2, (high - low) / 2
