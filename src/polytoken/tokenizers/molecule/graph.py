"""An RDKit molecule -> arrays of atoms and bonds, in the ids of `tables`."""

import struct
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdqueries

from polytoken.tokenizers.molecule import tables
from polytoken.tokenizers.molecule.stereo import Stereo

_COLUMN = {name: column for column, name in enumerate(tables.ATOM_FIELDS)}
_LARGEST_ID = np.array(list(tables.ATOM_FIELDS.values()), np.int16) - 1

# From RDKit's numbers to ours, as tables for `bytes.translate`.
_ELEMENT = bytes(number if 0 < number < tables.WILDCARD else tables.WILDCARD for number in range(256))
_HYBRIDISATION, _BOND = bytearray(256), bytearray([tables.BONDS.index("other")] * 256)
for _id, _name in enumerate(tables.HYBRIDISATIONS, 1):
    _HYBRIDISATION[Chem.HybridizationType.names[_name]] = _id
for _id, _name in enumerate(tables.BONDS[1:-1], 1):
    _BOND[Chem.BondType.names[_name.upper()]] = _id

_UNUSUAL = rdqueries.FormalChargeEqualsQueryAtom(0, negate=True)
_UNUSUAL.ExpandQuery(rdqueries.IsotopeGreaterQueryAtom(0), Chem.CompositeQueryType.COMPOSITE_OR)
_UNUSUAL.ExpandQuery(rdqueries.NumRadicalElectronsGreaterQueryAtom(0), Chem.CompositeQueryType.COMPOSITE_OR)

# An atom's counts are the bytes of one integer, so that a bond adds to all of them at once.
_COUNTED = ("degree", "hydrogens", "nitrogens", "oxygens", "halogens", "double bonds", "triple bonds", "ring bonds")
_ONE = {name: 1 << 8 * place for place, name in enumerate(_COUNTED)}
_BY_NEIGHBOUR = [_ONE["degree"]] * 256
_BY_NEIGHBOUR[1] = _ONE["hydrogens"]
for _element, _name in {7: "nitrogens", 8: "oxygens", **dict.fromkeys((9, 17, 35, 53), "halogens")}.items():
    _BY_NEIGHBOUR[_element] += _ONE[_name]
_BY_BOND = [(_ONE.get(f"{name} bonds", 0), _ONE.get(f"{name} bonds", 0) + _ONE["ring bonds"]) for name in tables.BONDS]
_MOST_BONDS = 127  # of one atom, so that no count overflows its byte


@dataclass(frozen=True)
class Graph:
    ids: np.ndarray  # [N, F] by `tables.ATOM_FIELDS`
    source: np.ndarray  # [N] indices into the RDKit molecule
    ends: np.ndarray  # [2, bonds] indices into `ids`
    bond_ids: np.ndarray  # [3, bonds] kind, in ring, stereo
    fragments: int
    fragment: np.ndarray | None  # [N] each atom's fragment, where there are several


# Mapping methods over lists costs a fraction of RDKit's own iterators.
def atoms_of(mol: Chem.Mol) -> list[Chem.Atom]:
    return list(map(mol.GetAtomWithIdx, range(mol.GetNumAtoms())))


def bonds_of(mol: Chem.Mol) -> list[Chem.Bond]:
    return list(map(mol.GetBondWithIdx, range(mol.GetNumBonds())))


def ends_of(bonds: list[Chem.Bond]) -> tuple[list[int], list[int]]:
    return list(map(Chem.Bond.GetBeginAtomIdx, bonds)), list(map(Chem.Bond.GetEndAtomIdx, bonds))


