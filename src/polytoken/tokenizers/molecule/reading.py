"""Any supported input -> one sanitised RDKit molecule of our own, with the input's atoms in the input's order."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

from rdkit import Chem
from rdkit.Chem import rdqueries

from polytoken import files
from polytoken.tokenizers.molecule import mol2, xyz

MAX_ATOMS = 10_000
MAX_RINGS = 1_000
MAX_LINE = 200_000  # characters of one SMILES or InChI
MAX_RECORD = 2**23  # characters of one mol block or MOL2 record
MAX_FILE_BYTES = 2**29

_AFTER_SMILES = re.compile(r"^(\s+\|[^|]*\||)")  # a CXSMILES extension, if any; a name may follow
_NO_MOLECULE = re.compile(r"#|[\w-]*smiles|inchi(?:\s|$)", re.IGNORECASE)  # a comment or a header
_STEREO_MARK = re.compile(r"[@/\\|\n\r]")
_BLANK = "\u200b\ufeff"  # invisible, and pasted from web pages
_WORDS = {"I", "IN", "IS", "NO", "ON"}  # valid SMILES, but before more text they begin a remark
_COUNTS = re.compile(r"^[ \d]{2}\d[ \d]{2}\d.*(?:[Vv][23]000 *$|\n(?: *-?\d+\.\d{4}){3} [A-Z])", re.MULTILINE)
_RECORD_END = re.compile(r"^\$\$\$\$.*", re.MULTILINE)
_MOL2 = "@<TRIPOS>MOLECULE"
_PROMISED = re.compile(rf"(?:M  V30 COUNTS|{_MOL2}.*\n.*\n)\s*(\S+)")
_MAPPED = rdqueries.HasPropQueryAtom("molAtomMapNumber")
_ALIASED = rdqueries.HasPropQueryAtom("molFileAlias")
_ATOM_NAME = r"(?:(?:H\d?)?{}(?:H\d?)?)?\(?(?:\d+[A-Za-z]?)?\)?['*+-]*"  # C12, NH2, HO, C3'
_RARE_TAUTOMERS = [Chem.MolFromSmarts(s) for s in ("[O,S;h1;+0]-[#6]=,:[#7;X2;+0]", "[n;h1;+0]:c=[N;X2;+0]")]


def _smiles_parser(*, sanitize: bool) -> Chem.SmilesParserParams:
    parser = Chem.SmilesParserParams()
    parser.sanitize, parser.parseName = sanitize, False
    parser.removeHs = False  # `graph` folds hydrogens away itself, so that atoms keep their indices
    return parser


_SMILES = {sanitize: _smiles_parser(sanitize=sanitize) for sanitize in (False, True)}


def read(x: Any) -> Chem.Mol:
    if isinstance(x, str):
        return _from_text(x, None)
    if isinstance(x, PurePath):
        return _from_text(files.read_text(Path(x), MAX_FILE_BYTES), str(x))
    if isinstance(x, Chem.Mol):
        return _finish(Chem.Mol(x))
    raise ValueError(f"a molecule is a str, a Path or an RDKit Mol, not {type(x).__name__}")


def may_have_stereo(x: Any) -> bool:
    """False for a SMILES without stereo marks, the commonest input, which can then skip all search for them."""
    return not isinstance(x, str) or _STEREO_MARK.search(x) is not None


def _from_text(text: str, file: str | None) -> Chem.Mol:
    line = text.strip().strip(_BLANK).strip()
    if not line:
        raise ValueError("no molecule: the input is empty")
    if file is None and "\n" not in line and "\r" not in line:
        return _from_line(line)

    text = files.unify_newlines(text.lstrip(_BLANK))
    if _MOL2 in text:
        mol, count = _from_mol2(_MOL2 + text.split(_MOL2, 2)[1]), text.count(_MOL2)
    elif "\nM  END" in text or _COUNTS.search(text):
        records = [record for record in _RECORD_END.split(text) if record.strip()]
        mol, count = _from_mol_block(records[0]), max(len(records), text.count("\nM  END"))
    elif xyz.START.match(text):
        raw, count = xyz.read(text, MAX_ATOMS)
        mol = _finish(raw)
    else:
        rows = [row for row in map(str.strip, text.split("\n")) if row and not _NO_MOLECULE.match(row)]
        if not rows:
            raise ValueError("no molecule: the input has only a header")
        mol, count = _from_line(rows[0]), len(rows)
    if count > 1:
        warnings.warn(f"{file or 'the input'} holds {count} molecules; only the first is read", stacklevel=2)
    return mol


def _from_line(line: str) -> Chem.Mol:
    if len(line) > MAX_LINE:
        raise ValueError(f"a SMILES of {len(line):,} characters is over the limit of {MAX_LINE:,}")
    smiles, *rest = line.split(maxsplit=1)
    extension, name = _AFTER_SMILES.split(line[len(smiles) :], maxsplit=1)[1:] if rest else ("", "")
    # RDKit stops reading at such a character, and returns the molecule so far.
    if not (smiles.isascii() and smiles.isprintable()):
        odd = next(c for c in smiles if not (c.isascii() and c.isprintable()))
        raise ValueError(f"{_quoted(line)} holds U+{ord(odd):04X}, a character that SMILES does not have")
    if smiles.startswith("InChI="):
        return _from_inchi(smiles)
    if name and not extension:
        _check_name(smiles, name)
    if extension:
        written = f"{smiles} {_ascii(extension.strip())}"
        return _parse(lambda sanitize: Chem.MolFromSmiles(written, _SMILES[sanitize]), f"CXSMILES {_quoted(line)}")
    mol = Chem.MolFromSmiles(smiles, _SMILES[False])
    if mol is None:
        hint = "; give a file as a Path" if re.search(r"\.(sdf?|mol2?|xyz|smi)(\.gz)?$", line.lower()) else ""
        raise ValueError(f"{_quoted(line)} is not a valid SMILES{hint}")
    return _finish(mol, line)


def _check_name(smiles: str, name: str) -> None:
    """Refuse text after a SMILES that may be the rest of it."""
    words = [_ascii(word) for word in name.split()]
    if words[0].startswith("|"):
        raise ValueError(f"the CXSMILES extension of {_quoted(smiles + name)} is not closed")
    if name.startswith("\t"):
        return
    if smiles in _WORDS:
        raise ValueError(f"{_quoted(smiles + name)} is a remark, not a SMILES")
    for count in range(1, min(len(words), 4) + 1):
        joined = Chem.MolFromSmiles(smiles + "".join(words[:count]), _SMILES[False])
        if joined is not None and (joined.GetNumAtoms() > MAX_ATOMS or not Chem.SanitizeMol(joined, catchErrors=True)):
            raise ValueError(f"{_quoted(smiles + name)} has a space inside its SMILES; put a tab before a name")


def _from_inchi(inchi: str) -> Chem.Mol:
    mol = _parse(lambda sanitize: Chem.MolFromInchi(inchi, sanitize, removeHs=False), f"InChI {_quoted(inchi)}")
    if "(H" not in inchi or "/f" in inchi:
        return mol
    # A standard InChI leaves mobile hydrogens unplaced, and its library makes every amide an imidic acid.
    for pattern in _RARE_TAUTOMERS:
        while match := mol.GetSubstructMatch(pattern):
            _move_hydrogen(mol, *match)
    return _finish(mol)


def _move_hydrogen(mol: Chem.Mol, donor: int, carbon: int, acceptor: int) -> None:
    for index, change, order in ((donor, -1, Chem.BondType.DOUBLE), (acceptor, 1, Chem.BondType.SINGLE)):
        atom, bond = mol.GetAtomWithIdx(index), mol.GetBondBetweenAtoms(index, carbon)
        atom.SetNumExplicitHs(atom.GetTotalNumHs() + change)
        atom.SetNoImplicit(True)
        bond.SetStereo(Chem.BondStereo.STEREONONE)
        if not bond.GetIsAromatic():
            bond.SetBondType(order)
    mol.UpdatePropertyCache(strict=False)


def _from_mol_block(record: str) -> Chem.Mol:
    counts = _COUNTS.search(record)
    if counts is None:
        raise ValueError("not a valid mol block: it has no counts line")
    # The header is written anew, since stripping a block with a blank title shifts its lines and columns.
    tag = re.search(r"([23]D)[\d. -]*\n.*\n\Z", record[: counts.start()][-500:])
    body, end, _ = record[counts.start() :].partition("\nM  END")
    if not end:
        raise ValueError("not a valid mol block: it has no 'M  END' line, so it may be cut short")
    block = _bounded(f"\n{tag[1] if tag else '':>22}\n\n{body}{end}\n")
    mol = _parse(lambda sanitize: Chem.MolFromMolBlock(block, sanitize, removeHs=False), "mol block")
    _check_aliases(mol)
    return mol


def _check_aliases(mol: Chem.Mol) -> None:
    """Refuse a group such as OMe that is drawn as the label of one atom, which RDKit reads as a bare carbon."""
    for atom in mol.GetAtomsMatchingQuery(_ALIASED):
        alias = atom.GetProp("molFileAlias").strip()
        if atom.GetAtomicNum() and not re.fullmatch(_ATOM_NAME.format(atom.GetSymbol()), alias):
            raise ValueError(f"atom {atom.GetIdx() + 1} is labelled {_quoted(alias)}; expand abbreviations to atoms")


def _from_mol2(record: str) -> Chem.Mol:
    block = _bounded(re.sub(r"\n#.*", "", record) + "\n")
    try:
        mol = Chem.MolFromMol2Block(block, sanitize=False, removeHs=False)
    except RuntimeError:
        mol = None
    if mol is None:
        raise ValueError("not a valid MOL2 record with Tripos atom types")
    _check_size(mol)
    mol = _finish(mol2.mend(mol))
    Chem.AssignStereochemistryFrom3D(mol)
    return _finish(mol)


def _bounded(block: str) -> str:
    """Return a record that is safe for RDKit, which allocates whatever a header promises."""
    if len(block) > MAX_RECORD:
        raise ValueError(f"a record of {len(block):,} characters is over the limit of {MAX_RECORD:,}")
    if promised := _PROMISED.search(block):
        if not promised[1].isdecimal():
            raise ValueError(f"the count of atoms, {_quoted(promised[1])}, is not a whole number")
        _check_atoms(int(promised[1]))
    return _ascii(block)


def _parse(parse: Callable[[bool], Chem.Mol | None], what: str) -> Chem.Mol:
    """Parse twice: bare, to check the limits and name any fault, then in full, for the format's stereo marks."""
    try:
        bare = parse(False)
        if bare is not None:
            _check_size(bare)
        mol = None if bare is None else parse(True)
    except RuntimeError:
        bare = mol = None
    if mol is None:
        if bare is not None:
            _finish(bare)
        raise ValueError(f"not a valid {what}")
    return _finish(mol)


