import csv
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import rdDistGeom
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

import polytoken as pt
from polytoken.registry import get_domain
from polytoken.tokenizers.molecule import identity, scaffold, tables

pytestmark = pytest.mark.filterwarnings("error")

FIELDS, KINDS = list(tables.ATOM_FIELDS), list(tables.ATOM_RELATIONS)
MOLECULES = [
    "CC(=O)Oc1ccccc1C(=O)O",
    "C[C@H](N)C(=O)O",
    "C/C=C/C=C\\[C@@H](F)Cl",
    "C[C@H]1CC[C@@H](O)CC1",
    "CN1CC[C@]23c4c5ccc(O)c4O[C@H]2[C@@H](O)C=C[C@H]3[C@H]1C5",
    "C1C2CC3CC1CC(C2)C3",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CC(=O)[O-].[Na+].O",
    "[2H][C@H](O)[13CH3]",
    "C[S@](=O)c1ccc([N+](=O)[O-])cc1C#N",
    "[NH3]->[Pt](<-[NH3])(Cl)Cl",
    "C[CH2]",
]


def tokenize(x, **options):
    return pt.tokenize("molecule", x, **options)


def content(x, **options):
    """The multisets of tokens and of relations."""
    tokens = tokenize(x, **options)
    rows = list(map(tuple, tokens.ids.tolist()))
    edges = zip(*tokens.edges.tolist(), tokens.relations.tolist(), strict=True)
    return sorted(rows), sorted((rows[a], rows[b], kind) for a, b, kind in edges)


def field(tokens, name):
    return tokens.ids[:, FIELDS.index(name)].tolist()


def kinds(tokens, a, b):
    return {KINDS[kind] for kind in tokens.relations[(tokens.edges[0] == a) & (tokens.edges[1] == b)]}


def distances(tokens):
    return np.sort(pdist(tokens.coords))


def embedded(smiles):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    assert rdDistGeom.EmbedMolecule(mol, randomSeed=1) == 0
    return mol