def describe(
    mol: Chem.Mol, atoms: list[Chem.Atom], bonds: list[Chem.Bond], stereo: Stereo, *, hydrogens: bool
) -> Graph:
    """Return the atoms and bonds of `mol`. Unless `hydrogens`, those bonded to one heavy atom are left out."""
    # At a molecule's size, a NumPy call costs more than a loop, so the fields are gathered as bytes.
    count, (begin, end) = len(atoms), ends_of(bonds)
    if len(bonds) > _MOST_BONDS and max(map(Chem.Atom.GetDegree, atoms)) > _MOST_BONDS:
        raise ValueError(f"an atom is over the limit of {_MOST_BONDS} bonds")
    elements = bytes(map(Chem.Atom.GetAtomicNum, atoms)).translate(_ELEMENT)
    kinds = bytes(map(Chem.Bond.GetBondType, bonds)).translate(_BOND)
    in_ring = bytes(map(Chem.Bond.IsInRing, bonds))

    counts = [total * _ONE["hydrogens"] for total in map(Chem.Atom.GetTotalNumHs, atoms)]
    for a, b, kind, ring in zip(begin, end, kinds, in_ring, strict=True):
        shared = _BY_BOND[kind][ring]
        counts[a] += shared + _BY_NEIGHBOUR[elements[b]]
        counts[b] += shared + _BY_NEIGHBOUR[elements[a]]
    packed = struct.pack(f"<{count}Q", *counts)
    ring_sizes = list(map(mol.GetRingInfo().MinAtomRingSize, range(count)))
    fields = {name: packed[place::8] for place, name in enumerate(_COUNTED)} | {
        "element": elements,
        "aromatic": bytes(map(Chem.Atom.GetIsAromatic, atoms)),
        "ring size": bytes(ring_sizes if count < 256 else (min(size, 255) for size in ring_sizes)),
        "hybridisation": bytes(map(Chem.Atom.GetHybridization, atoms)).translate(_HYBRIDISATION),
    }
    joined = b"".join(map(fields.get, _COLUMN, repeat(bytes(count))))
    ids = np.frombuffer(joined, np.uint8).reshape(-1, count).T.astype(np.int16, order="C")
    bond_ids = np.frombuffer(bytearray(kinds + in_ring + bytes(len(bonds))), np.uint8).reshape(3, -1)
    _add_rare_fields(mol, stereo, ids, bond_ids)

    source, ends = np.arange(count), np.array((begin, end), np.intp)
    if 1 in elements:
        folded = _mark_hydrogens(ids, ends)
        if not hydrogens:
            kept_bonds = ~folded[ends].any(0)
            ids, source, bond_ids = ids[~folded], source[~folded], bond_ids[:, kept_bonds]
            ends = (np.cumsum(~folded) - 1)[ends[:, kept_bonds]]
    fragments, fragment = Chem.GetMolFrags(mol), None
    if len(fragments) > 1:
        fragment = np.repeat(np.arange(len(fragments)), list(map(len, fragments)))
        fragment = fragment[np.argsort(np.concatenate(fragments))[source]]
    return Graph(np.minimum(ids, _LARGEST_ID), source, ends, bond_ids, len(fragments), fragment)


def joined(graphs: list[Graph]) -> Graph:
    """Return the graphs as one, for what looks only along bonds."""
    if len(graphs) == 1:
        return graphs[0]
    sizes = np.array([len(graph.ids) for graph in graphs])
    starts = (sizes.cumsum() - sizes).repeat([graph.ends.shape[1] for graph in graphs])
    return Graph(
        ids=np.concatenate([graph.ids for graph in graphs]),
        source=np.concatenate([graph.source for graph in graphs]),
        ends=np.concatenate([graph.ends for graph in graphs], 1) + starts,
        bond_ids=np.concatenate([graph.bond_ids for graph in graphs], 1),
        fragments=sum(graph.fragments for graph in graphs),
        fragment=None,
    )


def _add_rare_fields(mol: Chem.Mol, stereo: Stereo, ids: np.ndarray, bond_ids: np.ndarray) -> None:
    unusual = mol.GetAtomsMatchingQuery(_UNUSUAL)
    for atom in map(unusual.__getitem__, range(len(unusual))):  # its own iterator ends with a costly exception
        charge, row = atom.GetFormalCharge(), ids[atom.GetIdx()]
        row[_COLUMN["charge"]] = 2 * abs(charge) - (charge < 0)
        row[_COLUMN["isotope"]] = min(atom.GetIsotope(), tables.ATOM_FIELDS["isotope"] - 1)
        row[_COLUMN["radicals"]] = atom.GetNumRadicalElectrons()
    for index, value in stereo.atoms.items():
        ids[index, _COLUMN["stereo"]] = value
    for index, value in stereo.grouped.items():
        ids[index, _COLUMN["stereo group"]] = value
    for index, value in stereo.bonds.items():
        bond_ids[2, index] = value


def _mark_hydrogens(ids: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Count hydrogen's isotopes on their neighbours, and return which atoms [N] those counts stand in for."""
    field = dict(zip(_COLUMN, ids.T, strict=True))
    is_hydrogen, mass = field["element"] == 1, field["isotope"]
    field["hybridisation"][is_hydrogen] = 0  # RDKit's value depends on who added the atom
    np.add.at(field["heavy hydrogens"], ends, (is_hydrogen * ((mass == 2) + 5 * (mass == 3)))[ends[::-1]])
    return is_hydrogen & (field["degree"] == 1) & (field["hydrogens"] == 0) & (field["charge"] == 0)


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
