"""`Shape`: what every reader returns."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from polytoken.tokenizers.points import space

MAX_POINTS = 2**25


def check_count(count: int, what: str = "points", most: int | None = None) -> None:
    if count > (most := most or MAX_POINTS):
        raise ValueError(f"{count:,} {what} are over the limit of {most:,}; thin the input or cut it into tiles")


def check_corners(corners: np.ndarray, points: np.ndarray) -> None:
    if corners.size and not 0 <= corners.min() <= corners.max() < len(points):
        raise ValueError(f"a face names a vertex that is not among the {len(points):,} there are")


@dataclass(frozen=True)
class Shape:
    """A point cloud or, with `faces`, a triangle mesh."""

    points: np.ndarray  # [n, 3] float64
    normals: np.ndarray | None = None  # [n, 3]
    colours: np.ndarray | None = None  # [n, 3] from 0 to 1
    faces: np.ndarray | None = None  # [triangles, 3] indices into `points`
    name: str = "the input"
    materials: np.ndarray | None = None  # [triangles] indices into `material_names`
    material_names: tuple[str, ...] = ("",)  # "" stands for none
    face_colours: np.ndarray | None = None  # [triangles, 3] from 0 to 1, in place of `colours`

    def only(self, *, normals: bool, colours: bool) -> "Shape":
        return replace(self, normals=self.normals if normals else None, colours=self.colours if colours else None)

    def facts(self) -> dict[str, int]:
        return {} if self.faces is None else {"triangles": len(self.faces)}

    def triangle_colours(self) -> np.ndarray:
        """Return [triangles, 3], zero where there is no colour."""
        assert self.faces is not None
        if self.face_colours is not None:
            return self.face_colours
        return np.zeros(self.faces.shape) if self.colours is None else self.colours[self.faces].mean(1)

    def finite(self) -> tuple["Shape", np.ndarray]:
        """Return the points that have a place, and their indices."""
        if np.isfinite(self.points).all():
            return self, np.arange(len(self.points))
        kept = np.flatnonzero(np.isfinite(self.points).all(1))
        if not len(kept):
            raise ValueError("no point has finite coordinates")
        dropped = len(self.points) - len(kept)
        warnings.warn(f"{self.name}: dropped {dropped} of {len(self.points)} points with NaN or inf", stacklevel=2)
        return self._with(self.points[kept], lambda values: values[kept]), kept

    def finite_faces(self) -> np.ndarray:
        """Return the indices of the triangles whose corners all have a place."""
        assert self.faces is not None
        kept = np.flatnonzero(np.isfinite(self.points).all(1)[self.faces].all(1))
        if not len(kept):
            raise ValueError("no triangle has finite coordinates")
        if dropped := len(self.faces) - len(kept):
            message = f"{self.name}: dropped {dropped} of {len(self.faces)} triangles with NaN or inf"
            warnings.warn(message, stacklevel=2)
        return kept

    def distinct(self) -> tuple["Shape", np.ndarray]:
        """Return each place once, in an order that the input's order does not affect, and its index."""
        order = np.argsort(space.height(self.points - space.bounds(self.points)[0]))
        points = self.points.take(order, axis=0)
        moved = points[1:] != points[:-1]
        starts = np.flatnonzero(np.concatenate([[True], moved[:, 0] | moved[:, 1] | moved[:, 2]]))
        if len(starts) == len(points):
            return self._with(points, lambda values: values[order]), order
        repeats = np.diff(starts, append=len(points))[:, None]
        merged = self._with(
            points[starts], lambda values: np.add.reduceat(values[order], starts, dtype=float) / repeats
        )
        return merged, np.minimum.reduceat(order, starts)

    def _with(self, points: np.ndarray, follow: Callable[[np.ndarray], np.ndarray]) -> "Shape":
        normals, colours = (None if values is None else follow(values) for values in (self.normals, self.colours))
        return Shape(points, normals, colours)
