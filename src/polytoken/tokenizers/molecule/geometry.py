"""3D coordinates: telling them from a drawing, generating them, and radial features."""

import warnings

import numpy as np
from rdkit import Chem
from scipy import sparse
from scipy.spatial import KDTree

from polytoken.tokenizers.molecule import tables

MAX_CONFORMER_ATOMS = 200  # heavy atoms of one fragment
_SEED = 42
_FLAT = 0.01  # angstroms

_MEANS = np.linspace(tables.NEAREST, tables.CUTOFF, tables.GAUSSIANS, dtype=np.float32)
_CLASS = np.full(tables.ATOM_FIELDS["element"], tables.NEIGHBOUR_CLASSES - 1)
for _class, _elements in enumerate(tables.CLASS_ELEMENTS):
    _CLASS[list(_elements)] = _class


def place(mol: Chem.Mol, *, hydrogens: bool, conformer: bool) -> tuple[Chem.Mol, np.ndarray | None]:
    """Return `mol`, with its hydrogens as atoms if asked, and each atom's place [atoms, 3] if it has a 3D shape."""
    real = mol.GetNumConformers() > 0 and _is_real(mol)
    if real:
        mol = Chem.AddHs(mol, addCoords=True) if hydrogens else mol
        return mol, mol.GetConformer().GetPositions()
    return Chem.AddHs(mol) if hydrogens else mol, None


def _is_real(mol: Chem.Mol) -> bool:
    return np.ptp(mol.GetConformer().GetPositions()[:, 2]) > _FLAT


def radial_features(xyz: np.ndarray, elements: np.ndarray) -> np.ndarray:
    """Return [N, classes x Gaussians]: how many neighbours of each class of element lie at each distance."""
    pairs = KDTree(xyz).query_pairs(tables.CUTOFF, output_type="ndarray")  # [P, 2]
    distance = np.linalg.norm(xyz[pairs[:, 0]] - xyz[pairs[:, 1]], axis=1).astype(np.float32)[:, None]
    # Clipped, since subnormal tails slow down every product that they enter.
    exponent = np.maximum(-0.5 * ((distance - _MEANS) / (_MEANS[1] - _MEANS[0])) ** 2, -30)
    basis = np.exp(exponent) * (0.5 + 0.5 * np.cos(np.pi / tables.CUTOFF * distance))
    blocks = pairs * tables.NEIGHBOUR_CLASSES + _CLASS[elements][pairs[:, ::-1]]
    scatter = sparse.csc_array(
        (np.ones(blocks.size, np.float32), blocks.ravel(), np.arange(0, blocks.size + 1, 2)),
        (len(xyz) * tables.NEIGHBOUR_CLASSES, len(pairs)),
    )
    return (scatter @ basis).reshape(len(xyz), -1)
