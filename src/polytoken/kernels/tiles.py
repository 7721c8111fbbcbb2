"""The plan of the Triton path: tiles that start where samples start.

Short neighbouring samples share a tile, and a long sample is cut from its own first token. Because ranges never
decrease, the queries that see a key are a range too, so queries and keys are described alike, each as a "side".
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from polytoken.kernels.structure import Samples, Structure, visible_edges
from polytoken.kernels.transfer import capacity, pad, upload

SIZES = (16, 32, 64)
MASKS_A_TILE = 4  # up to this many visits a tile, each gets a mask, and the host need not read the edges


class Tiles(NamedTuple):
    """A tile's row: its start and stop; the start and stop of what it visits on the other side; the start and stop
    of the part of that which needs no masking; and its first entry in `slots`.
    """

    closed: Tensor  # [2, tiles, 7] query and key tiles that visit only each other: one backward pass does both
    others: Tensor  # [2, tiles, 7]
    queries: Tensor  # [3, Tq] lo, hi and domain
    keys: Tensor  # [3, Tk] the range of queries that see each key, and zeros
    query_places: Tensor  # [3 or 4, Tq]
    key_places: Tensor  # [3 or 4, Tk]
    slots: Tensor  # [2, visits] the mask of each visit of a query tile, and of a key tile; -1 for none
    masks: Tensor  # [slots, size, size] int16, a bit a kind, queries by keys
    present: Tensor  # [slots] the kinds that occur in each mask


class _Side(NamedTuple):
    rows: np.ndarray  # [tiles, 7]
    first: np.ndarray  # [tiles] the first tile visited
    visits: np.ndarray  # [tiles]


def plan_tiles(structure: Structure, device: torch.device, padded: bool) -> Tiles:
    samples, counts = structure.samples, (len(structure.lo), structure.keys)
    longest = np.maximum(samples.query_stop - samples.query_start, samples.key_stop - samples.key_start).max(initial=0)
    size = next((size for size in SIZES if longest <= size), SIZES[-1])
    runs = _pack(samples, size)
    cuts = (
        _cut(runs.query_start, runs.query_stop, counts[0], size),
        _cut(runs.key_start, runs.key_stop, counts[1], size),
    )

    tokens = [np.zeros((3, count), np.int32) for count in counts]
    tokens[0][:2] = structure.lo, structure.hi
    tokens[1][:2] = [
        np.bincount(bound, minlength=counts[1])[: counts[1]].cumsum() for bound in (structure.hi, structure.lo)
    ]
    places = structure.places or [np.zeros((3, 0), np.float32)] * 2
    if structure.edges is not None:
        tokens[0][2] = structure.edges.domains
    sides = [_describe(tokens[n][0], tokens[n][1], cuts[n], cuts[1 - n]) for n in (0, 1)]

    closed = [_closed(sides[n], sides[1 - n]) for n in (0, 1)]
    slots, masks = np.zeros((2, 0), np.int32), 0
    if structure.edges is not None:
        tile_of = [np.repeat(np.arange(len(cut) - 1, dtype=np.int32), np.diff(cut)) for cut in cuts]
        slots, masks = _assign_slots(structure, sides, tile_of)
        slots, masks = pad(slots, capacity(slots.shape[1], padded), 1), capacity(masks, padded)
    tables = [
        _stack([side.rows[of_side == wanted] for side, of_side in zip(sides, closed, strict=True)], padded)
        for wanted in (True, False)
    ]
    uploaded = [upload(array, device) for array in (*tables, *tokens, *places, slots)]
    blank = (
        torch.zeros(masks, size, size, dtype=torch.int16, device=device),
        torch.zeros(masks, dtype=torch.int32, device=device),
    )
    layout = Tiles._make([*uploaded, *blank])
    if structure.edges is not None and masks:
        from polytoken.kernels.attention_triton import fill_masks

        # An edge lies in slots[0, visit[query] + tile[key]], at row inside[query] and column inside[key].
        inside = [np.arange(count) - cut[tile] for count, cut, tile in zip(counts, cuts, tile_of, strict=True)]
        visit = (sides[0].rows[:, 6] - sides[0].first)[tile_of[0]]
        addresses = [np.stack(pair, 1).astype(np.int32) for pair in ((visit, inside[0]), (tile_of[1], inside[1]))]
        edges = structure.edges
        ends = [end.astype(np.int32, copy=False) for end in (edges.queries, edges.keys)]
        fill_masks(layout, *(upload(array, device) for array in (*ends, edges.kinds, *addresses)))
    return layout


def _pack(samples: Samples, size: int) -> Samples:
    """Join adjacent samples for as long as their queries and their keys each fit one tile."""
    query_start, query_stop, key_start, key_stop = samples
    # Tokens between two samples may hold anything, as in a cache, so no tile spans a gap.
    gap = (query_start != np.roll(query_stop, 1)) | (key_start != np.roll(key_stop, 1))
    shift = np.cumsum(gap) * size
    following = np.minimum(
        np.searchsorted(query_stop + shift, query_start + shift + size, "right"),
        np.searchsorted(key_stop + shift, key_start + shift + size, "right"),
    ).tolist()
    firsts = [0]
    while firsts[-1] < len(following):
        firsts.append(max(following[firsts[-1]], firsts[-1] + 1))
    first, last = np.array(firsts)[:-1], np.array(firsts)[1:] - 1
    return Samples(query_start[first], query_stop[last], key_start[first], key_stop[last])


def _cut(starts: np.ndarray, stops: np.ndarray, total: int, size: int) -> np.ndarray:
    """Return the bounds [tiles + 1] of tiles that cover the runs and the gaps between them."""
    bounds = np.concatenate([[0], np.stack([starts, stops], 1).ravel(), [total]])
    tiles = -(-np.diff(bounds) // size)
    return np.append(np.repeat(bounds[:-1], tiles) + size * _ranks(tiles), total)


def _ranks(counts: np.ndarray) -> np.ndarray:
    """Concatenate range(n) for each n."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _describe(lo: np.ndarray, hi: np.ndarray, cuts: np.ndarray, other_cuts: np.ndarray) -> _Side:
    start, stop = cuts[:-1], cuts[1:]
    sighted = lo[start] < hi[start]  # of a whole tile or of none of it
    first = np.searchsorted(other_cuts, lo[start], "right") - 1
    visits = (np.searchsorted(other_cuts, hi[stop - 1]) - first) * sighted
    visited = other_cuts[first] * sighted, hi[stop - 1] * sighted
    rows = np.stack([start, stop, *visited, lo[stop - 1], hi[start], np.cumsum(visits) - visits], 1)
    return _Side(rows.astype(np.int32), first, visits)


