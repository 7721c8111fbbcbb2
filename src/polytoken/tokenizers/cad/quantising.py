"""From millimetres to whole steps of one grid, which all operations share so that faces that met still meet."""

import warnings

import numpy as np

from polytoken.tokenizers.cad.geometry import Geometry
from polytoken.tokenizers.cad.program import ARC, CIRCLE, CUT, IS_LENGTH, JOIN, STEPS, reach

_SPARE_STEPS = 3  # for moving the centre onto the grid, and for widening an extrusion
_OVERSHOOT = 0.1  # of the part's size: how far past it a cut may go


def quantise(rows: np.ndarray, levels: int, name: str) -> tuple[Geometry, np.ndarray]:
    """Return the part in steps about its centre, and that centre [3] in millimetres."""
    drawn = Geometry(rows)
    corner, far_corner = drawn.material()
    drawn = Geometry(_shortened(drawn, corner, far_corner))
    centre = (drawn.boxes[0][0] + drawn.boxes[1][0]) / 2
    is_length = IS_LENGTH[drawn.kind]
    step_index = int(
        np.searchsorted(STEPS, abs(_about(drawn, centre)[is_length]).max() / (reach(levels) - _SPARE_STEPS))
    )
    if step_index == len(STEPS):
        raise ValueError(f"the part is too large for the coarsest grid, of {STEPS[-1]:,.0f} mm")
    step = STEPS[step_index]
    centre = corner + _rounded((centre - corner) / step) * step
    exact = _about(drawn, centre) / np.where(is_length, step, 1)
    whole = np.column_stack([drawn.kind, _rounded(exact)])
    whole[0, 1] = step_index

    flat = np.isin(drawn.kind, (ARC, CIRCLE)) & (whole[:, 3] == 0)
    whole[flat, 3] = np.sign(exact[flat, 2])
    thin = drawn.extrusions[whole[drawn.extrusions, 2] == whole[drawn.extrusions, 3]]
    _deepen(whole, exact, thin, drawn)
    rounded = Geometry(whole)
    if count := len(thin) + np.count_nonzero(flat & (drawn.kind == CIRCLE)) + np.count_nonzero(rounded.areas < 0.25):
        message = f"{count:,} of its loops and depths are thinner than the grid's step of {step:g} mm; raise levels"
        warnings.warn(f"{name}: {message}", stacklevel=2)
    return rounded, centre


def _shortened(drawn: Geometry, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """End cuts and intersections soon after the material: one that goes far past it would only coarsen the grid."""
    rows, tools = drawn.rows.copy(), drawn.kind >= CUT
    normals = drawn.frame[tools, 2]
    middle, half = normals @ (low + high) / 2, abs(normals) @ (high - low) / 2 + _OVERSHOOT * (high - low).max()
    ends = rows[tools, 2:].clip((middle - half)[:, None], (middle + half)[:, None])
    rows[tools, 2:] = np.where(ends[:, :1] < ends[:, 1:], ends, rows[tools, 2:])
    return rows


def _about(drawn: Geometry, centre: np.ndarray) -> np.ndarray:
    """Return the parameters [N, 3] with `centre` as the origin."""
    values, shift = drawn.rows[:, 1:].copy(), drawn.frame @ centre
    values[drawn.curves, :2] -= shift[drawn.curves, :2]
    values[drawn.sketches, 2:] -= shift[drawn.sketches, 2:]
    values[drawn.extrusions, 1:] -= shift[drawn.extrusions, 2:]
    return values


def _deepen(whole: np.ndarray, exact: np.ndarray, thin: np.ndarray, drawn: Geometry) -> None:
    """Give `thin` extrusions one step. Start those on a sloping face a step behind it, to bridge its rounding."""
    rows, sketches = drawn.extrusions, drawn.sketches[drawn.sketch[drawn.extrusions]]
    at_plane = abs(exact[rows, 1:] - exact[sketches, 2:]) < 1e-6  # [extrusions, 2]
    sloping = (whole[sketches, 1:3] % 90).any(1) & np.isin(drawn.kind[rows], (JOIN, CUT))
    downward = at_plane[rows.searchsorted(thin), 1]
    whole[thin, 3 - downward] += 1 - 2 * downward
    whole[rows, 2:] += at_plane * sloping[:, None] * [-1, 1]


def _rounded(values: np.ndarray) -> np.ndarray:
    """Halves go away from zero, whatever their noise, so that opposite axes agree."""
    return (np.sign(values) * np.floor(abs(values) + 0.501)).astype(np.int64)
