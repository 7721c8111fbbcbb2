"""3D coordinates: telling them from a drawing, and radial features."""

import warnings

import numpy as np
from rdkit import Chem

from polytoken.tokenizers.arrays import radial_basis
from polytoken.tokenizers.molecule import conformers, graph, tables

MAX_PAIRS = 2**21  # within the cutoff; dense matter has about 30 an atom
_FLAT = 0.01  # angstroms
_SHORTEST, _USUAL, _LONGEST_IN_PLANE, _LONGEST = 0.7, 0.97, 1.1, 1.35  # bond lengths, in sums of covalent radii
_RADIUS = np.array([0.76, *map(Chem.GetPeriodicTable().GetRcovalent, range(1, 119))])

_MEANS = np.linspace(tables.NEAREST, tables.CUTOFF, tables.GAUSSIANS, dtype=np.float32)
_CLASS = np.full(tables.ATOM_FIELDS["element"], tables.NEIGHBOUR_CLASSES - 1)
for _class, _elements in enumerate(tables.CLASS_ELEMENTS):
    _CLASS[list(_elements)] = _class


def place(mol: Chem.Mol, *, hydrogens: bool, conformer: bool) -> tuple[Chem.Mol, np.ndarray | None]:
    """Return `mol`, with its hydrogens as atoms if asked, and its atoms' places in angstroms if it has a shape."""
    own = _own_shape(mol) if mol.GetNumConformers() else None
    if own is None:
        return Chem.AddHs(mol) if hydrogens else mol, conformers.generate(mol) if conformer else None
    if not hydrogens:
        return mol, own
    mol.GetConformer().SetPositions(own)
    mol.GetConformer().Set3D(True)
    mol = Chem.AddHs(mol, addCoords=True)
    return mol, mol.GetConformer().GetPositions()


def _own_shape(mol: Chem.Mol) -> np.ndarray | None:
    """Return the input's coordinates unless they are a drawing. Files label drawings 3D too, so geometry decides."""
    xyz = mol.GetConformer().GetPositions()
    if not (np.abs(xyz) < 1e9).all():
        raise ValueError("the coordinates are not all finite")
    level = np.ptp(xyz[:, 2]) < _FLAT
    if level and not mol.GetConformer().Is3D():
        return None
    atoms = graph.atoms_of(mol)
    begin, end = np.array(graph.ends_of(graph.bonds_of(mol)), np.intp)
    if not len(begin):
        return xyz if len(np.unique(xyz, axis=0)) == len(xyz) else None

    radii = _RADIUS[list(map(Chem.Atom.GetAtomicNum, atoms))]
    lengths = np.linalg.norm(xyz[begin] - xyz[end], axis=1)
    stretch = lengths / (radii[begin] + radii[end])
    scale = np.median(stretch)
    in_angstroms = _SHORTEST < scale < _LONGEST
    centred = xyz - xyz.mean(0)
    if np.abs(centred @ np.linalg.eigh(centred.T @ centred)[1][:, 0]).max() > _FLAT and scale > 0:
        if in_angstroms:
            return xyz
        warnings.warn(f"bonds are {scale:.2g} times their length in angstroms; coordinates are rescaled", stacklevel=2)
        return xyz * _USUAL / scale

    # Some molecules are flat. A drawing gives itself away by a flattened tetrahedron or by its equal bonds.
    tetrahedral = [atom.GetDegree() for atom in atoms if atom.GetAtomicNum() == 6 and atom.GetTotalDegree() == 4]
    if not in_angstroms or max(tetrahedral, default=0) > 2:
        return None
    if level:  # in the plane of the page, only hydrogens at their true, short distance prove a shape
        return xyz if stretch.max() < _LONGEST_IN_PLANE and not any(map(Chem.Atom.GetTotalNumHs, atoms)) else None
    return xyz if len(tetrahedral) < 4 or np.ptp(lengths) > _FLAT / 10 else None


def radial_features(xyz: np.ndarray, elements: np.ndarray) -> np.ndarray:
    """Return [N, classes x Gaussians]: how many neighbours of each class of element lie at each distance."""
    from scipy import sparse
    from scipy.spatial import KDTree

    tree = KDTree(xyz)
    if len(xyz) ** 2 > 2 * MAX_PAIRS and tree.count_neighbors(tree, tables.CUTOFF) > 2 * MAX_PAIRS:
        raise ValueError("the atoms lie on top of each other")
    pairs = tree.query_pairs(tables.CUTOFF, output_type="ndarray")  # [P, 2]
    distance = np.linalg.norm(xyz[pairs[:, 0]] - xyz[pairs[:, 1]], axis=1).astype(np.float32)[:, None]
    basis = radial_basis(distance, _MEANS, tables.CUTOFF)
    blocks = pairs * tables.NEIGHBOUR_CLASSES + _CLASS[elements][pairs[:, ::-1]]
    scatter = sparse.csc_array(
        (np.ones(blocks.size, np.float32), blocks.ravel(), np.arange(0, blocks.size + 1, 2)),
        (len(xyz) * tables.NEIGHBOUR_CLASSES, len(pairs)),
    )
    return (scatter @ basis).reshape(len(xyz), -1)
