"""Even samples of a mesh's surface, the same however the mesh is numbered or moved."""

import numpy as np

from polytoken.tokenizers.points import space
from polytoken.tokenizers.points.shape import Shape

_GOLDEN = 0.6180339887498949
_PHASE = 0.4142135623730951  # irrational, so that no sample falls on the border between equal triangles


def sample(mesh: Shape, count: int, *, rigid: bool, normals: bool) -> tuple[Shape, np.ndarray]:
    """Return `count` points of the surface, and the triangle that each lies in."""
    assert mesh.faces is not None
    kept = mesh.finite_faces()
    faces = mesh.faces[kept]
    used = np.flatnonzero(np.bincount(faces.ravel()))
    vertices, _ = Shape(mesh.points[used]).distinct()
    distinct, origin, radius = space.normalise(vertices.points)
    heights = np.zeros(len(mesh.points))
    local = (mesh.points[used] - origin) / radius
    if rigid:  # a symmetric shape is seldom cut into symmetric triangles, so their centres settle its axes
        local = local @ space.own_axes(distinct, (mesh.points[faces] - origin).mean(1) / radius)
    heights[used] = space.height(local)

    # Corners, then triangles, are put in an order of their own.
    ordered = np.take_along_axis(faces, np.argsort(heights[faces], axis=1), axis=1)
    order = np.argsort(space.height(heights[ordered]))
    kept, faces, ordered = kept[order], faces[order], ordered[order]
    area = np.cumsum(np.sqrt(space.squared_norm(_cross(mesh.points, ordered, radius))))
    if not area[-1] > 1e-12:
        raise ValueError("the mesh has no area; to use its vertices, pass them as an array")

    # Equal steps through the summed area choose triangles, and a Fibonacci lattice fills each.
    steps = np.arange(count)
    face = np.searchsorted(area, (steps + _PHASE) / count * area[-1])
    start, stop = np.searchsorted(face, face), np.searchsorted(face, face, side="right")
    across = steps * _GOLDEN % 1
    down = np.sqrt((steps - start + 0.5) / (stop - start))
    weights = np.column_stack([1 - down, down * (1 - across), down * across])[..., None]  # [count, corner, 1]
    corners = mesh.points[ordered[face]]
    return Shape(
        corners[:, 0] + (weights * (corners - corners[:, :1])).sum(1),
        _unit(_cross(mesh.points, faces[face], radius)) if normals else None,
        None if mesh.colours is None else (weights * mesh.colours[ordered[face]]).sum(1),
    ), kept[face]


def _cross(points: np.ndarray, faces: np.ndarray, radius: float) -> np.ndarray:
    apex = points[faces[:, 0]]
    return np.cross((points[faces[:, 1]] - apex) / radius, (points[faces[:, 2]] - apex) / radius)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt(space.squared_norm(vectors)), 1e-300)[:, None]