def _closed(side: _Side, other: _Side) -> np.ndarray:
    closed = side.visits == 1
    closed[closed] = other.visits[side.first[closed]] == 1
    return closed


def _assign_slots(structure: Structure, sides: list[_Side], tile_of: list[np.ndarray]) -> tuple[np.ndarray, int]:
    """Number the visits that need a mask. Return `slots` of Tiles, and how many masks there are."""
    assert structure.edges is not None
    queries, keys = sides
    visit = queries.rows[:, 6] - queries.first  # plus a key tile, the place of that visit
    related = np.ones(queries.visits.sum(), bool)
    if len(related) > MASKS_A_TILE * len(queries.rows):
        edges = visible_edges(structure.edges, structure.lo, structure.hi)
        related[:] = False
        related[visit[tile_of[0][edges.queries]] + tile_of[1][edges.keys]] = True
    masked = np.flatnonzero(related)
    query_tile = np.searchsorted(queries.rows[:, 6], masked, "right") - 1
    key_tile = masked - visit[query_tile]
    slots = np.full((2, len(related)), -1, np.int32)
    slots[0, masked] = slots[1, (keys.rows[:, 6] - keys.first)[key_tile] + query_tile] = np.arange(len(masked))
    return slots, len(masked)


def _stack(sides: list[np.ndarray], padded: bool) -> np.ndarray:
    """A row of zeros is a tile with nothing to do."""
    length = capacity(max(map(len, sides)), padded)
    return np.stack([pad(rows, length) for rows in sides])
