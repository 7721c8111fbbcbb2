"""Strings that group molecules: for finding duplicates and for scaffold splits."""

from rdkit import Chem

from polytoken.tokenizers.molecule.graph import atoms_of


def canonical_smiles(mol: Chem.Mol) -> str:
    mol = Chem.RemoveHs(mol)
    if any(group.GetGroupType() != Chem.STEREO_ABSOLUTE for group in mol.GetStereoGroups()):
        return Chem.MolToCXSmiles(mol, Chem.SmilesWriteParams(), Chem.CXSmilesFields.CX_ENHANCEDSTEREO)
    return Chem.MolToSmiles(mol)


def scaffold_smiles(mol: Chem.Mol) -> str:
    """Return the rings, their linkers and the atoms double-bonded to either. RDKit's own way is cubic in atoms."""
    mol = Chem.RWMol(mol)
    Chem.RemoveStereochemistry(mol)
    atoms = atoms_of(mol)
    degrees = [atom.GetDegree() for atom in atoms]
    pruned = [i for i, degree in enumerate(degrees) if degree < 2]
    for i in pruned:  # it grows as side chains are eaten from their tips
        for neighbour in map(Chem.Atom.GetIdx, atoms[i].GetNeighbors()):
            degrees[neighbour] -= 1
            if degrees[neighbour] == 1:
                pruned.append(neighbour)

    core = set(range(len(atoms))) - set(pruned)
    mol.BeginBatchEdit()
    for i in pruned:
        bonds = [bond for bond in atoms[i].GetBonds() if bond.GetOtherAtomIdx(i) in core]
        if bonds and bonds[0].GetBondType() == Chem.BondType.DOUBLE:
            continue
        for bond in atoms[i].GetBonds():
            stump = bond.GetOtherAtom(atoms[i])
            stump.SetNoImplicit(False)
            # An aromatic nitrogen or cation cannot work out its own hydrogen.
            needs_one = stump.GetIsAromatic() and (stump.GetAtomicNum() != 6 or stump.GetFormalCharge() == 1)
            stump.SetNumExplicitHs(int(needs_one))
        mol.RemoveAtom(i)
    mol.CommitBatchEdit()
    mol.UpdatePropertyCache(strict=False)
    return Chem.MolToSmiles(mol)
