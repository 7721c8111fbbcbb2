"""Ids for the substructure around each atom, as a circular fingerprint has for a whole molecule.

The hash is our own, since RDKit's might change under a trained run.
"""

import numpy as np

from polytoken.tokenizers.molecule import tables
from polytoken.tokenizers.molecule.graph import Graph

_FIELDS = [list(tables.ATOM_FIELDS).index(name) for name in tables.ENVIRONMENT_FIELDS]
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_PLACES = np.uint64(256) ** np.arange(len(_FIELDS), dtype=np.uint64)


def hashes(graph: Graph) -> np.ndarray:
    """Return uint64 [N, radii]: equal where the atoms within that many bonds are alike."""
    atoms, neighbours = graph.ends.ravel(), graph.ends[::-1].ravel()
    bonds = np.tile(graph.bond_ids[0], 2).astype(np.uint64)
    rounds = [_mix(graph.ids[:, _FIELDS].astype(np.uint64) @ _PLACES)]
    while len(rounds) < tables.ENVIRONMENT_RADII:
        sums = _mix(rounds[-1])
        np.add.at(sums, atoms, _mix(rounds[-1][neighbours] + bonds))  # a sum, so that the atoms' order cannot matter
        rounds.append(_mix(sums))
    return np.stack(rounds, 1)


def as_ids(hashed: np.ndarray) -> np.ndarray:
    return (hashed % np.uint64(tables.ENVIRONMENT_SLOTS - 1) + np.uint64(1)).astype(np.int16)  # 0 is blank


def _mix(x: np.ndarray) -> np.ndarray:
    x = (x ^ (x >> np.uint64(31))) * _GOLDEN
    return x ^ (x >> np.uint64(29))
