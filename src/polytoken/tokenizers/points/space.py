"""Frames and orders that follow from the points alone."""

import math

import numpy as np

# No lattice lines up with this direction, so it separates points that a grid would tie.
SKEW = np.array([0.7390851332151607, 0.5671432904097838, 0.3634352371590134])
_TIE = 1e-4  # lengths this close, in radii, are equal but for rounding
_MOST_TIES = 1024  # on a sphere every point ties
_NOTHING = 1e-12  # the thickness of a plane, in radii
_WAVES = 1000  # radians a radius
_CURVE_BITS = 16


def height(points: np.ndarray) -> np.ndarray:
    """Return [...] distances along `SKEW`. A matrix product could round equal rows differently."""
    return points[..., 0] * SKEW[0] + points[..., 1] * SKEW[1] + points[..., 2] * SKEW[2]


def squared_norm(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", vectors, vectors)


def bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # NumPy reduces a column at a time ten times faster than a narrow array's first axis.
    return np.array([axis.min() for axis in points.T]), np.array([axis.max() for axis in points.T])


def describe(places: np.ndarray, length: float) -> list[str]:
    """Return each place as text, to about a hundredth of `length`."""
    rounded = places.round(2 - math.floor(math.log10(length))) + 0.0  # no negative zero
    return ["({:.9g}, {:.9g}, {:.9g})".format(*place) for place in rounded]


def normalise(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the points about their centroid and within the unit ball, the centroid, and the radius."""
    local = points - points[0]  # exact for survey coordinates, which a sum is not
    mean = np.array([axis.mean() for axis in local.T])
    local -= mean
    radius = float(np.sqrt(squared_norm(local).max())) or 1.0
    local /= radius
    return local, points[0] + mean, radius


def own_axes(local: np.ndarray, landmarks: np.ndarray | None = None) -> np.ndarray:
    """Return [3, 3] columns: axes that turn with the normalised points `local`.

    Each axis points to the farthest point from the span of those before it. Principal axes would be
    undefined for a cube or a cylinder. Ties are settled by how the points see `landmarks` (by default, each
    other), and those that remain are symmetries, which give the same result whichever is taken.
    """
    rest, axes = local.copy(), np.zeros((3, 3))
    for axis in axes:
        reach = np.sqrt(squared_norm(rest))
        if reach.max() < _NOTHING:
            break
        tied = np.flatnonzero(reach >= reach.max() * (1 - _TIE))
        # Leaning towards the earlier axes tells apart a rectangle's two other corners, once one is chosen.
        lean = SKEW @ axes
        if 1 < len(tied) <= _MOST_TIES:
            if landmarks is None:
                tied = tied[_farthest_from(local, local[tied], lean, _TIE**1.5)]
            else:  # how a mesh is cut shows only faintly, so its ties are judged more finely than a cloud's
                tied = tied[_farthest_from(landmarks, local[tied], lean, _TIE**2)]
                tied = tied[_most_in_phase(landmarks, local[tied], lean)]
        farthest = tied[height(local[tied]).argmax()]
        axis[:] = rest[farthest] / reach[farthest]
        rest -= (rest @ axis)[:, None] * axis
    return axes.T


def _farthest_from(landmarks: np.ndarray, points: np.ndarray, lean: np.ndarray, margin: float) -> np.ndarray:
    weights = 2 + landmarks @ lean
    view = np.array([np.sqrt(squared_norm(landmarks - point)) @ weights for point in points])
    return view >= view.max() * (1 - margin)


def _most_in_phase(landmarks: np.ndarray, points: np.ndarray, lean: np.ndarray) -> np.ndarray:
    """A smooth sum over a ring of landmarks is the same however the ring is turned; a sum of short waves is not."""
    shift = landmarks @ lean
    view = np.array([np.cos(_WAVES * (np.sqrt(squared_norm(landmarks - point)) + shift)).mean() for point in points])
    return view >= view.max() - _TIE**2


def curve_order(local: np.ndarray) -> np.ndarray:
    """Return the order of normalised points along a Hilbert curve (Skilling's transform, 2004)."""
    # The skewed shift keeps a grid's planes off the cell walls, where rounding would decide their side.
    axes = ((local + 1 + 0.1 * SKEW) * (2**_CURVE_BITS / 2.2)).astype(np.int64).T.copy()  # [3, n]
    for bit in range(_CURVE_BITS - 1, 0, -1):
        below = (1 << bit) - 1
        for axis in axes:
            high = (axis >> bit) & 1
            exchanged = (axes[0] ^ axis) & (below * (1 - high))
            axes[0] ^= exchanged | (below * high)
            axis ^= exchanged
    bits = np.arange(_CURVE_BITS)
    code = (((axes[..., None] >> bits) & 1) << (3 * bits + np.array([2, 1, 0])[:, None, None])).sum((0, 2))
    for shift in (1, 2, 4, 8, 16, 32):  # from the Gray code
        code ^= code >> shift
    return np.argsort(code, kind="stable")
