"""Where a program's operations lie, and what belongs to what. Points of a plane are complex numbers."""

from functools import cached_property

import numpy as np

from polytoken.tokenizers.cad.program import ARC, CIRCLE, CUT, HOLE, LINE, NEW, OUTLINE, SKETCH

_ALONG = np.linspace(0, 1, 9)  # a circle's samples include its four extremes


def frames(tilt: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """Return the x axis, y axis and normal [..., 3, 3] of the XY plane, tilted about x and then turned about z."""
    (cos_t, cos_a), (sin_t, sin_a) = (wave(np.radians([tilt, turn])).round(15) for wave in (np.cos, np.sin))
    values = [cos_a, sin_a, 0 * sin_t, -cos_t * sin_a, cos_t * cos_a, sin_t, sin_t * sin_a, -sin_t * cos_a, cos_t]
    return np.stack(values, -1).reshape(*np.shape(tilt), 3, 3)


def trace(start: np.ndarray, end: np.ndarray, sweep: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Return evenly spaced points [n, 9] on curves. Sweeps are in radians; a circle starts and ends at its centre."""
    angle = np.where(sweep == 0, 1, sweep)[:, None]
    share = np.where(sweep[:, None] == 0, _ALONG, np.expm1(1j * angle * _ALONG) / np.expm1(1j * angle))
    return start[:, None] + (end - start)[:, None] * share + radius[:, None] * np.exp(2j * np.pi * _ALONG)


def swept_areas(start: np.ndarray, end: np.ndarray, sweep: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Return each curve's share [n] of its loop's area, which is positive if the loop runs anticlockwise."""
    bulge = abs(end - start) ** 2 * (sweep - np.sin(sweep)) / np.maximum(8 * np.sin(sweep / 2) ** 2, 1e-30)
    return (start.conj() * end).imag / 2 + bulge + np.pi * radius**2


class Geometry:
    """Of well-formed rows, in their own unit. `sketches`, `loops`, `curves` and `extrusions` are indices of rows."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows, self.kind = rows, (kind := rows[:, 0].astype(int))
        self.sketches = np.flatnonzero(kind == SKETCH)
        self.loops = np.flatnonzero((kind == OUTLINE) | (kind == HOLE))
        self.curves = curves = np.flatnonzero((kind >= LINE) & (kind <= CIRCLE))
        self.extrusions = np.flatnonzero(kind >= NEW)

        # [N] the number of the sketch that a row is part of or extrudes, and its axes [N, 3, 3]
        self.sketch = np.maximum(np.cumsum(kind == SKETCH) - 1, 0)
        self.sketch[self.extrusions] -= rows[self.extrusions, 1].astype(int) - 1
        self.frame = frames(rows[self.sketches, 1], rows[self.sketches, 2])[self.sketch]

        # By curve: the number of its loop, and of the curve before it. A loop's first curve starts where its last ends.
        self.loop = self.loops.searchsorted(curves) - 1
        self.firsts = curves.searchsorted(self.loops)
        self.previous = np.arange(len(curves)) - 1
        self.previous[self.firsts] = np.append(self.firsts[1:], len(curves)) - 1
        self.end = rows[curves, 1] + 1j * rows[curves, 2]
        self.start = self.end[self.previous]
        self.sweep = np.radians(rows[curves, 3] * (kind[curves] == ARC))
        self.radius = rows[curves, 3] * (kind[curves] == CIRCLE)
        self.points = trace(self.start, self.end, self.sweep, self.radius)
        self.areas = np.add.reduceat(swept_areas(self.start, self.end, self.sweep, self.radius), self.firsts)

    @cached_property
    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest corner [N, 3] of what each row draws or sweeps; for the grid, of them all."""
        rows, extrusions = self.rows, self.extrusions
        height = rows[self.sketches, 3][self.sketch]
        local = np.stack(np.broadcast_arrays(self.points.real, self.points.imag, height[self.curves, None]), -1)
        points = local @ self.frame[self.curves]
        shifts = (rows[extrusions, 2:] - height[extrusions, None])[..., None] * self.frame[extrusions, None, 2]

        def corner(extreme: np.ufunc) -> np.ndarray:
            found = np.zeros((len(rows), 3))
            found[self.curves] = of_curves = extreme.reduce(points, 1)
            found[self.loops] = extreme.reduceat(of_curves, self.firsts)
            found[self.sketches] = of_sketches = extreme.reduceat(of_curves, self.curves.searchsorted(self.sketches))
            found[extrusions] = of_sketches[self.sketch[extrusions]] + extreme.reduce(shifts, 1)
            found[0] = extreme.reduce(found[1:])
            return found

        return corner(np.minimum), corner(np.maximum)

    def material(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners [3] of the box around all that is added, or around everything if nothing is."""
        low, high = self.boxes
        adding = self.extrusions[self.kind[self.extrusions] < CUT].tolist() or [0]
        return low[adding].min(0), high[adding].max(0)
