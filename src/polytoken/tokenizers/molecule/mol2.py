"""Mending the charges that RDKit guesses for a MOL2 record, which lists atom types and no formal charges."""

from rdkit import Chem

from polytoken.tokenizers.molecule.graph import atoms_of

_HALOGENS = (9, 17, 35, 53)


def mend(mol: Chem.Mol) -> Chem.Mol:
    """Change an unsanitised molecule in place, and return it."""
    mol.UpdatePropertyCache(strict=False)
    atoms = atoms_of(mol)
    _allow_missing_hydrogens(atoms)
    # Open Babel types pyrrole's nitrogen N.ar, and RDKit takes it for that of pyridinium.
    if Chem.DetectChemistryProblems(mol):
        Chem.GetSymmSSSR(mol)
        for atom in atoms:
            if _tripos_type(atom) == "N.ar" and atom.IsInRingSize(5):
                atom.SetFormalCharge(0)
    return mol


def _allow_missing_hydrogens(atoms: list[Chem.Atom]) -> None:
    """RDKit makes a radical or an anion wherever a hydrogen is not listed; docking files list only polar ones."""
    carbons = [atom for atom in atoms if atom.GetAtomicNum() == 6]
    if any(atom.GetTotalNumHs(includeNeighbors=True) for atom in carbons if atom.GetNoImplicit()):
        return
    if all(sum(bond.GetBondTypeAsDouble() for bond in atom.GetBonds()) >= 4 for atom in carbons):
        return
    for atom in carbons if any(atom.GetAtomicNum() == 1 for atom in atoms) else atoms:
        if _tripos_type(atom) == "O.co2" or atom.GetAtomicNum() in _HALOGENS:
            continue
        if atom.GetFormalCharge() < 0 and all(other.GetFormalCharge() <= 0 for other in atom.GetNeighbors()):
            atom.SetFormalCharge(0)
        atom.SetNumRadicalElectrons(0)
        atom.SetNoImplicit(False)


def _tripos_type(atom: Chem.Atom) -> str:
    return atom.GetProp("_TriposAtomType")
