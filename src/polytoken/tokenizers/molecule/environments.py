"""Ids for the substructure around each atom, as a circular fingerprint has for a whole molecule.

The hash is our own, since RDKit's might change under a trained run.
"""

import numpy as np

from polytoken.tokenizers.molecule import tables
from polytoken.tokenizers.molecule.graph import Graph

_GOLDEN, _FIRST_SHIFT, _SECOND_SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(31), np.uint64(29)
_FIELDS = tables.ENVIRONMENT_FIELDS
_PLACES = np.array([256 ** _FIELDS.index(name) if name in _FIELDS else 0 for name in tables.ATOM_FIELDS], np.uint64)


def hashes(graph: Graph) -> np.ndarray:
    """Return uint64 [N, radii]: equal where the atoms within that many bonds are alike."""
    atoms, neighbours = graph.ends.ravel(), graph.ends[::-1]
    bonds = graph.bond_ids[0].astype(np.uint64)
    rounds = [mix(graph.ids.astype(np.uint64) @ _PLACES)]
    while len(rounds) < tables.ENVIRONMENT_RADII:
        sums = mix(rounds[-1])
        np.add.at(sums, atoms, mix(rounds[-1][neighbours] + bonds).ravel())  # a sum: the atoms' order cannot matter
        rounds.append(mix(sums))
    return np.array(rounds).T


def as_ids(hashed: np.ndarray) -> np.ndarray:
    return (hashed % (tables.ENVIRONMENT_SLOTS - 1) + 1).astype(np.int16, order="C")  # 0 is blank


def mix(x: np.ndarray) -> np.ndarray:
    x = (x ^ (x >> _FIRST_SHIFT)) * _GOLDEN
    return x ^ (x >> _SECOND_SHIFT)
