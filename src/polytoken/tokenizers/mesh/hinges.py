"""How the triangles of a surface meet along their sides."""

from dataclasses import dataclass

import numpy as np

from polytoken.tokenizers.mesh import RELATIONS
from polytoken.tokenizers.mesh.welding import Surface
from polytoken.tokenizers.points import space

# In radians. None is an angle that a designer would choose, so rounding never decides a kind.
_FLAT, _SHARP, _SAME_PLANE = 0.02, 0.6, 1.23e-4
_SEAM = 0.4142  # where the angles about an edge start
BORDER = RELATIONS.index("border")


@dataclass(frozen=True, kw_only=True)
class Hinges:
    """Side k of face f is row 3f + k of each [3F] array."""

    starts: np.ndarray  # vertices
    ends: np.ndarray
    lengths: np.ndarray  # 0 for the sides of a triangle with no area
    edges: np.ndarray  # sides between the same two vertices share a number
    across: np.ndarray  # the face on the other side, or -1
    folds: np.ndarray  # the dihedral angle: 0 where flat, up to pi where convex, down to -pi where concave
    kinds: np.ndarray  # indices into `RELATIONS`
    material_borders: np.ndarray


def find(surface: Surface) -> Hinges:
    starts, ends = surface.faces.ravel(), surface.faces[:, [1, 2, 0]].ravel()
    keys = np.minimum(starts, ends) * len(surface.vertices) + np.maximum(starts, ends)
    _, edges = np.unique(keys, return_inverse=True)
    along = surface.vertices.take(ends, axis=0) - surface.vertices.take(starts, axis=0)
    lengths = np.sqrt(space.squared_norm(along)) * (surface.areas > 0).repeat(3)

    sides = np.flatnonzero(lengths)
    sides = sides[np.argsort(edges[sides], kind="stable")]
    forward = starts[sides] < ends[sides]
    axes = along[sides] / np.where(forward, lengths[sides], -lengths[sides])[:, None]
    partners, folds = _fan(edges[sides], axes, surface.normals[sides // 3], forward)
    across, angles = np.full(len(starts), -1), np.zeros(len(starts))
    joined = partners != np.arange(len(sides))
    across[sides[joined]], angles[sides[joined]] = sides[partners[joined]] // 3, folds[joined]

    bent = np.where(np.abs(angles) < _SHARP, RELATIONS.index("convex"), RELATIONS.index("sharply convex"))
    kinds = np.where(np.abs(angles) < _FLAT, RELATIONS.index("flat"), bent + (angles < 0))
    return Hinges(
        starts=starts,
        ends=ends,
        lengths=lengths,
        edges=edges,
        across=across,
        folds=angles,
        kinds=np.where(across < 0, BORDER, kinds),
        material_borders=(across >= 0) & (surface.materials[across] != surface.materials.repeat(3)),
    )


def _fan(edges: np.ndarray, axes: np.ndarray, normals: np.ndarray, forward: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return, for sides sorted by edge, each one's partner (itself if it has none) and its dihedral angle.

    The partner is the first that a face would meet on turning backwards about the edge, through the solid. So any
    number of faces may share an edge, and a neighbour that is wound the wrong way gives the right angle.
    """
    counts = np.bincount(edges)
    first, count = (counts.cumsum() - counts)[edges], counts[edges]
    ahead = np.where(forward[:, None], normals, -normals)  # where each face goes as its angle about the axis grows
    zero = ahead[first]
    turn = np.arctan2(np.einsum("ij,ij->i", np.cross(zero, ahead), axes), np.einsum("ij,ij->i", zero, ahead))
    turn = (turn + _SEAM) % (2 * np.pi)
    # Of two faces back to back, each must turn away from the other, towards its own side's neighbour.
    order = np.argsort(edges * 2**17 + (turn / _SAME_PLANE).astype(np.int64) * 2 + ~forward, kind="stable")
    step = np.where(forward, -1, 1)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    partners = order[first + (rank - first + step) % count]
    inside = (step * (turn[partners] - turn) + _SAME_PLANE) % (2 * np.pi) - _SAME_PLANE
    return partners, np.pi - inside
