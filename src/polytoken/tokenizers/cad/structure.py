"""What a model reads of a program beside its ids: features, positions and relations."""

import math

import numpy as np

from polytoken.tokenizers.arrays import ranges
from polytoken.tokenizers.cad.geometry import Geometry
from polytoken.tokenizers.cad.program import HOLE, NEW, SKETCH, STEPS

# Append-only, each with its starting bias. A name says what the key is to the query, and is followed by its reverse.
RELATIONS = {
    "previous curve": 0.5,
    "next curve": 0.5,
    "owner": 1.0,
    "member": 1.0,
    "outline": 0.5,
    "hole": 0.5,
    "swept": 1.0,
    "sweeper": 1.0,
    "earlier extrusion": 0.5,
    "later extrusion": 0.5,
    "earlier overlapping loop": 1.0,
    "later overlapping loop": 1.0,
}
FEATURES = 22
MAX_SWEPT = 1_000_000  # pairs of an extrusion and a token of its sketch
_EXTRUSIONS_RELATED = 16  # on each side
_LOOPS_TRIED = 8  # the nearest to each loop, of which those that overlap it are related


def features(part: Geometry) -> np.ndarray:
    """Return [N, FEATURES]: each row's box, normal, chord, sweep, size and time, the part's size, and its box
    again in its own sketch's axes.
    """
    (low, high), curves, extrusions = part.boxes, part.curves, part.extrusions
    corner, far_corner = part.material()
    half = max((far_corner - corner).max() / 2, 1)
    chord = part.end - part.start
    found = np.zeros((len(low), FEATURES), np.float32)
    found[:, 0:3] = (low + high - corner - far_corner) / half
    found[:, 3:6] = (high - low) / half
    found[1:, 6:9] = part.frame[1:, 2]
    found[curves, 9:12] = (
        np.einsum("ni,nij->nj", np.column_stack([chord.real, chord.imag]), part.frame[curves, :2]) / half
    )
    found[curves, 12] = part.sweep / np.pi

    signed = np.where(part.kind[part.loops] == HOLE, -1, 1) * abs(part.areas)
    found[curves, 13] = abs(np.diff(part.points)).sum(1) / half
    found[part.loops, 13] = abs(part.areas) ** 0.5 / half
    found[part.sketches, 13] = np.bincount(part.sketch[part.loops], signed).clip(0) ** 0.5 / half
    found[extrusions, 13] = (part.rows[extrusions, 3] - part.rows[extrusions, 2]) / half
    found[extrusions, 14] = np.linspace(-1, 1, len(extrusions))
    found[:, 15] = math.log10(2 * half * STEPS[part.rows[0, 1]] / 100)
    found[:, 16:19] = np.einsum("nij,nj->ni", part.frame, found[:, 0:3])
    found[:, 19:22] = np.einsum("nij,nj->ni", abs(part.frame), found[:, 3:6])
    return found.clip(-8, 8)  # a tool may be far wider than the part


def positions(part: Geometry) -> np.ndarray:
    """Return [N, 3]: each row's index, the count of sketches and extrusions so far, and the number of its sketch."""
    history = np.cumsum((part.kind == SKETCH) | (part.kind >= NEW))
    return np.column_stack([np.arange(len(history)), history, part.sketch]).astype(np.int32)


def relations(part: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges [2, E] and their kinds [E]."""
    curves, loops, extrusions = part.curves, part.loops, part.extrusions
    in_chain, is_hole = part.previous != np.arange(len(curves)), part.kind[loops] == HOLE
    outlines = loops[~is_hole]

    # A sketch's rows are its own and the loops and curves that follow it.
    members = np.concatenate([loops, curves])
    sizes = (np.bincount(part.sketch[members]) + 1)[part.sketch[extrusions]]
    if sizes.sum() > MAX_SWEPT:
        raise ValueError(f"the part's extrusions sweep more curves in all than the limit of {MAX_SWEPT:,}")
    swept = ranges(part.sketches[part.sketch[extrusions]], sizes)
    later, gap = np.nonzero(np.arange(len(extrusions))[:, None] > np.arange(_EXTRUSIONS_RELATED))

    pairs = [
        (curves[in_chain], curves[part.previous[in_chain]]),
        (members, np.concatenate([part.sketches[part.sketch[loops]], loops[part.loop]])),
        (loops[is_hole], outlines[outlines.searchsorted(loops[is_hole]) - 1]),
        (extrusions.repeat(sizes), swept),
        (extrusions[later], extrusions[later - gap - 1]),
        _overlapping(part),
    ]
    directed = [way for pair in pairs for way in (pair, pair[::-1])]
    kinds = np.arange(len(directed), dtype=np.uint8).repeat([len(queries) for queries, _ in directed])
    return np.concatenate(directed, 1, dtype=np.int32), kinds


def _overlapping(part: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of parallel loops whose boxes overlap along the normal; the first is extruded later."""
    from scipy.spatial import KDTree

    flat, sketch = np.stack([part.points.real, part.points.imag], -1), part.sketch[part.loops]
    low, high = np.minimum.reduceat(flat.min(1), part.firsts), np.maximum.reduceat(flat.max(1), part.firsts)
    angles = part.rows[part.sketches[sketch], 1:3]
    places = np.column_stack([(low + high).round(6), angles * 1e9])  # other directions lie far away
    nearest = KDTree(places).query(places, range(1, min(_LOOPS_TRIED + 1, len(places)) + 1))[1]
    a, b = np.arange(len(places)).repeat(nearest.shape[1]), nearest.ravel()

    first_use = np.full(len(part.sketches), len(part.rows))
    np.minimum.at(first_use, part.sketch[part.extrusions], part.extrusions)
    time = first_use[sketch]
    shared = np.minimum(high[a], high[b]) - np.maximum(low[a], low[b])
    kept = (time[a] != time[b]) & (angles[a] == angles[b]).all(1) & (shared > 1e-6).all(1)
    later, earlier = np.divmod(
        np.unique(np.where(time[a] > time[b], a * len(low) + b, b * len(low) + a)[kept]), len(low)
    )
    return part.loops[later], part.loops[earlier]
