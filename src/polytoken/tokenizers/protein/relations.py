"""Peptide links and bonds as typed edges."""

import numpy as np

from polytoken.tokenizers.arrays import ranges
from polytoken.tokenizers.protein import tables
from polytoken.tokenizers.protein.chains import Atoms

_LONGEST_BOND, _LONGEST_HEAVY_BOND = 1.8, 2.4  # angstroms; the second with phosphorus, sulphur or a heavier element
_KIND = {name: kind for kind, name in enumerate(tables.ATOM_RELATIONS)}


def between_residues(linked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return edges [2, E] and kinds [E] between residues that at most `REACH` peptide links join.

    Contacts are left to the distance bias, so that a structure and its sequence have the same edges.
    """
    runs = (~linked).cumsum()
    offsets = np.arange(1, 2 * tables.REACH + 2) // 2 * np.resize([-1, 1], 2 * tables.REACH + 1)  # 0, 1, -1, 2 ...
    others = np.arange(len(runs))[:, None] + offsets
    padded = np.concatenate([runs, np.full(tables.REACH, -1)])  # past either end, an index finds -1
    rows, kinds = (padded[others] == runs[:, None]).nonzero()
    return np.array([rows, rows + offsets[kinds]], np.int32), kinds.astype(np.uint8)


def between_atoms(atoms: Atoms, linked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return edges [2, E] and kinds [E]. A bond within a residue is also "same residue"."""
    from scipy.spatial import KDTree

    sizes = np.bincount(atoms.residues)
    counts, starts = sizes[atoms.residues], (sizes.cumsum() - sizes)[atoms.residues]
    rows = np.arange(len(counts)).repeat(counts)
    mates = ranges(starts, counts)

    pairs = KDTree(atoms.xyz).query_pairs(_LONGEST_HEAVY_BOND, output_type="ndarray")
    lengths = np.linalg.norm(atoms.xyz[pairs[:, 0]] - atoms.xyz[pairs[:, 1]], axis=1)
    first, second = pairs.T  # first < second
    apart = atoms.residues[second] - atoms.residues[first]
    peptide = (apart == 1) & linked[atoms.residues[second]] & (atoms.names[first] == "C") & (atoms.names[second] == "N")
    bonded = peptide | (lengths < _LONGEST_BOND) | (atoms.elements[pairs].max(1, initial=0) >= 15)
    kinds = np.select([apart == 0, peptide], [_KIND["bond"], _KIND["peptide link"]], _KIND["cross-link"])
    order = np.flatnonzero(bonded)[np.lexsort((second[bonded], first[bonded]))]  # the tree's own depends on the pose
    bonds, kinds = pairs[order].T, kinds[order]
    return (
        np.concatenate([[rows, mates], bonds, bonds[::-1]], 1).astype(np.int32),
        np.concatenate([np.where(rows == mates, _KIND["self"], _KIND["same residue"]), kinds, kinds]).astype(np.uint8),
    )
