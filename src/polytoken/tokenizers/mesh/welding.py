"""A file's triangles as one joined surface, numbered by its geometry alone."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from polytoken.tokenizers.points import space
from polytoken.tokenizers.points.shape import Shape

# Vertices are one if they are closer than both of these: a few roundings of float32, and no detail of a large scene.
_GAP_IN_RADII, _GAP_IN_SIDES = 1.23e-6, 1.23e-3
_COPIES_SOUGHT = 8  # of each vertex; chains of them join any more


@dataclass(frozen=True, kw_only=True)
class Surface:
    """V distinct vertices and F triangles. Side k of a triangle runs from its corner k to the next."""

    vertices: np.ndarray  # [V, 3] in radii, about the centroid of the area
    faces: np.ndarray  # [F, 3]
    normals: np.ndarray  # [F, 3] zero for a triangle with no area
    areas: np.ndarray  # [F] in square radii
    materials: np.ndarray  # [F] indices into `material_names`
    material_names: list[str]
    triangles: np.ndarray  # [F] each face's index in the input
    welded: np.ndarray  # [n] the vertex that each of the input's became, or -1
    origin: np.ndarray
    radius: float


def weld(shape: Shape, *, keep_empty: bool) -> Surface:
    """`keep_empty` keeps the triangles that have no area."""
    assert shape.faces is not None
    triangles = shape.finite_faces()
    faces = shape.faces[triangles]
    used = np.flatnonzero(np.bincount(faces.ravel()))
    local, origin, radius = space.normalise(shape.points[used])
    welded = np.full(len(shape.points), -1)
    welded[used] = np.arange(len(used))
    sides = _longest_sides(local[welded[faces]])
    gap = min(_GAP_IN_RADII, _GAP_IN_SIDES * float(np.median(sides[sides > 0]))) if sides.any() else _GAP_IN_RADII
    vertices, welded[used] = _merge(local, gap)

    faces = welded[faces]
    faces = np.take_along_axis(faces, (faces.argmin(1)[:, None] + np.arange(3)) % 3, axis=1)
    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.sqrt(space.squared_norm(normals)) / 2
    areas[2 * areas <= gap * sides] = 0  # no thicker than the gap, so its normal would be noise
    if not areas.any():
        raise ValueError("the mesh has no area; for its vertices, use the domain 'points'")
    normals *= np.divide(0.5, areas, out=np.zeros_like(areas), where=areas > 0)[:, None]
    centroid = areas @ corners.mean(1) / areas.sum()

    names, renamed = np.unique(shape.material_names, return_inverse=True)
    materials = renamed[np.zeros_like(triangles) if shape.materials is None else shape.materials[triangles]]
    order = np.lexsort((materials, faces[:, 2], faces[:, 0] * len(vertices) + faces[:, 1]))
    order = order if keep_empty else order[areas[order] > 0]
    in_use = np.bincount(faces[order].ravel(), minlength=len(vertices)) > 0
    number = np.append(np.where(in_use, in_use.cumsum() - 1, -1), -1)
    vertices = vertices[in_use] - centroid
    reach = float(np.sqrt(space.squared_norm(vertices).max()))
    return Surface(
        vertices=vertices / reach,
        faces=number[faces[order]],
        normals=normals[order],
        areas=areas[order] / reach**2,
        materials=materials[order],
        material_names=names.tolist(),
        triangles=triangles[order],
        welded=number[welded],
        origin=origin + centroid * radius,
        radius=radius * reach,
    )


def _longest_sides(corners: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum.reduce([space.squared_norm(corners[:, k] - corners[:, k - 1]) for k in range(3)]))


def _merge(points: np.ndarray, gap: float) -> tuple[np.ndarray, np.ndarray]:
    """Return one point of each cluster, in order of height, and the cluster of each point."""
    order = np.argsort(space.height(points))
    points = points.take(order, axis=0)
    fresh = np.concatenate([[True], space.squared_norm(np.diff(points, axis=0)) > 0])
    points = points[fresh]
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    near = tree.query(points, _COPIES_SOUGHT, distance_upper_bound=gap)[1]
    rows, columns = np.nonzero(near < len(points))
    _, cluster = connected_components(coo_array((np.ones(len(rows)), (rows, near[rows, columns]))), directed=False)
    lowest = np.unique(cluster, return_index=True)[1]
    kept, cluster = np.unique(lowest[cluster], return_inverse=True)
    merged = np.empty(len(order), np.intp)
    merged[order] = cluster[fresh.cumsum() - 1]
    return points[kept], merged