def test_ids_and_relation_kinds_never_change():
    assert tokenize("[13CH3]/C=C/[C@H]([NH3+])Cl").ids.tolist() == [
        [6, 0, 1, 3, 0, 0, 0, 4, 0, 0, 13, 0, 0, 0, 0, 0, 0, 0],
        [6, 0, 2, 1, 0, 0, 0, 3, 5, 0, 0, 0, 0, 1, 0, 0, 0, 0],
        [6, 0, 2, 1, 0, 0, 0, 3, 5, 0, 0, 0, 0, 1, 0, 0, 0, 0],
        [6, 0, 3, 1, 0, 0, 0, 4, 1, 0, 0, 0, 0, 0, 0, 1, 0, 1],
        [7, 2, 1, 3, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        [17, 0, 1, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    ]
    assert tokenize("o1cccc1").ids[0].tolist() == [8, 0, 2, 0, 1, 5, 2, 3, *[0] * 10]
    assert get_domain("molecule").layout().relations == (
        *("self", "single", "double", "triple", "aromatic", "dative", "other", "ring", "E", "Z"),
        *("2 hops", "3 hops", "4 hops", "5 hops", "6 hops", "unreachable"),
    )


def test_a_bond_has_several_kinds_and_far_atoms_have_none():
    tokens = tokenize("c1ccccc1/C=C\\CCC#N.[Na+]")
    assert kinds(tokens, 0, 0) == {"self"}
    assert kinds(tokens, 0, 1) == kinds(tokens, 1, 0) == {"aromatic", "ring"}
    assert kinds(tokens, 6, 7) == {"double", "Z"}
    assert kinds(tokens, 10, 11) == {"triple"}
    assert kinds(tokens, 5, 11) == {"6 hops"}
    assert kinds(tokens, 0, 11) == set()
    assert kinds(tokens, 0, 12) == kinds(tokens, 12, 0) == {"unreachable"}


@pytest.mark.parametrize("smiles", [*MOLECULES, "C(c1ccccc1)" * 40 + ".CCO"])
def test_hop_counts_are_shortest_paths(smiles):
    tokens = tokenize(smiles, hydrogens=True)
    parser = Chem.SmilesParserParams()
    parser.removeHs = False
    paths = Chem.GetDistanceMatrix(Chem.AddHs(Chem.MolFromSmiles(smiles, parser)))
    hops = np.array([0, *[1] * 9, 2, 3, 4, 5, 6, 99])
    found = np.full(paths.shape, -1)
    found[tuple(tokens.edges.numpy())] = hops[tokens.relations.numpy()]
    assert (found == np.where(paths > 1e6, 99, np.where(paths > 6, -1, paths))).all()


@given(st.sampled_from(MOLECULES), st.randoms(use_true_random=True), st.sampled_from(["atom", "bond"]), st.booleans())
def test_spelling_does_not_matter(smiles, rng, unit, hydrogens):
    mol = Chem.MolFromSmiles(smiles)
    if rng.random() < 0.5:
        mol = Chem.AddHs(mol)
    mol = Chem.RenumberAtoms(mol, rng.sample(range(mol.GetNumAtoms()), mol.GetNumAtoms()))
    for atom in mol.GetAtoms():
        atom.SetAtomMapNum(rng.randrange(5))
    spellings = [Chem.MolToSmiles(mol, canonical=False, kekuleSmiles=kekule) for kekule in (False, True)]
    for x in (mol, *spellings, Chem.MolToMolBlock(mol), Chem.MolToV3KMolBlock(mol)):
        assert content(x, unit=unit, hydrogens=hydrogens) == content(smiles, unit=unit, hydrogens=hydrogens)
        assert (identity(x), scaffold(x)) == (identity(smiles), scaffold(smiles))


@pytest.mark.parametrize("smiles", MOLECULES[:10])
def test_a_3d_file_has_the_tokens_of_its_smiles(smiles):
    assert content(Chem.MolToMolBlock(embedded(smiles))) == content(smiles)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"),
        ("C/C=C/C", "C/C=C\\C"),
        ("C/C=C/C", "CC=CC"),
        ("C[C@H]1CC[C@@H](C)CC1", "C[C@H]1CC[C@H](C)CC1"),
        ("[2H][C@H](C)O", "[2H][C@@H](C)O"),
        ("Cl[Pt@SP1](Cl)([NH3])[NH3]", "Cl[Pt@SP2](Cl)([NH3])[NH3]"),
        ("C[C@H](O)CC |&1:1|", "C[C@H](O)CC"),
        ("C[C@H](O)CC |&1:1|", "C[C@H](O)CC |o1:1|"),
        ("[2H]C([2H])([2H])O", "CO"),
        ("[13CH3]O", "CO"),
    ],
)
def test_isomers_stay_distinct(one, other):
    assert content(one) != content(other)
    assert identity(one) != identity(other)


@pytest.mark.parametrize(
    "spellings",
    [
        ["C[C@H](O)[C@@H](C)N |&1:1,3|", "C[C@@H](O)[C@H](C)N |&1:1,3|", "N[C@H](C)[C@H](C)O |&2:1,3|"],
        ["Cl[Pt@SP1](Cl)([NH3])[NH3]", "[NH3][Pt@SP2](Cl)([NH3])Cl"],
        ["CC(C)O", "[CH3:1][C@H]([CH3:2])O", "C[C@H](C)O"],
        ["CN(=O)=O", "C[N+]([O-])=O"],
    ],
)
def test_special_spellings_agree(spellings):
    assert all(content(smiles) == content(spellings[0]) for smiles in spellings)
    assert len(set(map(identity, spellings))) == 1


def test_a_cage_that_defeats_the_cip_rules_leaves_other_labels_alone():
    smiles = "C[C@H](O)C/C=C/C.C12C3C4C1C5C2C3C45"
    with pytest.warns(UserWarning, match="too symmetric"):
        assert content(Chem.MolToMolBlock(embedded(smiles))) == content(smiles)


