"""Wildman and Crippen's shares of logP and refractivity, as RDKit gives them, remembered by kind of atom.

RDKit searches each molecule for a hundred patterns, which takes longer than all the rest of tokenizing it. No pattern
looks past an atom's neighbours, or an oxygen's second neighbours, so a few thousand kinds cover a library.
"""

from itertools import accumulate, chain
from math import factorial
from struct import pack
from typing import Any

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors

from polytoken.tokenizers.molecule import tables
from polytoken.tokenizers.molecule.environments import mix
from polytoken.tokenizers.molecule.graph import Graph

_FIELDS = ("element", "charge", "aromatic", "hydrogens")  # a neighbour's hydrogens do not count
_PLACES = np.array([256 ** _FIELDS.index(name) if name in _FIELDS else 0 for name in tables.ATOM_FIELDS], np.uint64)
_AS_NEIGHBOUR, _BOND_PLACE = np.uint64(256**3 - 1), np.uint64(256**4)
_DEGREE, _HYDROGENS = map(list(tables.ATOM_FIELDS).index, ("degree", "hydrogens"))
_MOST_MATCHES = 1000  # RDKit's own limit
_ORDERS = np.array(list(map(factorial, range(tables.ATOM_FIELDS["degree"]))))
_BY_HYDROGENS = np.array([*range(tables.ATOM_FIELDS["hydrogens"] - 1), _MOST_MATCHES])
_MOST_KINDS = 2**16

# A kind's two shares as float64: alone, in the molecule with hydrogen atoms, and those of each of its hydrogens.
_KNOWN: dict[int, tuple[bytes, bytes, bytes]] = {}


def shares(mol: Chem.Mol, kinds: list[int]) -> tuple[np.ndarray, list[float]]:
    """Return each atom's two shares [N, 2] of a molecule with no hydrogen atoms, and the two totals with them.

    `kinds` are its atoms', or empty if they are not known.
    """
    rows: list[Any] = list(map(_KNOWN.get, kinds))
    if not rows or None in rows:
        rows = _from_rdkit(mol)
        if len(_KNOWN) < _MOST_KINDS:
            _KNOWN.update(zip(kinds, rows, strict=False))
    values = np.frombuffer(b"".join(chain(*zip(*rows, strict=True)))).reshape(-1, 2)
    # Summed in RDKit's order, to the last bit.
    return values[: len(rows)], values[len(rows) :].cumsum(0)[-1].tolist() if rows else [0, 0]


def kinds_of(graph: Graph, sizes: list[int]) -> list[list[int]]:
    """Return a hash of all that the patterns see of each atom, for each of the molecules that `graph` joins.

    A molecule gets none if its shares could depend on more: if a count has reached its field's limit, or if RDKit
    could stop searching it for a pattern, which matches an atom at most once for each order of its neighbours.
    """
    own = graph.ids.astype(np.uint64) @ _PLACES
    atoms, neighbours = graph.ends.ravel(), graph.ends[::-1]
    bonds = graph.bond_ids[0] * _BOND_PLACE
    near = mix(own)
    np.add.at(near, atoms, mix((own & _AS_NEIGHBOUR)[neighbours] + bonds).ravel())
    near = mix(near)
    far = near.copy()
    np.add.at(far, atoms, mix(near[neighbours] + bonds).ravel())
    kinds, starts = np.where(graph.ids[:, 0] == 8, far, near).tolist(), [0, *accumulate(sizes[:-1])]
    matches = np.add.reduceat(_ORDERS[graph.ids[:, _DEGREE]] + _BY_HYDROGENS[graph.ids[:, _HYDROGENS]], starts).tolist()
    return [kinds[at : at + n] * (most < _MOST_MATCHES) for at, n, most in zip(starts, sizes, matches, strict=True)]


def _from_rdkit(mol: Chem.Mol) -> list[tuple[bytes, bytes, bytes]]:
    filled = Chem.AddHs(mol)
    bare, every = (
        [pack("2d", *pair) for pair in rdMolDescriptors._CalcCrippenContribs(x, True)] for x in (mol, filled)
    )
    hydrogens = [b""] * len(bare)
    for index in range(len(bare), len(every)):
        hydrogens[filled.GetAtomWithIdx(index).GetNeighbors()[0].GetIdx()] += every[index]
    return list(zip(bare, every, hydrogens, strict=False))
