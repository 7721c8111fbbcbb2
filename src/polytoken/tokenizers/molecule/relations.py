"""Bonds and hop counts as typed edges."""

import numpy as np

from polytoken.tokenizers.molecule import tables
from polytoken.tokenizers.molecule.graph import Graph

MAX_EDGES = 2**25
_DENSE_TOKENS = 200  # up to here, products of dense matrices beat sparse ones
_UNREACHABLE = tables.MAX_HOPS + 1  # as a hop count

_HOPS_BY_EXPONENT = ((1023 + 63 - np.arange(1024)) // 64).astype(np.uint8)  # a float64's exponent is stored + 1023

_KIND = {name: kind for kind, name in enumerate(tables.ATOM_RELATIONS)}
_FAR = [*(f"{hops} hops" for hops in range(2, tables.MAX_HOPS + 1)), "unreachable"]
_ATOM_KIND_BY_HOPS = np.array([_KIND[name] for name in ("self", "other", *_FAR)], np.uint8)
_KIND_BY_STEREO = np.array([0, *(_KIND.get(label.upper(), 0) for label in tables.STEREO)], np.uint8)


def between_atoms(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Return edges [2, E] and kinds [E]. A bond has its order's kind, and may also be "ring" and "E" or "Z"."""
    pairs, hops = _hop_counts(graph.ends, len(graph.ids), graph.fragment)
    unbonded = hops != 1
    order, in_ring, stereo = graph.bond_ids  # an order's id is also its relation kind
    kinds = np.array([order, in_ring * _KIND["ring"], _KIND_BY_STEREO[stereo]], np.uint8)
    layer, bond = kinds.nonzero()
    ends, kinds = graph.ends[:, bond], kinds[layer, bond]
    return (
        np.concatenate([ends, ends[::-1], pairs.compress(unbonded, axis=1)], axis=1, dtype=np.int32),
        np.concatenate([kinds, kinds, _ATOM_KIND_BY_HOPS.take(hops[unbonded])]),
    )


def between_bonds(graph: Graph, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return edges [2, E] and kinds [E] of the bonds `ends` [N, 2]; a pair's kind is its hop count."""
    from scipy import sparse

    count, atoms = len(ends), len(graph.ids)
    touches = sparse.csr_array((np.ones(2 * count), (np.arange(count).repeat(2), ends.ravel())), (count, atoms))
    links = np.array(sparse.triu(touches @ touches.T, 1).nonzero())
    pairs, hops = _hop_counts(links, count, None if graph.fragment is None else graph.fragment[ends[:, 0]])
    return pairs.astype(np.int32, copy=False), hops


def _hop_counts(links: np.ndarray, count: int, part: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs [2, E] that are at most `MAX_HOPS` links apart or unreachable, and their hop counts [E]."""
    pairs, hops = (_near_dense if count <= _DENSE_TOKENS else _near_sparse)(links, count)
    if part is None:
        return pairs, hops
    sizes = np.bincount(part)
    _check_edges(count**2 - (sizes**2).sum())
    blocks = [pairs.astype(np.int32)]
    index = np.arange(count, dtype=np.int32)
    for label in range(len(sizes)):
        inside, outside = index[part == label], index[part != label]
        blocks.append(np.array([inside.repeat(len(outside)), np.tile(outside, len(inside))]))
    pairs = np.concatenate(blocks, axis=1)
    return pairs, np.concatenate([hops, np.full(pairs.shape[1] - len(hops), _UNREACHABLE, np.uint8)])


def _near_dense(links: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    # With each link weighted 2^-64, the sum over walks is led by the shortest, whose length is read off the
    # exponent. No graph this small has 2^64 walks of one length.
    step = np.zeros((count, count))
    step[links, links[::-1]] = 2.0**-64
    step.ravel()[:: count + 1] = 1
    walks = np.linalg.matrix_power(step, tables.MAX_HOPS)
    near = walks != 0
    return np.array(near.nonzero()), _HOPS_BY_EXPONENT.take(walks[near].view(np.int64) >> 52)


def _near_sparse(links: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    from scipy import sparse

    reached = sparse.eye_array(count, dtype=bool, format="csr")
    step = sparse.csr_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    step = step + step.T + reached
    times_reached = reached.astype(np.uint8)
    for _ in range(tables.MAX_HOPS):
        reached = reached @ step
        _check_edges(reached.nnz)
        times_reached = times_reached + reached
    near = times_reached.tocoo()
    return np.array(near.coords), tables.MAX_HOPS + 1 - near.data


def _check_edges(count: int) -> None:
    if count > MAX_EDGES:
        raise ValueError(f"{count:,} related pairs are over the limit of {MAX_EDGES:,}; remove solvent or split it up")
