"""PDB and mmCIF: gemmi parses them, and the protein's residues are picked out here."""

import re
from collections import Counter
from dataclasses import replace

import gemmi
import numpy as np

from polytoken.tokenizers.protein import tables
from polytoken.tokenizers.protein.chains import Atoms, Protein

# AMBER's, CHARMM's and GROMACS's names for states of protonation and of bonding.
_FORCE_FIELD_NAMES = {
    **dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "H"),
    **{"CYX": "C", "CYM": "C", "ASH": "D", "GLH": "E", "LYN": "K", "LSN": "K", "ARN": "R", "TYM": "Y"},
}
_FOUR_LETTER_NAMES = {"ASPH", "ASPP", "CYS2", "CYSH", "GLUH", "GLUP", "HISD", "HISE", "HISH", "LYSH"}
_SOLVENTS = ("SOL", "TIP", "T3P", "SPC")  # water, by the names that gemmi does not know
_LONGEST_LINK, _LONGEST_ALPHA_STEP = 2.0, 4.3  # angstroms from C to N; between alpha carbons, where those are missing
_ELEMENT_BY_START = {"C": 6, "N": 7, "O": 8, "P": 15, "S": 16, "H": 1, "D": 1, "SE": 34, "CL": 17}
_COORDINATES = re.compile(r"(?=.{24})(?: *-?\d*\.\d+ *){3}", re.ASCII)


def parse_pdb(text: str) -> tuple[gemmi.Structure, int]:
    """Return the structure and its count of models."""
    lines: list[str] = []
    seen, models, ended = set[str](), 0, True
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith(("ATOM", "HETATM")):
            models, ended = models + ended, False  # frames may be joined by END alone, where gemmi would stop
            if models > 1:
                continue
            if not _COORDINATES.fullmatch(line, 30, 54):  # gemmi reads anything else as 0
                raise ValueError(f"line {number} has no coordinates in columns 31 to 54; it is cut off or out of line")
            if line[17:21] in _FOUR_LETTER_NAMES:  # the last letter would be read as part of the chain's name
                line = f"{line[:20]} {line[21:]}"
            atom = line[12:27]
            if atom in seen:  # a second chain with neither a name nor a TER, which gemmi would mix into the first
                lines.append("TER")
                seen.clear()
            seen.add(atom)
            lines.append(line[:78])  # old files and docking programs put other things in place of a charge
        elif line.startswith(("END", "MODEL")):
            ended = True
        elif line.startswith(("TER", "MODRES")) and models <= 1:
            lines.append(line)
    if not ended and text.startswith("HEADER") and "\nSEQRES" in text:
        raise ValueError("is cut off: it starts as an entry of the Protein Data Bank, and has no END line")
    try:
        return gemmi.read_pdb_string("\n".join(lines).encode("ascii", "replace"), split_chain_on_ter=True), models
    except RuntimeError as error:
        raise ValueError(f"not a valid PDB file: {error}") from error


def parse_mmcif(text: str) -> tuple[gemmi.Structure, int]:
    """Return the structure of the first block that has atoms, and the count of models in all of them."""
    try:
        blocks = gemmi.cif.read_string(text.encode("ascii", "replace"))
        found = [own for own in map(gemmi.make_structure_from_block, blocks) if len(own)]
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"not a valid mmCIF file, or one that is cut off: {error}") from error
    return found[0] if found else gemmi.Structure(), sum(map(len, found))


