"""Farthest-point centres and their neighbours, among distinct points in the unit ball.

On a grid many distances are equal, and rounding would choose among them. So every comparison here is
tilted a little along `SKEW`: by far more than rounding, and by too little to matter otherwise.
"""

import math
from bisect import bisect_left

import numpy as np
from scipy.spatial import KDTree

from polytoken.tokenizers.points.space import SKEW, height, squared_norm

_TILT = 0.05
_FLAT_POINTS = 100_000  # up to here, a slice of the cloud is faster to update than a choice of blocks
_TIGHT = 0.7  # a group that reaches less than this share of the gap between centres is spread out
_FARTHEST_NEIGHBOUR = 16  # in spacings; a stray point's group stays empty rather than reach the far-off cloud
_SAME_PLACE = 1e-7  # the rounding of a distance that comes from squares
_PLASTIC = 1.324717957244746  # multiples of its inverse powers fill a square evenly


def group(points: np.ndarray, groups: int, neighbours: int) -> tuple[np.ndarray, float]:
    """Return members [N, neighbours], each row's centre first, and a typical distance between centres."""
    tree = KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)
    count = min(groups, len(points))
    centres, gaps = _centres(points, count, tree)
    spacing = float(gaps[(count - 1) * 3 // 4]) or 1.0
    gap = gaps[-1]  # no point is farther than this from a centre

    nudged = points[centres] + _TILT * (gap or spacing) / np.sqrt(neighbours) * SKEW
    distance, members = tree.query(nudged, range(1, neighbours + 1), distance_upper_bound=_FARTHEST_NEIGHBOUR * spacing)
    members = np.where(np.isfinite(distance), members, centres[:, None])
    # The nudge may have put another point first.
    members[np.arange(count), (members == centres[:, None]).argmax(1)] = members[:, 0]
    members[:, 0] = centres

    # In a dense cloud the nearest points are a mere spot: take those nearest to probes across the whole gap.
    tight = np.flatnonzero(distance[:, -1] < _TIGHT * gap)
    if len(tight):
        probed = tree.query(points[centres[tight], None] + gap * _ball(neighbours - 1))[1]
        members[tight] = _first_distinct(np.hstack([centres[tight, None], probed, members[tight]]), neighbours)
    return members, spacing


def partition(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of at most `count` centres, and which of them is nearest to each point."""
    centres, gaps = _centres(points, count, KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False))
    centres = centres[np.concatenate([[True], gaps[:-1] > _SAME_PLACE])]
    nearest = KDTree(points[centres]).query(points + _TILT * gaps[-1] * SKEW)[1]
    nearest[centres] = np.arange(len(centres))
    return centres, nearest


def _centres(points: np.ndarray, count: int, tree: KDTree) -> tuple[np.ndarray, np.ndarray]:
    if len(points) <= _FLAT_POINTS:
        return farthest_points(points, count)
    return farthest_points_in_blocks(points, count, tree.indices)


def farthest_points(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` indices, and after each pick the distance from the picks to the farthest point left."""
    # In order of height, the points that a pick can come nearest to are one slice.
    heights = height(points)
    order = np.argsort(heights)
    points, heights = points.take(order, axis=0), heights[order]
    weight, norms, ones = _weights(points), squared_norm(points), np.ones(len(points))
    rows = np.column_stack([points, ones, norms])
    columns = np.stack([*(-2 * points.T), norms, ones]) * weight  # rows @ columns: weighted squared distances
    nearest, levels = np.full(len(points), np.inf), heights.tolist()
    picks, gaps = [], []
    pick, gap = int((norms * weight).argmax()), math.inf
    for _ in range(count):
        picks.append(pick)
        start, stop = bisect_left(levels, levels[pick] - gap), bisect_left(levels, levels[pick] + gap)
        slab = nearest[start:stop]
        np.minimum(slab, rows[pick] @ columns[:, start:stop], out=slab)
        nearest[pick] = -1
        pick = int(nearest.argmax())
        gap = math.sqrt(max(nearest.item(pick), 0))
        gaps.append(gap)
    return order[picks], np.array(gaps)


def farthest_points_in_blocks(points: np.ndarray, count: int, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the same as `farthest_points`, updating only the runs of `order` that a pick can come nearest to."""
    size = max(256, math.isqrt(len(points)) // 2)  # balances testing every block against updating a few
    index = np.pad(order, (0, -len(order) % size), mode="edge").reshape(-1, size)
    blocks = np.stack([axis[index] for axis in points.T], axis=1)  # [blocks, 3, size]
    low, high = blocks.min(2).T.copy(), blocks.max(2).T.copy()  # [3, blocks]
    weight = _weights(points)
    pick = (squared_norm(points) * weight).argmax()
    weight = weight[index]
    nearest = np.full(index.shape, np.inf)
    farthest = nearest[:, 0].copy()
    picks, gaps = np.empty(count, np.intp), np.empty(count)
    for step in range(count):
        picks[step] = pick
        place = points[pick][:, None]
        outside = np.maximum(low, np.minimum(high, place)) - place
        touched = (np.einsum("ab,ab->b", outside, outside) <= farthest).nonzero()[0]
        offsets = blocks[touched]
        offsets -= place
        updated = np.minimum(nearest[touched], np.einsum("bak,bak->bk", offsets, offsets) * weight[touched])
        nearest[touched], farthest[touched] = updated, updated.max(1)
        block = farthest.argmax()
        pick, gaps[step] = index[block, nearest[block].argmax()], farthest[block]
    return picks, np.sqrt(gaps)


def _weights(points: np.ndarray) -> np.ndarray:
    return 1 + _TILT * (1 + height(points))


def _ball(count: int) -> np.ndarray:
    """Return [count, 3] even places in the unit ball, thinner in the middle, where a surface gathers them."""
    steps = np.arange(1, count + 1)
    z, turn = 2 * (steps / _PLASTIC % 1) - 1, 2 * np.pi * steps / _PLASTIC**2
    ring = np.sqrt(1 - z**2)
    return np.column_stack([ring * np.cos(turn), ring * np.sin(turn), z]) * (steps[:, None] / max(count, 1)) ** 0.25


def _first_distinct(rows: np.ndarray, count: int) -> np.ndarray:
    order = np.argsort(rows, axis=1, kind="stable")
    repeated = np.zeros(rows.shape, bool)
    np.put_along_axis(repeated, order[:, 1:], np.diff(np.take_along_axis(rows, order, axis=1)) == 0, axis=1)
    return np.take_along_axis(rows, np.argsort(repeated, axis=1, kind="stable")[:, :count], axis=1)
