"""Any supported input -> one sanitised RDKit molecule of our own, with the input's atoms in the input's order."""

import re
import warnings
from pathlib import Path, PurePath
from typing import Any

from rdkit import Chem
from rdkit.Chem import rdqueries

from polytoken import files

MAX_ATOMS = 10_000
MAX_RINGS = 1_000
MAX_CHARACTERS = 2**24

_SMILES = Chem.SmilesParserParams()
_SMILES.removeHs = False  # `graph` folds hydrogens away itself, so that atoms keep their indices
_SMILES.sanitize = False
_SMILES.parseName = False

_LINE = re.compile(r"(\S+)(\s+\|[^|]*\|)?\s*(.*)", re.DOTALL)  # SMILES, CXSMILES extension, name
_COUNTS = re.compile(r"^[ \d]{2}\d[ \d]{2}\d.*(?:V[23]000|\n\s*-?\d+\.\d+\s*-?\d+\.\d+)", re.MULTILINE | re.IGNORECASE)
_XYZ = re.compile(r"\s*(\d+)[ \t]*\n")
_MOL2 = "@<TRIPOS>MOLECULE"
_MAPPED = rdqueries.HasPropQueryAtom("molAtomMapNumber")


def read(x: Any) -> Chem.Mol:
    if isinstance(x, Chem.Mol):
        return _finish(Chem.Mol(x))
    if isinstance(x, PurePath):
        return _from_text(files.read_text(Path(x)), str(x))
    if isinstance(x, str):
        return _from_text(x, None)
    raise ValueError(f"a molecule is a str, a Path or an RDKit Mol, not {type(x).__name__}")


def canonical_smiles(mol: Chem.Mol) -> str:
    mol = Chem.RemoveHs(mol)
    if any(group.GetGroupType() != Chem.STEREO_ABSOLUTE for group in mol.GetStereoGroups()):
        return Chem.MolToCXSmiles(mol, Chem.SmilesWriteParams(), Chem.CXSmilesFields.CX_ENHANCEDSTEREO)
    return Chem.MolToSmiles(mol)


def _from_text(text: str, file: str | None) -> Chem.Mol:
    line = text.strip()
    if not line:
        raise ValueError("no molecule: the input is empty")
    if "\n" not in line and "\r" not in line:
        return _from_line(line)

    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if _MOL2 in text:
        parse, records = _from_mol2, [_MOL2 + record for record in text.split(_MOL2)[1:]]
    elif _COUNTS.search(text):
        parse, records = _from_mol_block, re.split(r"^\$\$\$\$.*\n?", text, flags=re.MULTILINE)
    else:
        parse, records = _from_line, [row.strip() for row in text.split("\n")]
    records = [record for record in records if record.strip()]
    mol = parse(records[0])
    if len(records) > 1:
        warnings.warn(f"{file or 'the input'} holds {len(records)} molecules; only the first is read", stacklevel=2)
    return mol


def _from_line(line: str) -> Chem.Mol:
    smiles, extension, name = _LINE.fullmatch(line).groups("")
    if not smiles.isascii():
        raise ValueError(f"{line!r} holds a character that SMILES does not have")
    if smiles.startswith("InChI="):
        mol = Chem.MolFromInchi(smiles)
    else:
        mol = Chem.MolFromSmiles(smiles + extension, _SMILES)
    if mol is None:
        raise ValueError(f"{line!r} is not a valid SMILES")
    return _finish(mol)


def _from_mol_block(block: str) -> Chem.Mol:
    mol = Chem.MolFromMolBlock(block, removeHs=False)
    if mol is None:
        raise ValueError("not a valid mol block")
    return _finish(mol)


def _from_mol2(block: str) -> Chem.Mol:
    mol = Chem.MolFromMol2Block(block, removeHs=False)
    if mol is None:
        raise ValueError("not a valid MOL2 record")
    return _finish(mol)


def _finish(mol: Chem.Mol) -> Chem.Mol:
    if not 0 < mol.GetNumAtoms() <= MAX_ATOMS:
        raise ValueError(f"a molecule must have 1 to {MAX_ATOMS:,} atoms, not {mol.GetNumAtoms():,}")
    Chem.SanitizeMol(mol)
    for atom in mol.GetAtomsMatchingQuery(_MAPPED):
        atom.SetAtomMapNum(0)
    Chem.AssignStereochemistry(mol, cleanIt=True, force=True)
    return mol
