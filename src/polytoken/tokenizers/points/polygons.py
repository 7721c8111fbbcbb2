"""Polygons -> triangles."""

import numpy as np

from polytoken.tokenizers.points.shape import check_corners

MAX_CONCAVE_CORNERS = 4_096


def triangulate(points: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    """Return [triangles, 3], or None if there are none. Polygon i has the next `sizes[i]` of `corners`."""
    check_corners(corners, points)
    if not (sizes >= 3).any():
        return None
    if (sizes == 3).all():
        return corners.reshape(-1, 3)

    counts = (sizes - 2).clip(0)  # a point or a line has no surface
    polygon = np.repeat(np.arange(len(sizes)), counts)
    starts, first_triangle = np.cumsum(sizes) - sizes, np.cumsum(counts) - counts
    second = starts[polygon] + np.arange(len(polygon)) - first_triangle[polygon] + 1
    faces = corners[np.column_stack([starts[polygon], second, second + 1])]

    # A fan covers ground outside a concave polygon; it shows as a triangle that faces backwards.
    turns = np.cross(points[faces[:, 1]] - points[faces[:, 0]], points[faces[:, 2]] - points[faces[:, 0]])
    normals = np.column_stack([np.bincount(polygon, axis, len(sizes)) for axis in turns.T])
    backwards = (turns * normals[polygon]).sum(1) < -1e-6 * (normals**2).sum(1)[polygon]
    for i in np.unique(polygon[backwards]):
        ring = corners[starts[i] : starts[i] + sizes[i]]
        faces[first_triangle[i] : first_triangle[i] + counts[i]] = ring[_clip_ears(points[ring], normals[i])]
    return faces


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    if len(outline) > MAX_CONCAVE_CORNERS:
        raise ValueError(f"a concave face is over the limit of {MAX_CONCAVE_CORNERS:,} corners; triangulate it")
    axis = np.abs(normal).argmax()
    outline = outline - outline[0]
    flat = outline[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * outline[:, (axis + 2) % 3]  # anticlockwise
    left, triangles, i, misses = np.arange(len(flat)), [], 0, 0
    while len(left) > 2:
        i %= len(left)
        ear = left[[i - 1, i, (i + 1) % len(left)]]
        a, b, c = flat[ear]
        others = flat[left]
        others = others[(others != a) & (others != b) & (others != c)]
        inside = (_turn(a, b, others) >= 0) & (_turn(b, c, others) >= 0) & (_turn(c, a, others) >= 0)
        # An outline that crosses itself has no ear: after a full round, any corner goes.
        if (_turn(a, b, c) >= 0 and not inside.any()) or misses >= len(left):
            triangles.append(ear)
            left, misses = np.delete(left, i), misses if misses >= len(left) else 0
        else:
            misses += 1
        i += 1
    return np.array(triangles)


def _turn(a: complex, b: complex, c: np.ndarray) -> np.ndarray:
    return ((b - a).conjugate() * (c - a)).imag
