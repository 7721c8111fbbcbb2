"""What a prediction may not depend on. The tolerance is the one that docs/model.md states."""

import numpy as np
import pytest
import torch
from rdkit import Chem
from scipy.spatial.transform import Rotation

import polytoken as pt

TOLERANCE = 1e-4
MOLECULES = ["CC(=O)Oc1ccccc1C(=O)O", "C[C@H](N)C(=O)O", "F/C=C/Cl", "CC(=O)[O-].[Na+]", "C1CC2CCC1CC2", "c1cc[nH]c1"]


def spread(model, sets):
    pooled = model(pt.pack(sets)).pooled
    return float((pooled - pooled[0]).abs().max().detach())


def moved(mol, turn, shift):
    mol = Chem.Mol(mol)
    mol.GetConformer().SetPositions(turn.apply(mol.GetConformer().GetPositions()) + shift)
    return mol


def test_batch_mates_change_no_output_and_no_gradient(scrambled, samples):
    model = scrambled().double()
    sets = [pt.tokenize(domain, x) for domain, inputs in samples.items() for x in inputs]
    sets += [pt.tokenize("molecule", "CCO", conformer=True), sets[:7:3]]
    together, weights = model(pt.pack(sets)).pooled, list(model.parameters())
    for index, sample in enumerate(sets):
        results = []
        for pooled in (together[index], model(pt.pack([sample])).pooled[0]):
            gradients = torch.autograd.grad(pooled[0], weights, retain_graph=True, materialize_grads=True)
            results.append((pooled, *gradients))
        torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_a_sample_of_nan_reaches_no_other(scrambled, samples):
    model, (first, second, _) = scrambled("points"), pt.tokenize_many("points", samples["points"])
    out = model(pt.pack([first, second.replace(features=second.features * torch.nan), first]))
    assert out.pooled.isfinite().all(1).tolist() == [True, False, True]


@pytest.mark.parametrize("smiles", MOLECULES)
@pytest.mark.parametrize("conformer", [False, True])
def test_spelling_and_atom_order(scrambled, smiles, conformer):
    mol = Chem.MolFromSmiles(smiles)
    shuffled = Chem.RenumberAtoms(mol, np.random.default_rng(0).permutation(mol.GetNumAtoms()).tolist())
    forms = [smiles, shuffled, Chem.MolToSmiles(mol, kekuleSmiles=True), *Chem.MolToRandomSmilesVect(mol, 4, 1)]
    assert spread(scrambled("molecule"), pt.tokenize_many("molecule", forms, conformer=conformer)) < TOLERANCE


@pytest.mark.parametrize("pair", [("C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"), ("F/C=C/Cl", "F/C=C\\Cl")])
def test_stereoisomers_stay_distinct(scrambled, pair):
    assert spread(scrambled("molecule"), pt.tokenize_many("molecule", pair)) > 10 * TOLERANCE


def test_a_molecule_may_be_turned_and_moved(scrambled):
    from rdkit.Chem import rdDistGeom

    mol = Chem.AddHs(Chem.MolFromSmiles(MOLECULES[1]))
    rdDistGeom.EmbedMolecule(mol, randomSeed=1)
    sets = pt.tokenize_many("molecule", [mol, *(moved(mol, turn, 300) for turn in Rotation.random(3, 0))])
    assert sets[0].coords is not None
    assert spread(scrambled("molecule"), sets) < TOLERANCE


@pytest.mark.parametrize("shape", ["random", "grid"])
def test_point_order_and_translation(scrambled, shape):
    rng = np.random.default_rng(0)
    cloud = rng.normal(size=(900, 3)) if shape == "random" else np.mgrid[:10, :10, :8].reshape(3, -1).T * 0.1
    clouds = [cloud, rng.permutation(cloud), cloud + 3.7, rng.permutation(cloud) + np.array([5e5, 5e6, 100])]
    assert spread(scrambled("points"), pt.tokenize_many("points", clouds)) < TOLERANCE


def test_only_rigid_symmetry_hides_rotation(scrambled):
    cloud = np.random.default_rng(0).normal(size=(900, 3)) * [1, 2, 3]
    clouds = [cloud, *(turn.apply(cloud) + 40 for turn in Rotation.random(3, 0))]
    rigid = {"symmetry": "rigid"}
    assert spread(scrambled({"points": rigid}), pt.tokenize_many("points", clouds, **rigid)) < TOLERANCE
    assert spread(scrambled("points"), pt.tokenize_many("points", clouds)) > 10 * TOLERANCE
