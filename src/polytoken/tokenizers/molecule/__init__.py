"""Molecules: a token an atom (or a bond), related by bonds and hop counts."""

from typing import Any

import numpy as np
import torch

from polytoken.registry import register
from polytoken.tokenizers.molecule import tables
from polytoken.tokenizers.options import choice, flag
from polytoken.tokens import TokenSet

__all__ = ["identity", "molecule", "scaffold"]


@register(
    "molecule",
    suffixes=(".sdf", ".sd", ".mol", ".mol2", ".xyz", ".smi", ".smiles", ".cxsmiles", ".inchi"),
    records=("molecule", "smiles"),
    id_sizes=lambda options: tables.id_sizes(options["unit"], options["environments"]),
    pieces=lambda options: tables.ENVIRONMENT_RADII * bool(options["environments"]),
    feature_shape=lambda options: tables.feature_shape(options["descriptors"], options["coords"]),
    relations=lambda options: tuple(tables.relations(options["unit"])),
    nearness=lambda options: tuple(tables.relations(options["unit"]).values()),
    unit=1.5,
)
def molecule(
    x: Any,
    *,
    hydrogens: bool = False,
    coords: bool = True,
    conformer: bool = False,
    descriptors: bool = False,
    environments: bool = False,
    unit: str = "atom",
    symmetry: str = "rigid",
) -> TokenSet:
    """Tokenize a SMILES, an InChI, a mol block, a MOL2 or XYZ record, a `Path` to one, or an RDKit molecule.

    Args:
        hydrogens: Make each hydrogen a token; otherwise it is counted on the atom that it is bonded to.
        coords: Use 3D coordinates where the input has them.
        conformer: Generate seeded 3D coordinates where the input has none.
        descriptors: Give every token computed properties of the molecule and of its own atom, such as logP.
        environments: Add an id for the substructure within 0, 1 and 2 bonds of each token.
        unit: "atom" or "bond".
        symmetry: Only "rigid": nothing that a model reads changes when the molecule is turned or moved.
    """
    from rdkit.rdBase import BlockLogs

    from polytoken.tokenizers.molecule import geometry, graph, reading, relations, stereo
    from polytoken.tokenizers.molecule.descriptors import describe
    from polytoken.tokenizers.molecule.environments import as_ids, hashes

    hydrogens, conformer = flag("hydrogens", hydrogens), flag("conformer", conformer)
    coords, descriptors = flag("coords", coords), flag("descriptors", descriptors)
    if conformer and not coords:
        raise ValueError("a conformer would be thrown away with coords=False")
    choice("unit", unit, tables.UNITS)
    choice("symmetry", symmetry, ("rigid",))

    with BlockLogs():
        mol = reading.read(x)
        marks = (
            stereo.label(mol, graph.atoms_of(mol), graph.bonds_of(mol)) if reading.may_have_stereo(x) else stereo.NONE
        )
        mol, xyz = geometry.place(mol, hydrogens=hydrogens, conformer=conformer)
        atoms = graph.describe(mol, marks, hydrogens=hydrogens)
        computed = describe(mol, atoms.ids[:, 0]) if descriptors else None
    xyz, features = xyz if coords else None, None
    if xyz is not None:
        xyz = xyz[atoms.source]
        features = geometry.radial_features(xyz, atoms.ids[:, 0])

    around = hashes(atoms) if flag("environments", environments) else None
    if unit == "atom":
        ids, source = atoms.ids, atoms.source
        edges, kinds = relations.between_atoms(atoms)
    else:
        ids, ends = graph.bond_tokens(atoms)
        source = atoms.source[ends]
        edges, kinds = relations.between_bonds(atoms, ends)
        computed = None if computed is None else computed[ends].mean(1)
        around = None if around is None else around[ends].sum(1)
        if xyz is not None and features is not None:
            xyz, features = xyz[ends].mean(1), features[ends].mean(1)
    if computed is not None:
        radial = np.zeros((len(ids), *(tables.feature_shape(False, coords) or (0,)))) if features is None else features
        features = np.hstack([computed, radial], dtype=np.float32)

    return TokenSet(
        domain="molecule",
        ids=torch.from_numpy(ids if around is None else np.hstack([ids, as_ids(around)])),
        features=None if features is None else torch.from_numpy(features),
        coords=None if xyz is None else torch.from_numpy(xyz),
        edges=torch.from_numpy(edges),
        relations=torch.from_numpy(kinds),
        source=lambda: torch.from_numpy(source),
        labels=lambda: graph.labels(ids),
        info={"3d": xyz is not None, "fragments": atoms.fragments, "stereo_groups": marks.groups},
        original=x if isinstance(x, str) else mol,  # a string is far smaller, and is read again only to be drawn
    )


def identity(x: Any) -> str:
    """Return the canonical isomeric SMILES, which every spelling and file of one molecule shares."""
    from rdkit.rdBase import BlockLogs

    from polytoken.tokenizers.molecule import keys, reading

    with BlockLogs():
        return keys.canonical_smiles(reading.read(x))


def scaffold(x: Any) -> str:
    """Return the SMILES of the Bemis-Murcko scaffold, without stereochemistry; "" if there is no ring."""
    from rdkit.rdBase import BlockLogs

    from polytoken.tokenizers.molecule import keys, reading

    with BlockLogs():
        return keys.scaffold_smiles(reading.read(x))
