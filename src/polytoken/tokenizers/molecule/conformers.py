"""Seeded 3D coordinates that do not depend on how the molecule was written."""

import warnings

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from polytoken.tokenizers.molecule import tables

MAX_HEAVY_ATOMS = 200
_SEED = 42
_ATTEMPTS = 20  # a count, since a time limit would make the result depend on the machine
_CLOSEST = 0.5  # angstroms
_FRAGMENT_GAP = tables.CUTOFF + 1  # nothing says where a counter-ion sits, so it stays out of the radial features


def generate(mol: Chem.Mol) -> np.ndarray | None:
    """Return [atoms, 3] for `Chem.AddHs(mol)`, whose first atoms are those of `mol`; None if no shape fits."""
    if (heavy := mol.GetNumHeavyAtoms()) > MAX_HEAVY_ATOMS:
        raise ValueError(f"conformer=True takes at most {MAX_HEAVY_ATOMS} heavy atoms, not {heavy:,}")
    mol = Chem.AddHs(mol)
    members: list[tuple[int, ...]] = []
    fragments = Chem.GetMolFrags(mol, asMols=True, sanitizeFrags=False, fragsMolAtomMapping=members)
    spellings = [Chem.MolToSmiles(fragment) for fragment in fragments]
    xyz, edge = np.empty((mol.GetNumAtoms(), 3)), 0.0
    for i in np.argsort(spellings):
        place = _embed(spellings[i])
        if place is None:
            warnings.warn(f"no 3D shape fits {Chem.MolToSmiles(Chem.RemoveHs(mol))}; it has no coords", stacklevel=2)
            return None
        place[:, 0] += edge - place[:, 0].min()
        edge = place[:, 0].max() + _FRAGMENT_GAP
        written_order = fragments[i].GetPropsAsDict(True, True)["_smilesAtomOutputOrder"]
        xyz[np.array(members[i])[list(written_order)]] = place
    return xyz


def _embed(smiles: str) -> np.ndarray | None:
    parser = Chem.SmilesParserParams()
    parser.removeHs = False
    mol = Chem.MolFromSmiles(smiles, parser)
    if mol is None:
        return None
    settings = rdDistGeom.ETKDGv3()
    settings.randomSeed, settings.maxIterations = _SEED, _ATTEMPTS
    from scipy.spatial.distance import pdist

    for random_start in (False, True):  # long flexible chains need the second
        settings.useRandomCoords = random_start
        try:
            found = rdDistGeom.EmbedMolecule(mol, settings) >= 0
        except (ValueError, RuntimeError):
            return None
        if found and (pdist(mol.GetConformer().GetPositions()) > _CLOSEST).all():
            return mol.GetConformer().GetPositions()
    return None