def test_hydrogens_are_counted_or_become_tokens():
    assert field(tokenize("[H]OC([2H])[3H]"), "hydrogens") == [1, 3]
    assert field(tokenize("[H]OC([2H])[3H]"), "heavy hydrogens") == [0, 6]
    assert tokenize("[H]OC([2H])[3H]").source.tolist() == [1, 2]
    assert tokenize("CO", hydrogens=True).labels == ["C", "O", "H", "H", "H", "H"]
    assert [len(tokenize(smiles)) for smiles in ("[H+]", "[H][H]", "[Na+].[H-]")] == [1, 2, 2]


def test_bonds_as_tokens():
    tokens = tokenize("CC(=O)N.[Cl-]", unit="bond")
    layout = get_domain("molecule").layout({"unit": "bond"})
    assert tokens.labels == ["C-C", "C=O", "C-N", "Cl-"]
    assert tokens.source.tolist() == [[0, 1], [1, 2], [1, 3], [4, 4]]
    assert [layout.relations[k] for k in tokens.relations[tokens.edges[0] == 0]] == [
        *("self", "shares an atom", "shares an atom", "unreachable")
    ]


@given(st.sampled_from([*MOLECULES, "[U+15]", "[999C]", "*C", "C1" + "C" * 300 + "C1", "[W]" + "(C)" * 30]), st.data())
def test_tokens_fit_the_layout(smiles, data):
    options = {"unit": data.draw(st.sampled_from(["atom", "bond"])), "hydrogens": data.draw(st.booleans())}
    tokens, layout = tokenize(smiles, **options), get_domain("molecule").layout(options)
    assert ((tokens.ids >= 0) & (tokens.ids < torch.tensor(layout.id_sizes))).all()
    assert tokens.relations.max() < len(layout.relations) == len(layout.nearness)
    assert len(tokens.labels) == len(tokens.source) == len(tokens)
    assert tokens.positions is tokens.coords is tokens.features is None


def test_radial_features_follow_their_formula():
    tokens = tokenize(embedded("OCCCCCCl"), hydrogens=True)
    classes = [{1: 0, 6: 1, 8: 3, 17: 7}[element] for element in field(tokens, "element")]
    apart = torch.cdist(tokens.coords.double(), tokens.coords.double()).fill_diagonal_(9)[..., None]
    gaussians = torch.exp(-0.5 * ((apart - torch.linspace(0.7, 5, 32)) / (4.3 / 31)) ** 2)
    basis = gaussians * (apart < 5) * (torch.cos(torch.pi * apart / 5) + 1) / 2
    expected = torch.einsum("ijg,jc->icg", basis.float(), torch.eye(10)[classes]).flatten(1)
    torch.testing.assert_close(tokens.features, expected, atol=1e-4, rtol=0)


@given(st.integers(0, 999), st.sampled_from(["atom", "bond"]))
def test_motion_does_not_change_a_shape(seed, unit):
    mol = embedded(["C[C@H](N)C(=O)O", "c1ccccc1", "CCO"][seed % 3])
    before = tokenize(mol, unit=unit)
    mol.GetConformer().SetPositions(Rotation.random(None, seed).apply(mol.GetConformer().GetPositions()) + 1e5)
    after = tokenize(mol, unit=unit)
    assert torch.equal(after.ids, before.ids)
    torch.testing.assert_close(after.features, before.features, atol=1e-4, rtol=0)
    np.testing.assert_allclose(distances(after), distances(before), atol=1e-5)


@pytest.mark.parametrize("smiles", ["C[C@H](N)C(=O)OCc1ccccc1", "CC(=O)[O-].[Na+].O", "C/C=C\\CO"])
def test_conformers_do_not_depend_on_spelling(smiles):
    expected = tokenize(smiles, conformer=True)
    mol = Chem.MolFromSmiles(smiles)
    for x in (*Chem.MolToRandomSmilesVect(mol, 3, randomSeed=1), Chem.MolToMolBlock(mol), Chem.AddHs(mol)):
        np.testing.assert_allclose(distances(tokenize(x, conformer=True)), distances(expected), atol=1e-5)
    bonded = expected.edges[:, expected.relations == KINDS.index("single")].long()
    assert ((expected.coords[bonded[0]] - expected.coords[bonded[1]]).norm(dim=1) - 1.4).abs().max() < 0.2


