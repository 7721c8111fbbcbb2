"""Properties of a whole molecule, which carry what a few hundred training rows cannot teach."""

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors

from polytoken.tokenizers.molecule.tables import DESCRIPTORS

# Spelt out here, since RDKit's own definition has changed between versions.
_ROTATABLE = Chem.MolFromSmarts("[!D1&!$(*#*)]-&!@[!D1&!$(*#*)]")
_AROMATIC = Chem.MolFromSmarts("a")
_ALL = 100_000  # matches


def whole_molecule(mol: Chem.Mol) -> np.ndarray:
    """Return float32 [len(DESCRIPTORS)], near unit size for a drug and only a few times that for a protein."""
    mol = Chem.RemoveAllHs(mol, sanitize=False)
    Chem.SanitizeMol(mol, catchErrors=True)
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
    return (2 * np.arcsinh(scaled / 2)).astype(np.float32)
