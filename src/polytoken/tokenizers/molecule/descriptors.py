"""Computed properties of a molecule and its atoms, which carry what a few hundred training rows cannot teach."""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors, rdPartialCharges

from polytoken.tokenizers.arrays import squashed
from polytoken.tokenizers.molecule import crippen, tables
from polytoken.tokenizers.molecule.graph import Graph, atoms_of

# Spelt out here, since RDKit's own definition has changed between versions.
_ROTATABLE = Chem.MolFromSmarts("[!D1&!$(*#*)]-&!@[!D1&!$(*#*)]")
_ATOM_SCALES = np.array([2, 0.2, 0.05, 3, 3])
_TYPICAL, _SPREAD = np.array(list(tables.DESCRIPTORS.values())).T
_ALL = 100_000  # matches
_AROMATIC = list(tables.ATOM_FIELDS).index("aromatic")


class Measured(NamedTuple):
    mol: Chem.Mol  # with no hydrogen atoms
    tokens: int
    plain: bool  # whether it had none to begin with
    whole: dict[str, float]
    own: tuple[Sequence[float], ...]  # each atom's polar surface, its charge and its hydrogens'


def measure(mol: Chem.Mol, atoms: list[Chem.Atom], graph: Graph) -> Measured:
    """Ask RDKit about `mol`, which has these `atoms`."""
    if not (plain := mol.GetNumHeavyAtoms() == len(atoms)):
        mol = Chem.RemoveAllHs(mol, sanitize=False)
        Chem.SanitizeMol(mol, catchErrors=True)
        atoms = atoms_of(mol)
    own: tuple[Sequence[float], ...] = (), (), ()
    if atoms:
        rdPartialCharges.ComputeGasteigerCharges(mol)
        names = "_GasteigerCharge", "_GasteigerHCharge"
        charges = (list(map(Chem.Atom.GetDoubleProp, atoms, repeat(name))) for name in names)
        own = rdMolDescriptors._CalcTPSAContribs(mol), *charges
    aromatic = sum(graph.ids[:, _AROMATIC].tolist() if plain else map(Chem.Atom.GetIsAromatic, atoms))
    whole = {
        "polar surface": rdMolDescriptors.CalcTPSA(mol),
        "mass": rdMolDescriptors.CalcExactMolWt(mol),
        "heavy atoms": len(atoms),
        "rotatable bonds": len(mol.GetSubstructMatches(_ROTATABLE, maxMatches=_ALL)),
        "donors": rdMolDescriptors.CalcNumLipinskiHBD(mol),
        "acceptors": rdMolDescriptors.CalcNumLipinskiHBA(mol),
        "sp3 share": rdMolDescriptors.CalcFractionCSP3(mol),
        "aromatic share": aromatic / max(len(atoms), 1),
    }
    return Measured(mol, len(graph.ids), plain, whole, own)


def describe(molecules: Sequence[Measured], graph: Graph) -> np.ndarray:
    """Return, for each atom of the `graph` that joins `molecules`, its molecule's properties and then its own."""
    sizes, shares, wholes = [molecule.tokens for molecule in molecules], [], []
    for (mol, _, plain, whole, _), kinds in zip(molecules, crippen.kinds_of(graph, sizes), strict=True):
        own, (log_p, refractivity) = crippen.shares(mol, kinds if plain else [])
        shares.append(own)
        wholes.append(list(map((whole | {"logP": log_p, "refractivity": refractivity}).get, tables.DESCRIPTORS)))
    found, width = np.zeros((sum(sizes), len(_TYPICAL) + tables.ATOM_DESCRIPTORS), np.float32), len(_TYPICAL)
    # Near unit size for a drug, and only a few times that for a protein.
    scaled = squashed((np.array(wholes) - _TYPICAL) / _SPREAD)
    found[:, :width] = scaled.repeat(sizes, 0)
    rest = np.array([list(chain(*column)) for column in zip(*(molecule.own for molecule in molecules), strict=True)])
    if not np.abs(rest[1:]).max(initial=0) <= 1:  # Gasteiger's method has no parameters for most metals
        rest[1:] = np.nan_to_num(rest[1:], posinf=0, neginf=0).clip(-1, 1)
    found[graph.ids[:, 0] != 1, width:] = np.concatenate([np.concatenate(shares), rest.T], 1) * _ATOM_SCALES
    return found