def test_conformers_keep_fragments_apart_and_the_inputs_own_shape():
    assert distances(tokenize("[Na+].[Cl-]", conformer=True))[0] > 5
    assert tokenize(embedded("CCCO"), conformer=True) == tokenize(embedded("CCCO"))
    with pytest.warns(UserWarning, match="no 3D shape"):
        assert tokenize("O[C@H]1C[C@H]2CC[C@H]1C2", conformer=True).coords is None


def test_an_rdkit_molecule_is_left_as_it_was():
    mol = embedded("[CH3:7][C@H](N)/C=C/O")
    before = mol.ToBinary(Chem.PropertyPickleOptions.AllProps)
    tokenize(mol, hydrogens=True), identity(mol), scaffold(mol)
    assert mol.ToBinary(Chem.PropertyPickleOptions.AllProps) == before


def test_scaffolds():
    assert scaffold("C[C@H](N)Cc1ccccc1") == scaffold("[2H]c1ccccc1C") == "c1ccccc1"
    assert scaffold("C1CC[C@H]2CCCC[C@@H]2C1") == scaffold("OC1CCC2CCCCC2C1")
    assert scaffold("c1ccccc1/C=C/c1ccccc1") == scaffold("c1ccccc1/C=C\\c1ccccc1")
    assert scaffold("CCO") == ""


@pytest.mark.parametrize(
    "options", [{"unit": "ring"}, {"unit": []}, {"symmetry": "none"}, {"hydrogens": "no"}, {"conformer": None}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tokenize("C", **options)


def test_layouts_need_no_domain_library():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['rdkit', 'trimesh', 'scipy', 'laspy', 'pandas']));"
        "from polytoken.registry import get_domain; get_domain('molecule').layout(); get_domain('points').layout()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_real_molecules_do_not_depend_on_spelling(shared):
    with (shared / "data/molecules/scaffold/bbbp.csv").open() as table:
        for row in list(csv.DictReader(table))[::10]:
            (other,) = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(row["smiles"]), 1, randomSeed=1)
            assert content(other) == content(row["smiles"])
            assert scaffold(other) == MurckoScaffoldSmiles(row["smiles"])


def test_descriptors_come_before_the_radial_features():
    flat = pt.tokenize("molecule", "CCO", descriptors=True, coords=False)
    assert flat.features.shape == (3, 15) and (flat.features[:, :10] == flat.features[0, :10]).all()
    assert flat.features[:, 12].tolist() == pytest.approx([0, 0, 20.23 / 20]) and flat.features[:, 13].argmin() == 2
    # Ethanol: Crippen logP -0.0014, polar surface 20.23, 3 heavy atoms, no rotatable bond and one donor.
    scaled = 2 * np.sinh(flat.features[0, [0, 2, 4, 5, 6]].numpy() / 2)
    np.testing.assert_allclose(scaled, [-2.5014 / 2, -29.77 / 60, -1, -0.6, 0], atol=1e-5)
    for options in ({}, {"conformer": True}, {"conformer": True, "hydrogens": True, "unit": "bond"}):
        full, plain = (pt.tokenize("molecule", "CCO", descriptors=on, **options) for on in (True, False))
        assert (full.features[:, :10] == flat.features[0, :10]).all()
        assert torch.equal(full.features[:, 15:], plain.features if options else torch.zeros(3, 320))


