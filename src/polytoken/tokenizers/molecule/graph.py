"""An RDKit molecule -> arrays of atoms and bonds, in the ids of `tables`."""

import warnings
from dataclasses import dataclass

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdCIPLabeler

from polytoken.tokenizers.molecule import tables

_MAX_CIP_STEPS = 2_000_000  # about a second; highly symmetric cages never finish
_COLUMN = {name: column for column, name in enumerate(tables.ATOM_FIELDS)}
_LARGEST_ID = np.array(list(tables.ATOM_FIELDS.values()), np.int16) - 1
_HYBRIDISATION = dict.fromkeys(Chem.HybridizationType.values.values(), 0) | {
    Chem.HybridizationType.names[name]: i for i, name in enumerate(tables.HYBRIDISATIONS, 1)
}
_STEREO = {label: i for i, label in enumerate(tables.STEREO, 1)}
_STEREO_GROUP = {Chem.StereoGroupType.names[name]: i for i, name in enumerate(tables.STEREO_GROUPS, 1)}
_BOND = {
    kind: tables.BONDS.index(name.lower() if name.lower() in tables.BONDS else "other")
    for name, kind in Chem.BondType.names.items()
}
_OPPOSITE = {1: ((0, 2), (1, 3)), 2: ((0, 1), (2, 3)), 3: ((0, 3), (1, 2))}  # ligands of @SP1, @SP2 and @SP3
_DOUBLE, _TRIPLE = tables.BONDS.index("double"), tables.BONDS.index("triple")

# What a bond adds to the counts of the atom at one end, by the other end's element and by its own kind.
_BY_ELEMENT = np.zeros((tables.ATOM_FIELDS["element"], len(_COLUMN)), np.int16)
_BY_ELEMENT[2:, _COLUMN["degree"]] = 1
for _name, _elements in {"hydrogens": [1], "nitrogens": [7], "oxygens": [8], "halogens": [9, 17, 35, 53]}.items():
    _BY_ELEMENT[_elements, _COLUMN[_name]] = 1
_BY_BOND = np.zeros((len(tables.BONDS), 2, len(_COLUMN)), np.int16)  # [kind, in ring, F]
_BY_BOND[_DOUBLE, :, _COLUMN["double bonds"]] = _BY_BOND[_TRIPLE, :, _COLUMN["triple bonds"]] = 1
_BY_BOND[:, 1, _COLUMN["ring bonds"]] = 1


@dataclass(frozen=True)
class Graph:
    ids: np.ndarray  # [N, F] by `tables.ATOM_FIELDS`
    source: np.ndarray  # [N] indices into the RDKit molecule
    ends: np.ndarray  # [2, bonds] indices into `ids`
    bond_ids: np.ndarray  # [3, bonds] kind, in ring, stereo
    fragments: int
    stereo_groups: int


def describe(mol: Chem.Mol, *, hydrogens: bool) -> Graph:
    """Return the atoms and bonds of `mol`. Unless `hydrogens`, those bonded to one heavy atom are left out."""
    atoms, bonds = atoms_of(mol), bonds_of(mol)
    count = len(atoms)

    begin, end, kind, in_ring, stereo = bond_table = np.array(
        [
            *ends_of(bonds),
            [_BOND[kind] for kind in map(Chem.Bond.GetBondType, bonds)],
            list(map(Chem.Bond.IsInRing, bonds)),
            [0] * len(bonds),
        ],
        np.intp,
    )
    ids = np.zeros((count, len(_COLUMN)), np.int16)
    elements = [element or tables.WILDCARD for element in map(Chem.Atom.GetAtomicNum, atoms)]
    ids[:, _COLUMN["element"]] = elements
    ids[:, _COLUMN["hydrogens"]] = list(map(Chem.Atom.GetTotalNumHs, atoms))
    ids[:, _COLUMN["aromatic"]] = list(map(Chem.Atom.GetIsAromatic, atoms))
    ids[:, _COLUMN["ring size"]] = list(map(mol.GetRingInfo().MinAtomRingSize, range(count)))
    ids[:, _COLUMN["hybridisation"]] = [_HYBRIDISATION[h] for h in map(Chem.Atom.GetHybridization, atoms)]
    if any(charges := list(map(Chem.Atom.GetFormalCharge, atoms))):
        ids[:, _COLUMN["charge"]] = [2 * abs(charge) - (charge < 0) for charge in charges]
    if any(isotopes := list(map(Chem.Atom.GetIsotope, atoms))):
        ids[:, _COLUMN["isotope"]] = np.minimum(isotopes, _LARGEST_ID[_COLUMN["isotope"]])
    if any(radicals := list(map(Chem.Atom.GetNumRadicalElectrons, atoms))):
        ids[:, _COLUMN["radicals"]] = radicals
    stereo_groups = _label_stereo(mol, atoms, bonds, ids, stereo)

    ends = bond_table[:2]
    np.add.at(ids, ends, _BY_ELEMENT[ids[ends[::-1], 0]] + _BY_BOND[kind, in_ring])
    source = np.arange(count)
    if 1 in elements:
        is_hydrogen = ids[:, 0] == 1
        ids[is_hydrogen, _COLUMN["hybridisation"]] = 0  # RDKit's value depends on who added the atom
        mass = ids[:, _COLUMN["isotope"]]
        np.add.at(ids[:, _COLUMN["heavy hydrogens"]], ends, (is_hydrogen * ((mass == 2) + 5 * (mass == 3)))[ends[::-1]])
        if not hydrogens:
            kept = ~(is_hydrogen & (ids[:, _COLUMN["degree"]] == 1) & (ids[:, _COLUMN["hydrogens"]] == 0))
            ids, source, bond_table = ids[kept], source[kept], bond_table[:, kept[begin] & kept[end]]
            ends = (np.cumsum(kept) - 1)[bond_table[:2]]
    fragments = len(Chem.GetMolFrags(mol))
    return Graph(np.minimum(ids, _LARGEST_ID), source, ends, bond_table[2:], fragments, stereo_groups)


