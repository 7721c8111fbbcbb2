"""The part of a structure that lies around a ligand."""

import warnings
from pathlib import PurePath
from typing import Any

import numpy as np

from polytoken.registry import tokenize
from polytoken.tokenizers.options import positive_number
from polytoken.tokenizers.protein import tables
from polytoken.tokenizers.protein.chains import Atoms, Protein
from polytoken.tokenizers.protein.reading import read
from polytoken.tokens import TokenSet

_COLUMNS = (
    *("group_PDB", "id", "type_symbol", "label_atom_id", "label_alt_id", "label_comp_id", "label_asym_id"),
    *("auth_asym_id", "auth_seq_id", "pdbx_PDB_ins_code", "Cartn_x", "Cartn_y", "Cartn_z"),
    *("occupancy", "B_iso_or_equiv"),
)


def pocket(x: Any, around: Any, radius: float = 8.0) -> str:
    """Return the whole residues that have a heavy atom within `radius` angstroms of `around`, as mmCIF text.

    The text is a protein like any other: tokenize it, put it in a table, or save it as a .cif. Its coordinates are
    those of `x`, so it shares a frame with its ligand.

    Args:
        x: A structure, as the tokenizer takes it.
        around: A ligand's tokens or the `Path` of its file; a point [3] or points [n, 3]; or the residue name of a
            ligand in `x` itself, such as "ATP".
    """
    from scipy.spatial import KDTree

    radius = positive_number("radius", radius)
    name = f"{x}: " if isinstance(x, PurePath) else ""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*: what is not protein")  # as a pocket is meant to leave it out
            protein, others = read(x)
        if protein.atoms is None or others is None:
            raise ValueError("a sequence has no pocket; give a PDB or mmCIF structure")
        distances, _ = KDTree(_points(around, others)).query(protein.atoms.xyz)
        if distances.min() > radius:
            nearest = f"the nearest atom is {distances.min():.1f} away"
            raise ValueError(f"no residue lies within {radius:g} angstroms; {nearest}. Are both in one frame?")
    except ValueError as error:
        raise ValueError(name + str(error).removeprefix(name)) from error
    return _as_mmcif(protein.take(np.bincount(protein.atoms.residues, distances <= radius) > 0))


def _points(around: Any, others: Atoms) -> np.ndarray:
    if isinstance(around, str):
        if around.upper() not in others.names:
            held = ", ".join(dict.fromkeys(others.names.tolist())) or "none"
            raise ValueError(f"it has no ligand {around!r:.40}, but {held:.200}; give a ligand's file as a Path")
        return others.xyz[others.names == around.upper()]
    if isinstance(around, PurePath):
        around = tokenize("molecule", around)
    if isinstance(around, TokenSet):
        if around.coords is None:
            raise ValueError("the ligand has no 3D coordinates")
        return around.coords.double().numpy() + (0 if around.origin is None else around.origin.numpy())
    try:
        points = np.atleast_2d(np.asarray(around, np.float64))
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.shape[1:] != (3,) or not points.size or not np.isfinite(points).all():
        raise ValueError(f"around must be a ligand, its residue name, or points [n, 3], not {around!r:.60}")
    return points


def _as_mmcif(protein: Protein) -> str:
    import gemmi

    atoms = protein.atoms
    assert atoms is not None
    block = gemmi.cif.Block("pocket")
    loop = block.init_loop("_atom_site.", list(_COLUMNS))
    for residue, name, element, serial, xyz in zip(*(own.tolist() for own in vars(atoms).values()), strict=True):
        chain = gemmi.cif.quote(protein.chain_names[protein.chains[residue]])
        kind, code = tables.RESIDUE_NAMES[protein.kinds[residue]], protein.insertions[residue]
        atom = serial, gemmi.Element(element).name, gemmi.cif.quote(name), "."
        place = kind, chain, chain, protein.numbers[residue], gemmi.cif.quote(code) if code else "?"
        loop.add_row(list(map(str, ("ATOM", *atom, *place, *xyz, 1, 0))))
    return block.as_string()