@pytest.mark.parametrize(
    "smiles",
    [
        "CC(=O)Nc1ccc(O)cc1",
        "c1cc[nH]c1",
        "C[NH3+].[Cl-]",
        "[H][H]",
        "[H+]",
        "[2H]OC",
        "*CC",
        "N->[Pt](Cl)Cl",
        "C" * 900,
    ],
)
def test_descriptors_are_bounded_and_ignore_the_spelling(smiles):
    mol = Chem.MolFromSmiles(smiles)
    forms = [smiles, Chem.AddHs(mol), Chem.MolToSmiles(mol, kekuleSmiles=True), *Chem.MolToRandomSmilesVect(mol, 2, 1)]
    sets = [pt.tokenize("molecule", x, descriptors=True, environments=True, coords=False) for x in forms]
    assert len({str(sorted(tokens.ids.tolist())) for tokens in sets}) == 1
    rows = torch.stack([tokens.features.sort(0).values for tokens in sets])
    torch.testing.assert_close(rows, rows[:1].expand_as(rows))
    assert rows.abs().max() < 12


@pytest.mark.parametrize("unit", ["atom", "bond"])
def test_an_environment_reaches_as_far_as_its_radius(unit):
    ids = [pt.tokenize("molecule", s, environments=True, unit=unit).ids[:, -3:] for s in ("CCCCCO", "CCCCCN")]
    alike = (ids[0] == ids[1]).tolist()
    assert alike[-4:] == [[True] * 3, [True, True, False], [True, False, False], [False] * 3]


def test_coords_may_be_ignored():
    mol = Chem.AddHs(Chem.MolFromSmiles("CCO"))
    rdDistGeom.EmbedMolecule(mol, randomSeed=0)
    assert pt.tokenize("molecule", mol).coords is not None
    assert pt.tokenize("molecule", mol, coords=False) == pt.tokenize("molecule", "CCO")
    with pytest.raises(ValueError, match="coords=False"):
        pt.tokenize("molecule", "CCO", coords=False, conformer=True)


def test_remembered_crippen_shares_are_rdkits():
    from rdkit.Chem import Crippen, rdMolDescriptors

    cores = [
        "C({})({})=O",
        "C({})=C{}",
        "c1cc({})ncc1{}",
        "N({})({})C",
        "[N+]({})({})=O",
        "S({})({})(=O)=O",
        "C({})O{}",
    ]
    groups = ["C", "O", "[O-]", "N", "c2ccccc2", "Cl", "C=O", "OO", "S", "[NH3+]", "C#N", "P", "n2cccc2", "[Si]"]
    rng, past_rdkits_limit = np.random.default_rng(0), ["C" + "C(C)(C)" * 90 + "C", "C" * 600]
    for smiles in [*past_rdkits_limit, *(rng.choice(cores).format(*rng.choice(groups, 2)) for _ in range(400))]:
        mol, features = Chem.MolFromSmiles(smiles), pt.tokenize("molecule", smiles, descriptors=True).features.numpy()
        own = np.array(rdMolDescriptors._CalcCrippenContribs(mol)) * (2, 0.2)
        whole = (np.array([Crippen.MolLogP(mol), Crippen.MolMR(mol)]) - (2.5, 70)) / (2, 50)
        assert np.allclose(features[:, 10:12], own) and np.allclose(features[0, :2], 2 * np.arcsinh(whole / 2)), smiles


@pytest.mark.parametrize("options", [{}, {"unit": "bond"}, {"hydrogens": True}, {"unit": "cell"}])
def test_molecules_tokenized_together_are_as_each_alone(options, tmp_path, monkeypatch):
    from polytoken.registry import try_tokenize

    monkeypatch.setattr("polytoken.tokenizers.molecule.tokenizer._ATOMS_AT_ONCE", 12)
    (broken := tmp_path / "a.smi").write_text("C(")
    inputs = [
        "C(",
        "CC(=O)O",
        "[H][H]",
        "[2H]C",
        "[FeH9]",
        "[Na+].[Cl-]",
        broken,
        "*C",
        "N[C@@H](C)c1ccccc1",
        "O",
        "C(",
    ]
    options = options | {"descriptors": True, "environments": True}
    for x, together in zip(inputs, try_tokenize("molecule", iter(inputs), options), strict=True):
        try:
            assert together == pt.tokenize("molecule", x, **options)
        except ValueError as error:
            assert str(together) == str(error)
