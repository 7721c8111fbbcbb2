"""XYZ files, which list elements and places and leave the bonds to be worked out."""

import re
import warnings

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdDetermineBonds

START = re.compile(r"\s*(\d{1,9})[ \t]*\n(.*)\n")  # the count of atoms and a comment
_CHARGE = re.compile(r"\b(?:charge|chrg)\s*[=:]?\s*\"?([+-]?\d{1,2})(?!\d)", re.IGNORECASE)
_MAX_ORDER_ATOMS = 1_000  # the search for bond orders is quadratic and worse
_MAX_ORDER_STEPS = 2_000
_SEPARATED_OXIDE = Chem.MolFromSmarts("[S,P;+1]-[O;-1]")
_BENT = -0.85  # the cosine of an angle too sharp for a carbon with two bonds
_SHORT = 1.3  # angstroms; no carbon with one bond has a longer one
_TABLE = Chem.GetPeriodicTable()
_ELEMENTS = {name.lower(): z for z in range(1, 119) for name in (_TABLE.GetElementSymbol(z), str(z))}


def read(text: str, max_atoms: int) -> tuple[Chem.Mol, int]:
    """Return the first frame, with bonds, and the number of frames."""
    start = START.match(text)
    assert start is not None
    count, comment = int(start[1]), start[2]
    if not 0 < count <= max_atoms:
        raise ValueError(f"a molecule must have 1 to {max_atoms:,} atoms, not {count:,}")
    lines = [line for line in text[start.end() :].split("\n") if line.strip()]
    if len(lines) < count:
        raise ValueError(f"the XYZ header promises {count} atoms, but a comment line and {len(lines)} rows follow")

    mol, conformer = Chem.RWMol(), Chem.Conformer(count)
    for index, line in enumerate(lines[:count]):
        element, place = _atom(line)
        if element is None:
            raise ValueError(f"atom {index + 1} of the XYZ is not an element and three coordinates: {line[:80]!r}")
        atom = Chem.Atom(element)
        atom.SetNoImplicit(True)
        conformer.SetAtomPosition(mol.AddAtom(atom), place)
    if len(lines) > count and _atom(lines[count])[0] is not None:
        raise ValueError(f"the XYZ lists more atoms than the {count} that its header promises")
    mol.AddConformer(conformer)
    stated = _CHARGE.search(comment)
    frames = 1 + sum(line.strip().isdecimal() for line in lines[count:-1])
    return _with_bonds(mol, int(stated[1]) if stated else None), frames


def _atom(line: str) -> tuple[int | None, list[float]]:
    name, *cells = line.replace("*^", "e").split()  # Mathematica's exponent, as in QM9
    try:
        place = [float(cell) for cell in cells[:3]]
    except ValueError:
        return None, []
    if len(place) < 3 or not (np.abs(place) < 1e9).all():
        return None, []
    return _ELEMENTS.get(name.lower(), _ELEMENTS.get(name.lower().rstrip("0123456789"))), place


def _with_bonds(mol: Chem.RWMol, stated_charge: int | None) -> Chem.Mol:
    rdDetermineBonds.DetermineConnectivity(mol)
    if mol.GetNumAtoms() > 1 and not mol.GetNumBonds():
        warnings.warn("no two atoms of the XYZ are close enough to bond; it must be in angstroms", stacklevel=2)
        return mol.GetMol()
    if _lacks_hydrogens(mol):
        raise ValueError("the XYZ lists no hydrogens, so its bonds cannot be worked out; add them, or give an SDF")
    charges = (0, 1, -1, 2, -2) if stated_charge is None else (stated_charge,)
    for charge in charges if mol.GetNumAtoms() <= _MAX_ORDER_ATOMS else ():
        trial = Chem.Mol(mol)
        try:
            rdDetermineBonds.DetermineBondOrders(trial, charge=charge, maxIterations=_MAX_ORDER_STEPS)
            Chem.SanitizeMol(trial)
        except (ValueError, RuntimeError, IndexError):
            continue
        if charge != charges[0]:
            warnings.warn(f"the XYZ has no 'charge=' in its comment; {charge:+} fits its bonds", stacklevel=2)
        return _with_double_bonded_oxides(trial)
    warnings.warn("no bond orders fit the XYZ, so every bond is read as single", stacklevel=2)
    return mol.GetMol()


def _lacks_hydrogens(mol: Chem.Mol) -> bool:
    """Return whether there are none although a carbon has room for one. Bond orders would fit even so, wrongly."""
    if mol.GetNumHeavyAtoms() < mol.GetNumAtoms():
        return False
    places = mol.GetConformer().GetPositions()
    for carbon in (atom for atom in mol.GetAtoms() if atom.GetAtomicNum() == 6):
        bonds = places[[other.GetIdx() for other in carbon.GetNeighbors()]] - places[carbon.GetIdx()]
        lengths = np.linalg.norm(bonds, axis=1)
        if len(bonds) == 1 and lengths[0] > _SHORT:
            return True
        if len(bonds) == 2 and bonds[0] @ bonds[1] > _BENT * lengths.prod():
            return True
    return False


def _with_double_bonded_oxides(mol: Chem.Mol) -> Chem.Mol:
    """Write a sulfoxide as S=O, as every other format does, where the search gives S+ and O-."""
    while match := mol.GetSubstructMatch(_SEPARATED_OXIDE):
        mol.GetBondBetweenAtoms(*match).SetBondType(Chem.BondType.DOUBLE)
        for index in match:
            mol.GetAtomWithIdx(index).SetFormalCharge(0)
    return mol
