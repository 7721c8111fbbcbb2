"""Stereochemistry as CIP labels, which unlike RDKit's chiral tags do not depend on the order of atoms."""

import warnings
from dataclasses import dataclass, field

from rdkit import Chem
from rdkit.Chem import rdCIPLabeler

from polytoken.tokenizers.molecule import tables

MAX_CENTRES = 1_000
_AT_ONCE = 40  # centres; each holds a tree of the whole molecule until the call ends
_MAX_CIP_STEPS = 2_000_000  # highly symmetric cages never finish
_ID = {label: i for i, label in enumerate(tables.STEREO, 1)}
_GROUP = {Chem.StereoGroupType.names[name]: i for i, name in enumerate(tables.STEREO_GROUPS, 1)}
_OPPOSITE = {1: ((0, 2), (1, 3)), 2: ((0, 1), (2, 3)), 3: ((0, 3), (1, 2))}  # ligands of @SP1, @SP2 and @SP3
# For @OH1 to @OH30: the ligand that faces the first, and the @SP number of the other four.
_POLES = (5, 5, 4, 5, 4, 3, 3, 5, 4, 5, 4, 3, 3, 5, 4, 4, 3, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1)
_EQUATORS = (1, 1, 1, 3, 3, 1, 3, 2, 2, 2, 2, 2, 2, 3, 3, 1, 3, 1, 1, 3, 2, 2, 3, 1, 1, 3, 2, 2, 3, 1)
_OCTAHEDRA = dict(enumerate(zip(_POLES, _EQUATORS, strict=True), 1))


@dataclass(frozen=True)
class Stereo:
    """Ids by atom or bond index."""

    atoms: dict[int, int] = field(default_factory=dict)
    bonds: dict[int, int] = field(default_factory=dict)
    grouped: dict[int, int] = field(default_factory=dict)  # atoms that are known only relative to their group
    groups: int = 0


NONE = Stereo()


def label(mol: Chem.Mol, atoms: list[Chem.Atom], bonds: list[Chem.Bond]) -> Stereo:
    """Return the labels of a molecule whose stereochemistry is perceived. Its stereo groups may be inverted."""
    centres = [atom for atom in atoms if atom.GetChiralTag()]
    axes = [bond for bond in bonds if bond.GetStereo()]
    if not centres and not axes:
        return NONE
    groups = [group for group in mol.GetStereoGroups() if group.GetGroupType() in _GROUP]
    _assign(mol, centres, axes)
    if groups:
        _settle_groups(mol, groups)
        _assign(mol, centres, axes)
    return Stereo(
        {index: _code(bond) for bond in axes for index in (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) if _code(bond)}
        | {atom.GetIdx(): _code(atom) or _cis_or_trans(mol, atom) for atom in centres},
        {bond.GetIdx(): _code(bond) for bond in axes},
        {atom.GetIdx(): _GROUP[group.GetGroupType()] for group in groups for atom in group.GetAtoms()},
        len(groups),
    )


def _assign(mol: Chem.Mol, centres: list[Chem.Atom], axes: list[Chem.Bond]) -> None:
    parts = [*centres, *axes]
    if len(parts) > MAX_CENTRES:
        raise ValueError(f"{len(parts):,} stereocentres are over the limit of {MAX_CENTRES:,}")
    failed = 0
    for start in range(0, len(parts), _AT_ONCE):
        batch = parts[start : start + _AT_ONCE]
        if not _try_assign(mol, batch, _MAX_CIP_STEPS):
            # One at a time, so that a cage does not cost the rest of the molecule its labels.
            failed += sum(not _try_assign(mol, [part], _MAX_CIP_STEPS // len(batch)) for part in batch)
    if failed:
        warnings.warn(f"{failed} stereocentres are too symmetric for the CIP rules and have no label", stacklevel=2)


def _try_assign(mol: Chem.Mol, parts: list[Chem.Atom | Chem.Bond], steps: int) -> bool:
    atoms, bonds = ([part.GetIdx() for part in parts if isinstance(part, kind)] for kind in (Chem.Atom, Chem.Bond))
    try:
        rdCIPLabeler.AssignCIPLabels(mol, atoms, bonds, steps)
    except RuntimeError:
        for part in parts:
            part.ClearProp("_CIPCode")
        return False
    return True


def _code(part: Chem.Atom | Chem.Bond) -> int:
    return _ID.get(part.GetProp("_CIPCode"), 0) if part.HasProp("_CIPCode") else 0


def _settle_groups(mol: Chem.Mol, groups: list[Chem.StereoGroup]) -> None:
    """A racemate may be written as either enantiomer: take the one whose first centre in canonical order is R."""
    ranks = _ranks(mol)
    for group in groups:
        centres = sorted(group.GetAtoms(), key=lambda atom: ranks[atom.GetIdx()])
        if next((code for code in map(_code, centres) if code in (_ID["R"], _ID["S"])), None) == _ID["S"]:
            for atom in centres:
                atom.InvertChirality()


def _cis_or_trans(mol: Chem.Mol, centre: Chem.Atom) -> int:
    """Label a square-planar or octahedral centre "trans" if more like ligands face each other than must, else "cis"."""
    pairs = _facing(centre)
    if not pairs or centre.GetDegree() != 2 * len(pairs):
        return 0
    ranks = _ranks(mol)
    ligands = [ranks[bond.GetOtherAtomIdx(centre.GetIdx())] for bond in centre.GetBonds()]
    commonest = max(map(ligands.count, ligands))
    if not 2 <= commonest <= len(ligands) - 2:  # only then are there both isomers
        return 0
    facing_alike = sum(ligands[a] == ligands[b] for a, b in pairs)
    return _ID["trans" if facing_alike > max(commonest - len(pairs), 0) else "cis"]


def _facing(centre: Chem.Atom) -> list[tuple[int, int]]:
    """Return the pairs of a centre's bonds that point opposite ways, if it is square-planar or octahedral."""
    number = centre.GetPropsAsDict(True).get("_chiralPermutation")
    if centre.GetChiralTag() == Chem.ChiralType.CHI_SQUAREPLANAR:
        return list(_OPPOSITE.get(number, ()))
    if centre.GetChiralTag() != Chem.ChiralType.CHI_OCTAHEDRAL or number not in _OCTAHEDRA:
        return []
    pole, square = _OCTAHEDRA[number]
    equator = [ligand for ligand in range(1, 6) if ligand != pole]
    return [(0, pole), *((equator[a], equator[b]) for a, b in _OPPOSITE[square])]


def _ranks(mol: Chem.Mol) -> list[int]:
    return list(Chem.CanonicalRankAtoms(mol, breakTies=False, includeChirality=False))