def from_structure(structure: gemmi.Structure) -> tuple[Protein, Atoms]:
    """Return the protein of the first model, and all other heavy atoms, each with its residue's name as its own."""
    if not len(structure) or not structure[0].count_atom_sites():
        raise ValueError("no protein: it lists no atoms of a PDB or mmCIF model")
    first = gemmi.Structure()
    first.add_model(structure[0])
    try:
        flat = gemmi.FlatStructure(first)
    except RuntimeError as error:
        raise ValueError(f"a name in the structure is too long: {error}") from error
    flat.strings_as_numbers = False
    names, residue_names, chain_names = (
        np.asarray(own).astype(str) for own in (flat.atom_names, flat.residue_names, flat.chain_ids)
    )
    if not (np.abs(flat.pos) < 1e9).all():
        raise ValueError("the coordinates are not all finite")

    # Two kinds of residue share one place only as alternatives to each other.
    renamed = _changes(residue_names) & ((flat.altlocs == 0) | (np.roll(flat.altlocs, 1) == 0))
    residues = (_changes(chain_names) | _changes(flat.resnums) | _changes(flat.icodes) | renamed).cumsum() - 1
    rows = _likeliest(residues, names, residue_names, np.where(flat.altlocs == 0, np.inf, flat.occ))
    atoms = Atoms(residues=residues, names=names, elements=flat.elements, serials=flat.serials, xyz=flat.pos).take(rows)
    heads = rows[_changes(atoms.residues)]  # [R] an atom of each residue
    residue_names, chain_names, numbers = residue_names[heads], chain_names[heads], flat.resnums[heads].astype(np.int64)

    parents = {modified.res_id.name: modified.parent_comp_id for modified in structure.mod_residues}
    distinct, inverse = np.unique(residue_names, return_inverse=True)
    kinds = np.array([_kind(name, parents) for name in distinct.tolist()])[inverse]
    nitrogen, alpha, carbon = map(atoms.place_of, ("N", "CA", "C"))
    amino = (kinds >= 0) | np.isfinite(nitrogen + alpha + carbon).all(1)
    link, step = (np.linalg.norm(a - np.roll(b, 1, 0), axis=1) for a, b in ((nitrogen, carbon), (alpha, alpha)))
    linked = np.where(np.isnan(link), step < _LONGEST_ALPHA_STEP, link < _LONGEST_LINK)
    linked &= amino & np.roll(amino, 1) & ~_changes(chain_names)
    # An amino acid on its own, in HETATM lines, is a ligand.
    entity = flat.entity_type[heads]
    unmarked = (entity == gemmi.EntityType.Unknown.value) & (flat.het_flags[heads] != ord("H"))
    kept = amino & (linked | np.roll(linked, -1) | unmarked | (entity == gemmi.EntityType.Polymer.value))

    left_out = Counter(residue_names[~kept].tolist())
    others = replace(atoms, names=residue_names[atoms.residues]).take(~kept[atoms.residues] & (atoms.elements > 1))
    atoms = replace(atoms, elements=_elements(atoms))
    atoms = atoms.take(atoms.elements != 1)
    kept &= np.bincount(atoms.residues, minlength=len(kept)) > 0
    if not kept.any():
        raise ValueError(f"no protein: it holds only {', '.join(list(left_out)[:8]) or 'hydrogens'}")

    parts = np.repeat(np.arange(len(first[0])), [part.count_atom_sites() for part in first[0]])[heads[kept]]
    chain_names, numbers, linked = chain_names[kept], numbers[kept], (linked & np.roll(kept, 1))[kept]
    # TER ends a chain, but some programs also put it at each gap. Within a named chain the numbers tell which.
    unnamed, ended, restarted = chain_names == "", _changes(parts), np.diff(numbers, prepend=0) <= 0
    starts = _changes(chain_names) | (~linked & np.where(unnamed, ended | restarted, ended & restarted))
    protein = Protein(
        kinds=kinds[kept].clip(0),
        chains=starts.cumsum() - 1,
        numbers=numbers,
        insertions=np.char.strip(flat.icodes[heads[kept]].view("S1").astype(str)),
        linked=linked,
        chain_names=_distinct(chain_names[starts].tolist()),
        atoms=atoms.of_residues(kept),
        left_out=dict(left_out),
    )
    return protein, others


def is_water(name: str) -> bool:
    return name in _SOLVENTS or gemmi.find_tabulated_residue(name).is_water()


def _changes(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])


def _likeliest(residues: np.ndarray, names: np.ndarray, residue_names: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Return the rows to keep among alternatives: those of the greatest occupancy, and of equals the first."""
    order = np.lexsort((-odds, np.isinf(odds), residues))  # an atom that the alternatives share names neither
    chosen = residue_names[order[_changes(residues[order])]]
    fitting = (residue_names == chosen[residues]) | np.isinf(odds)
    order = np.lexsort((-odds, ~fitting, names, residues))
    return np.sort(order[(_changes(residues[order]) | _changes(names[order])) & fitting[order]])


def _kind(name: str, parents: dict[str, str]) -> int:
    """Return the id of an amino acid, or of the one that it is made from; -1 for an unknown name."""
    if name in _FORCE_FIELD_NAMES:
        return tables.LETTERS.index(_FORCE_FIELD_NAMES[name])
    for found in map(gemmi.find_tabulated_residue, (name, parents.get(name, name))):
        if found.is_amino_acid():
            return max(tables.LETTERS.find(found.one_letter_code.upper()), 0)
    return -1


def _elements(atoms: Atoms) -> np.ndarray:
    """Read an amino acid's elements from its atoms' names: without an element column, gemmi takes CA for calcium."""
    distinct, inverse = np.unique(atoms.names, return_inverse=True)
    bare = (name.lstrip("0123456789") for name in distinct.tolist())
    named = np.array([_ELEMENT_BY_START.get(name[:2], _ELEMENT_BY_START.get(name[:1], 0)) for name in bare])[inverse]
    return np.where(named > 0, named, atoms.elements)


def _distinct(names: list[str]) -> list[str]:
    """Give a chain with no name, or with an earlier one's, its count as a name: 1, 2 or A, A2."""
    taken, counts, result = set(names), Counter[str](), []
    for name in names:
        counts[name] += 1
        own = name
        if not name or counts[name] > 1:
            while (own := f"{name}{counts[name]}") in taken:
                counts[name] += 1
        taken.add(own)
        result.append(own)
    return result
