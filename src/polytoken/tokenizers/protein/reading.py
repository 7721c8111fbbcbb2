"""Any supported input -> a `Protein`."""

import re
import warnings
from pathlib import Path, PurePath
from typing import Any

from polytoken import files
from polytoken.tokenizers.fasta import fasta_records
from polytoken.tokenizers.protein.chains import Atoms, Protein
from polytoken.tokenizers.protein.sequences import from_sequence

MAX_FILE_BYTES = 2**29
PDB_SUFFIXES, MMCIF_SUFFIXES = (".pdb", ".ent", ".pdb1"), (".cif", ".mmcif")

_MMCIF = re.compile(r"(?:\s|#.*+)*+data_", re.IGNORECASE)
_FASTA = re.compile(r"(?:\s|[#;].*+)*+>")
_PDB = re.compile(r"^(?:ATOM|HETATM) *+\d", re.MULTILINE)
_NAMES_SHOWN = 8


def read(x: Any) -> tuple[Protein, Atoms | None]:
    """Return the protein, and the other atoms of a structure, named by their residues."""
    if isinstance(x, PurePath):
        return _from_text(files.read_text(Path(x), MAX_FILE_BYTES), str(x), files.suffix(x))
    if isinstance(x, str):
        return _from_text(x, "the input", "")
    import gemmi

    if isinstance(x, gemmi.Structure):
        return _from_structure(x, len(x), "the structure")
    raise ValueError(f"a protein is a str, a Path or a gemmi Structure, not {type(x).__name__}")


def _from_text(text: str, name: str, suffix: str) -> tuple[Protein, Atoms | None]:
    text = files.unify_newlines(text).replace("\ufeff", "").strip("\u200b")  # joined files have several marks
    if _FASTA.match(text):
        records = fasta_records(text)
        protein = from_sequence(records[0][1])
        if len(records) > 1:
            advice = "train, predict and embed read all of a FASTA file"
            warnings.warn(f"{name} holds {len(records):,} sequences; only the first is read ({advice})", stacklevel=2)
        return protein, None
    mmcif = _MMCIF.match(text)
    if not (mmcif or _PDB.search(text) or suffix in (*PDB_SUFFIXES, *MMCIF_SUFFIXES)):  # END is a sequence too
        return from_sequence(text), None
    from polytoken.tokenizers.protein.structures import parse_mmcif, parse_pdb

    return _from_structure(*(parse_mmcif if mmcif else parse_pdb)(text), name)


def _from_structure(structure: Any, models: int, name: str) -> tuple[Protein, Atoms]:
    from polytoken.tokenizers.protein.structures import from_structure, is_water

    protein, others = from_structure(structure)
    notes = [f"only the first of {models:,} models is read"] * (models > 1)
    if counts := [f"{count:,} {own}" for own, count in protein.left_out.items() if not is_water(own)]:
        more = ", ..." if len(counts) > _NAMES_SHOWN else ""
        notes.append(f"what is not protein is left out ({', '.join(counts[:_NAMES_SHOWN])}{more})")
    if notes:
        warnings.warn(f"{name}: {'; '.join(notes)}", stacklevel=2)
    return protein, others
