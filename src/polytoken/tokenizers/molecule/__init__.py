"""Molecules: a token an atom (or a bond), related by bonds and hop counts."""

from collections.abc import Iterable, Iterator
from typing import Any

from polytoken.registry import register
from polytoken.tokenizers.molecule import tables
from polytoken.tokenizers.options import choice, flag
from polytoken.tokens import TokenSet

__all__ = ["identity", "molecule", "scaffold"]


def _each(inputs: Iterable[Any], *, unit: str, symmetry: str, **flags: bool) -> Iterator[TokenSet | Exception]:
    from polytoken.tokenizers.molecule.tokenizer import Choices, tokenize_each

    choices = Choices(unit=choice("unit", unit, tables.UNITS), **{name: flag(name, on) for name, on in flags.items()})
    choice("symmetry", symmetry, ("rigid",))
    if choices.conformer and not choices.coords:
        raise ValueError("a conformer would be thrown away with coords=False")
    return tokenize_each(inputs, choices)


@register(
    "molecule",
    each=_each,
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
    flags = {"hydrogens": hydrogens, "coords": coords, "conformer": conformer, "descriptors": descriptors}
    (result,) = _each([x], environments=environments, unit=unit, symmetry=symmetry, **flags)
    if isinstance(result, Exception):
        raise result
    return result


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
