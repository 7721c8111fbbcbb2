"""A batch's key ranges, places and edges, checked and held as NumPy arrays for the planners."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from polytoken.kernels.reference import KINDS

FAR = 2.0**64  # the distance bias vanishes at this distance, whose square overflows float32


class Edges(NamedTuple):
    queries: np.ndarray  # [E]
    keys: np.ndarray  # [E]
    kinds: np.ndarray  # [E]
    domains: np.ndarray  # [Tq] each query's row of the table


class Samples(NamedTuple):
    """Runs of queries whose key ranges overlap. No two share a key; a query that sees nothing is in none."""

    query_start: np.ndarray  # [B]
    query_stop: np.ndarray
    key_start: np.ndarray
    key_stop: np.ndarray


class Structure(NamedTuple):
    lo: np.ndarray  # [Tq] int64
    hi: np.ndarray
    keys: int
    samples: Samples
    places: tuple[np.ndarray, np.ndarray] | None  # [3 or 4, Tq] and [3 or 4, Tk]; see `read_places`
    edges: Edges | None


def read_ranges(lo: Tensor, hi: Tensor, keys: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    first = _integers("lo", lo, (None,)).astype(np.int64)
    stop = _integers("hi", hi, first.shape).astype(np.int64)
    keys = len(first) if keys is None else keys
    if not isinstance(keys, int | np.integer) or not 0 <= keys < 2**31:
        raise ValueError(f"keys must be a count below 2**31, not {keys!r}")
    faults = {
        "ends before it starts": stop < first,
        f"leaves the {keys} keys": (first < 0) | (stop > keys),
        "lies before the previous query's; lo and hi must never decrease": (
            (np.diff(first, prepend=0) < 0) | (np.diff(stop, prepend=0) < 0)
        ),
    }
    for fault, where in faults.items():
        if where.any():
            i = where.argmax()
            raise ValueError(f"the key range [{first[i]}, {stop[i]}) of query {i} {fault}")
    return first, stop, int(keys)


def find_samples(lo: np.ndarray, hi: np.ndarray) -> Samples:
    cuts = np.append(np.flatnonzero(lo >= np.append(0, hi)[:-1]), len(lo))
    start, stop = cuts[:-1], cuts[1:]
    sighted = lo[start] < hi[start]
    start, stop = start[sighted], stop[sighted]
    return Samples(start, stop, lo[start], hi[stop - 1])


def read_places(
    coords: tuple[Tensor, Tensor],
    frames: tuple[Tensor | None, Tensor | None],
    counts: tuple[int, int],
    samples: Samples,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the places of the queries and of the keys, or None if either side has no frame at all.

    Frames become distance, which spares the kernels a comparison a pair. A token with no frame is put far from
    everything, and only if some sample holds two frames does a fourth axis set those far apart.
    """
    places, ids = [], []
    for side, xyz, frame, count, far in zip(("query", "key"), coords, frames, counts, (FAR, -FAR), strict=True):
        place = _array(f"{side} coords", xyz, (count, 3)).T.astype(np.float32, order="C")
        id_ = np.zeros(count, np.int64)
        if frame is not None:
            id_[:] = _integers(f"{side} frames", frame, (count,), (-1, 2**31))
        place[:, id_ < 0] = far
        if not np.isfinite(place).all():
            raise ValueError(f"the coords of {side} {np.isfinite(place).all(0).argmin()} are not finite")
        places.append(place)
        ids.append(id_)
    if min(id_.max(initial=-1) for id_ in ids) < 0:
        return None
    sides = list(zip(ids, (samples.query_start, samples.key_start), strict=True))
    highest = np.maximum(*(np.maximum.reduceat(id_, starts) for id_, starts in sides))
    lowest = np.minimum(*(np.minimum.reduceat(id_ % 2**32, starts) for id_, starts in sides))  # -1 becomes the greatest
    if (lowest < highest).any():
        ranks = np.split(np.unique(np.concatenate(ids), return_inverse=True)[1], counts[:1])
        places = [np.vstack([place, rank * FAR], dtype=np.float32) for place, rank in zip(places, ranks, strict=True)]
    return places[0], places[1]


def read_edges(edges: Tensor, relations: Tensor | None, domains: Tensor | None, queries: int, keys: int) -> Edges:
    pairs = _integers("edges", edges, (2, None))
    _check_bounds("the queries in edges", pairs[0], 0, queries)
    _check_bounds("the keys in edges", pairs[1], 0, keys)
    kinds = _integers("relations", relations, pairs.shape[1:], (0, KINDS))
    rows = np.zeros(queries, np.int32) if domains is None else _integers("domains", domains, (queries,), (0, 2**15))
    return Edges(pairs[0], pairs[1], kinds.astype(np.uint8, copy=False), rows.astype(np.int32))


def visible_edges(edges: Edges, lo: np.ndarray, hi: np.ndarray) -> Edges:
    """Drop the edges whose query cannot see their key."""
    queries, keys = edges.queries.astype(np.int64, copy=False), edges.keys.astype(np.int64, copy=False)
    seen = (lo[queries] <= keys) & (keys < hi[queries])
    if seen.all():
        return Edges(queries, keys, edges.kinds, edges.domains)
    return Edges(queries[seen], keys[seen], edges.kinds[seen], edges.domains)


def _array(name: str, tensor: Tensor | None, shape: tuple[int | None, ...]) -> np.ndarray:
    if not isinstance(tensor, Tensor) or not tensor.is_cpu:
        raise ValueError(f"{name} must be a CPU tensor: attention is planned on the host")
    if tensor.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, tensor.shape, strict=True)):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape [{wanted}], not {list(tensor.shape)}")
    return (tensor.detach().float() if tensor.is_floating_point() else tensor).numpy()


def _integers(
    name: str, tensor: Tensor | None, shape: tuple[int | None, ...], bounds: tuple[int, int] | None = None
) -> np.ndarray:
    array = _array(name, tensor, shape)
    if array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers")
    if bounds:
        _check_bounds(name, array, *bounds)
    return array


def _check_bounds(name: str, array: np.ndarray, first: int, stop: int) -> None:
    if array.size and (array.min() < first or array.max() >= stop):
        raise ValueError(f"{name} must lie in [{first}, {stop}), but run from {array.min()} to {array.max()}")
