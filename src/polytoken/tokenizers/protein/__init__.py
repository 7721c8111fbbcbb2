"""Proteins: a token a residue (or an atom), placed along its chain and, in a structure, in space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from polytoken.registry import register
from polytoken.tokenizers.fasta import FASTA_SUFFIXES
from polytoken.tokenizers.options import choice, flag
from polytoken.tokenizers.protein import reading, relations, tables
from polytoken.tokenizers.protein.chains import Protein
from polytoken.tokenizers.protein.pockets import pocket
from polytoken.tokens import TokenSet

__all__ = ["pocket", "protein"]

MAX_ATOMS = 100_000  # as tokens
_MOST_ATOMS_A_RESIDUE = 200


@register(
    "protein",
    suffixes=(*reading.PDB_SUFFIXES, *reading.MMCIF_SUFFIXES, *FASTA_SUFFIXES),
    records=("sequence", "protein"),
    id_sizes=lambda options: tables.id_sizes(options["unit"]),
    feature_shape=lambda options: tables.feature_shape(options["unit"], options["coords"]),
    axes=1,
    relations=lambda options: tuple(tables.relations(options["unit"])),
    nearness=lambda options: tuple(tables.relations(options["unit"]).values()),
    unit=lambda options: tables.SPACING[options["unit"]],
)
def protein(
    x: Any,
    *,
    unit: str = "residue",
    chains: str | Sequence[str] | None = None,
    coords: bool = True,
) -> TokenSet:
    """Tokenize a sequence, the text of a FASTA, PDB or mmCIF file, a `Path` to one, or a gemmi structure.

    Args:
        unit: "residue", or "atom" for the heavy atoms of a structure.
        chains: The chains to read, as in "H,L" or ["H", "L"]. By default all.
        coords: Use 3D coordinates where the input has them.
    """
    choice("unit", unit, tables.UNITS)
    coords = flag("coords", coords)
    found = reading.read(x)[0]
    found = found if chains is None else _only(found, chains)
    fields = _residue_fields(found, coords) if unit == "residue" else _atom_fields(found, coords)
    info = {"chains": found.sequences(), "3d": "coords" in fields, "left_out": found.left_out}
    return TokenSet(domain="protein", info=info, **fields)


def _only(found: Protein, chains: Any) -> Protein:
    names = chains if isinstance(chains, list | tuple) else str(chains).split(",")
    wanted = [str(name).strip() for name in names]
    if not wanted or not set(wanted) <= set(found.chain_names):
        raise ValueError(f"chains must name some of its protein chains, {', '.join(found.chain_names)}, not {chains!r}")
    return found.take(np.isin(found.chain_names, wanted)[found.chains])


def _residue_fields(found: Protein, coords: bool) -> dict[str, Any]:
    edges, kinds = relations.between_residues(found.linked)
    fields = {
        "ids": found.kinds,
        "positions": found.positions(),
        "edges": edges,
        "relations": kinds,
        "source": lambda: torch.from_numpy(np.column_stack([found.chains, found.numbers])),
        "labels": found.labels,
    }
    if found.atoms is None or not coords:
        return fields
    from polytoken.tokenizers.protein.geometry import residue_features

    return fields | {"coords": found.atoms.centres(), "features": residue_features(found.atoms, found.linked)}


def _atom_fields(found: Protein, coords: bool) -> dict[str, Any]:
    from polytoken.tokenizers.molecule.geometry import radial_features
    from polytoken.tokenizers.protein.geometry import residue_features

    atoms = found.atoms
    if atoms is None:
        raise ValueError("unit='atom' needs a PDB or mmCIF structure, not a sequence")
    if len(atoms.xyz) > MAX_ATOMS:
        raise ValueError(f"{len(atoms.xyz):,} atoms are over the limit of {MAX_ATOMS:,}; read some chains or a pocket")
    owners = atoms.residues
    if np.bincount(owners).max() > _MOST_ATOMS_A_RESIDUE:
        raise ValueError(f"a residue is over the limit of {_MOST_ATOMS_A_RESIDUE} atoms")
    radial = radial_features(atoms.xyz, atoms.elements)  # first, since it refuses atoms that are heaped up
    distinct, inverse = np.unique(atoms.names, return_inverse=True)
    names = np.array([tables.ATOM_NAMES.index(own) if own in tables.ATOM_NAMES else 0 for own in distinct])[inverse]
    edges, kinds = relations.between_atoms(atoms, found.linked)
    fields = {
        "ids": np.column_stack([found.kinds[owners], names, atoms.elements]),
        "positions": found.positions()[owners],
        "edges": edges,
        "relations": kinds,
        "source": lambda: torch.from_numpy(
            np.column_stack([found.chains[owners], found.numbers[owners], atoms.serials])
        ),
        "labels": lambda: list(map("/".join, zip(np.array(found.labels())[owners], atoms.names, strict=True))),
    }
    if not coords:
        return fields
    return fields | {
        "coords": atoms.xyz,
        "features": np.hstack([residue_features(atoms, found.linked)[owners], radial]),
    }
