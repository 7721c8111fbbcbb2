"""Computed properties of a molecule and its atoms, which carry what a few hundred training rows cannot teach."""

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors, rdPartialCharges

from polytoken.tokenizers.molecule import graph
from polytoken.tokenizers.molecule.tables import ATOM_DESCRIPTORS, DESCRIPTORS

# Spelt out here, since RDKit's own definition has changed between versions.
_ROTATABLE = Chem.MolFromSmarts("[!D1&!$(*#*)]-&!@[!D1&!$(*#*)]")
_AROMATIC = Chem.MolFromSmarts("a")
_ATOM_SCALES = (2, 0.2, 0.05, 3, 3)
_ALL = 100_000  # matches


def describe(mol: Chem.Mol, elements: np.ndarray) -> np.ndarray:
    """Return, for the atoms of `mol` that have these `elements` [N], the molecule's properties and then their own."""
    mol = Chem.RemoveAllHs(mol, sanitize=False)
    Chem.SanitizeMol(mol, catchErrors=True)
    own = np.zeros((len(elements), ATOM_DESCRIPTORS))
    if mol.GetNumAtoms():
        own[elements != 1] = _heavy_atoms(mol)
    return np.hstack([np.tile(_whole_molecule(mol), (len(own), 1)), own], dtype=np.float32)


def _heavy_atoms(mol: Chem.Mol) -> np.ndarray:
    rdPartialCharges.ComputeGasteigerCharges(mol)
    atoms = graph.atoms_of(mol)
    charges = [[atom.GetDoubleProp(name) for atom in atoms] for name in ("_GasteigerCharge", "_GasteigerHCharge")]
    shares = (*np.transpose(rdMolDescriptors._CalcCrippenContribs(mol)), rdMolDescriptors._CalcTPSAContribs(mol))
    # Gasteiger's method has no parameters for most metals.
    return np.column_stack([*shares, *np.nan_to_num(charges, posinf=0, neginf=0).clip(-1, 1)]) * _ATOM_SCALES


def _whole_molecule(mol: Chem.Mol) -> np.ndarray:
    """Return values near unit size for a drug, and only a few times that for a protein."""
    atoms = mol.GetNumAtoms()
    log_p, refractivity = rdMolDescriptors.CalcCrippenDescriptors(mol)
    values = {
        "logP": log_p,
        "refractivity": refractivity,
        "polar surface": rdMolDescriptors.CalcTPSA(mol),
        "mass": rdMolDescriptors.CalcExactMolWt(mol),
        "heavy atoms": atoms,
        "rotatable bonds": len(mol.GetSubstructMatches(_ROTATABLE, maxMatches=_ALL)),
        "donors": rdMolDescriptors.CalcNumLipinskiHBD(mol),
        "acceptors": rdMolDescriptors.CalcNumLipinskiHBA(mol),
        "sp3 share": rdMolDescriptors.CalcFractionCSP3(mol),
        "aromatic share": len(mol.GetSubstructMatches(_AROMATIC, maxMatches=_ALL)) / max(atoms, 1),
    }
    scaled = np.array([(values[name] - typical) / spread for name, (typical, spread) in DESCRIPTORS.items()])
    return 2 * np.arcsinh(scaled / 2)