def _finish(mol: Chem.Mol, smiles: str | None = None) -> Chem.Mol:
    """Sanitise `mol`, drop its atom maps and perceive its stereochemistry. `smiles` is what it was just parsed from."""
    _check_size(mol)
    try:
        Chem.SanitizeMol(mol)
        if smiles is None or ":" in smiles:
            for atom in mol.GetAtomsMatchingQuery(_MAPPED):
                atom.SetAtomMapNum(0)
        if smiles is None:
            Chem.SetDoubleBondNeighborDirections(mol)  # perception forgets an E or Z that has no such marks
        if may_have_stereo(smiles):
            Chem.AssignStereochemistry(mol, cleanIt=True, force=True)
    except (ValueError, RuntimeError) as error:
        subject = _quoted(smiles) if smiles else "the molecule"
        raise ValueError(f"{subject} is not chemically valid: {' '.join(str(error).split())[:200]}") from error
    return mol


def _check_size(mol: Chem.Mol) -> None:
    _check_atoms(mol.GetNumAtoms())
    if mol.GetNumBonds() - mol.GetNumAtoms() >= MAX_RINGS:
        raise ValueError(f"the molecule is over the limit of {MAX_RINGS:,} rings")


def _check_atoms(count: int) -> None:
    if not 0 < count <= MAX_ATOMS:
        raise ValueError(f"a molecule must have 1 to {MAX_ATOMS:,} atoms, not {count:,}")


def _ascii(text: str) -> str:
    return text.encode("ascii", "replace").decode()


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")