# Mapping methods over lists costs a fraction of RDKit's own iterators.
def atoms_of(mol: Chem.Mol) -> list[Chem.Atom]:
    return list(map(mol.GetAtomWithIdx, range(mol.GetNumAtoms())))


def bonds_of(mol: Chem.Mol) -> list[Chem.Bond]:
    return list(map(mol.GetBondWithIdx, range(mol.GetNumBonds())))


def ends_of(bonds: list[Chem.Bond]) -> tuple[list[int], list[int]]:
    return list(map(Chem.Bond.GetBeginAtomIdx, bonds)), list(map(Chem.Bond.GetEndAtomIdx, bonds))


def _label_stereo(
    mol: Chem.Mol, atoms: list[Chem.Atom], bonds: list[Chem.Bond], ids: np.ndarray, bond_stereo: np.ndarray
) -> int:
    """Fill in CIP labels, which unlike chiral tags do not depend on atom order. Return the count of stereo groups."""
    centres = [i for i, tag in enumerate(map(Chem.Atom.GetChiralTag, atoms)) if tag]
    axes = [i for i, tag in enumerate(map(Chem.Bond.GetStereo, bonds)) if tag]
    if not centres and not axes:
        return 0
    try:
        rdCIPLabeler.AssignCIPLabels(mol, maxRecursiveIterations=_MAX_CIP_STEPS)
    except RuntimeError:
        warnings.warn("the molecule is too symmetric for CIP rules; its stereochemistry is left out", stacklevel=2)
        return 0
    for i in axes:
        if bonds[i].HasProp("_CIPCode"):
            bond_stereo[i] = _STEREO.get(bonds[i].GetProp("_CIPCode"), 0)
            ids[[bonds[i].GetBeginAtomIdx(), bonds[i].GetEndAtomIdx()], _COLUMN["stereo"]] = bond_stereo[i]
    for i in centres:
        if atoms[i].HasProp("_CIPCode"):
            ids[i, _COLUMN["stereo"]] = _STEREO.get(atoms[i].GetProp("_CIPCode"), 0)
        elif atoms[i].GetChiralTag() == Chem.ChiralType.CHI_SQUAREPLANAR and atoms[i].GetDegree() == 4:
            ids[i, _COLUMN["stereo"]] = _square_planar(mol, atoms[i])
    groups = [group for group in mol.GetStereoGroups() if group.GetGroupType() in _STEREO_GROUP]
    for group in groups:
        ids[[atom.GetIdx() for atom in group.GetAtoms()], _COLUMN["stereo group"]] = _STEREO_GROUP[group.GetGroupType()]
    return len(groups)


def _square_planar(mol: Chem.Mol, centre: Chem.Atom) -> int:
    """Return "trans" if two like ligands face each other, and otherwise "cis"."""
    pairing = _OPPOSITE.get(centre.GetPropsAsDict(True).get("_chiralPermutation"))
    if pairing is None:
        return 0
    ranks = Chem.CanonicalRankAtoms(mol, breakTies=False, includeChirality=False)
    ligands = [ranks[bond.GetOtherAtomIdx(centre.GetIdx())] for bond in centre.GetBonds()]
    return _STEREO["trans" if any(ligands[a] == ligands[b] for a, b in pairing) else "cis"]


def bond_tokens(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Return ids [N, F] and atoms [N, 2] of each bond, then of each atom without one, as a bond to itself."""
    lone = np.setdiff1d(np.arange(len(graph.ids)), graph.ends)
    ends = np.concatenate([graph.ends, [lone, lone]], axis=1).T
    # A bond has no direction, so its atoms go in the order of their ids.
    rank = np.unique(graph.ids, axis=0, return_inverse=True)[1].ravel()
    ends = np.take_along_axis(ends, np.argsort(rank[ends], axis=1), axis=1)
    own = np.pad(graph.bond_ids.T, ((0, len(lone)), (0, 0)))
    return np.hstack([own, graph.ids[ends].reshape(len(ends), -1)], dtype=np.int16), ends


def labels(ids: np.ndarray) -> list[str]:
    """Return a label for each atom or bond token: `c`, `N+`, `C (S)`, `C=O`."""
    width = len(_COLUMN)
    if ids.shape[1] == width:
        return [_atom_label(row) for row in ids.tolist()]
    signs = dict(enumerate(("", "-", "=", "#", ":", "<>", "~")))
    return [
        _atom_label(row[-2 * width : -width]) + (signs[row[0]] + _atom_label(row[-width:]) if row[0] else "")
        for row in ids.tolist()
    ]


def _atom_label(row: list[int]) -> str:
    atom = dict(zip(_COLUMN, row, strict=True))
    symbol = "*" if atom["element"] == tables.WILDCARD else Chem.GetPeriodicTable().GetElementSymbol(atom["element"])
    label = f"{atom['isotope'] or ''}{symbol.lower() if atom['aromatic'] else symbol}"
    if atom["charge"]:
        size = (atom["charge"] + 1) // 2
        label += f"{'-' if atom['charge'] % 2 else '+'}{size if size > 1 else ''}"
    return f"{label} ({tables.STEREO[atom['stereo'] - 1]})" if atom["stereo"] else label
