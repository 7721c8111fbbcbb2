import contextlib
import csv
import gzip
import random
import warnings

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdDepictor, rdDistGeom
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

import polytoken as pt
from polytoken.tokenizers.molecule import identity

pytestmark = pytest.mark.filterwarnings("error")

WATER = "3\nwater\nO 0.000 0.117 0\nH 0.757 -0.469 0\nH -0.757 -0.469 0\n"
METHANOL = """@<TRIPOS>MOLECULE
methanol
 6 5 0 0 0
SMALL
NO_CHARGES

@<TRIPOS>ATOM
 1 C1 -0.047  0.665  0.000 C.3 1 MOL 0.0
 2 O1 -0.047 -0.758  0.000 O.3 1 MOL 0.0
 3 H1 -1.086  0.976  0.000 H 1 MOL 0.0
 4 H2  0.438  1.081  0.890 H 1 MOL 0.0
 5 H3  0.438  1.081 -0.890 H 1 MOL 0.0
 6 H4  0.861 -1.057  0.000 H 1 MOL 0.0
@<TRIPOS>BOND
 1 1 2 1
 2 1 3 1
 3 1 4 1
 4 1 5 1
 5 2 6 1
"""


def tokenize(x, **options):
    return pt.tokenize("molecule", x, **options)


def shaped(smiles):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(mol, randomSeed=3)
    return mol


BLOCK = Chem.MolToMolBlock(shaped("C[C@H](N)O"))


@pytest.mark.parametrize(
    ("x", "smiles"),
    [
        ("  CCO\u00a0", "CCO"),
        ("\ufeffCCO\u200b", "CCO"),
        ("CCO ethanol", "CCO"),
        ("CCO\tCO", "CCO"),
        ("CCO éthanol 96%", "CCO"),
        ("C[CH2] |^1:1| ethyl", "[CH2]C"),
        ("InChI=1S/C3H7NO2/c1-2(4)3(5)6/h2H,4H2,1H3,(H,5,6)/t2-/m0/s1", "C[C@H](N)C(=O)O"),
        ("InChI=1S/C4H8/c1-3-4-2/h3-4H,1-2H3/b4-3+", "C/C=C/C"),
        ("InChI=1S/C8H9NO2/c1-6(10)9-7-2-4-8(11)5-3-7/h2-5,11H,1H3,(H,9,10)", "CC(=O)Nc1ccc(O)cc1"),
        ("InChI=1S/C5H6N2/c6-5-3-1-2-4-7-5/h1-4H,(H2,6,7)", "Nc1ccccn1"),
        (WATER, "O"),
        (WATER.replace("O 0", "8 0").replace("H ", "h1 "), "O"),
        (METHANOL, "CO"),
        ("# by a program\n" + METHANOL, "CO"),
    ],
)
def test_written_forms(x, smiles):
    assert identity(x) == smiles


@pytest.mark.parametrize("smiles", ["CC(=O)Nc1ccccc1", "C[C@H](N)C#N", "C1CCC1", "C/C=C\\Cl"])
def test_xyz_gets_its_bonds_back(smiles):
    assert identity(Chem.MolToXYZBlock(shaped(smiles))) == identity(smiles)


def test_xyz_charge_is_read_or_reported():
    text = Chem.MolToXYZBlock(shaped("C[NH3+]"))
    assert identity(text.replace("\n\n", "\ncharge=1\n")) == "C[NH3+]"
    with pytest.warns(UserWarning, match=r"\+1 fits"):
        assert identity(text) == "C[NH3+]"


@pytest.mark.parametrize("text", [BLOCK, Chem.MolToV3KMolBlock(shaped("CCO")), METHANOL, WATER])
def test_files_as_people_save_them(text, tmp_path):
    expected = tokenize(text)
    assert expected.coords is not None
    saved = {
        "plain.sdf": text.encode(),
        "windows.SDF": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "mac.mol": text.replace("\n", "\r").encode(),
        "wide.mol": text.encode("utf-16"),
        "stripped.mol": text.strip().encode(),
        "padded.mol": f"\n\n{text}\n\n".encode(),
        "packed.sdf.gz": gzip.compress(text.encode()),
    }
    for name, data in saved.items():
        (tmp_path / name).write_bytes(data)
        assert tokenize(tmp_path / name) == expected, name


@pytest.mark.parametrize(
    "text", [(BLOCK + "$$$$\n") * 3, BLOCK * 3, METHANOL * 3, WATER * 3, "SMILES name\nC a\n\nN b\nO c\n"]
)
def test_a_file_of_several_molecules_says_so(text, tmp_path):
    (tmp_path / "many.sdf").write_text(text)
    with pytest.warns(UserWarning, match="many.sdf holds 3 molecules"):
        tokenize(tmp_path / "many.sdf")


@pytest.mark.parametrize("smiles", ["C1CCCCC1", "c1ccccc1", "CCO", "C[C@H](N)C(=O)O"])
@pytest.mark.parametrize("hydrogens", [False, True])
def test_a_drawing_is_never_a_shape(smiles, hydrogens):
    mol = Chem.MolFromSmiles(smiles)
    mol = Chem.AddHs(mol) if hydrogens else mol
    rdDepictor.Compute2DCoords(mol)
    block = Chem.MolToMolBlock(mol)
    assert tokenize(block) == tokenize(block.replace("2D", "3D"))
    assert tokenize(block).coords is None


def test_a_tilted_drawing_is_no_shape_but_a_flat_molecule_is():
    mol = Chem.MolFromSmiles("C1CCCCC1")
    rdDepictor.Compute2DCoords(mol)
    mol.GetConformer().SetPositions(Rotation.random(None, 0).apply(mol.GetConformer().GetPositions()))
    assert tokenize(mol).coords is None
    np.testing.assert_allclose(pdist(tokenize(WATER, hydrogens=True).coords)[:2], 0.957, atol=1e-3)


def test_a_shape_in_other_units_is_rescaled():
    mol = shaped("CCCO")
    expected = pdist(tokenize(mol).coords)
    mol.GetConformer().SetPositions(mol.GetConformer().GetPositions() / 10)
    with pytest.warns(UserWarning, match="rescaled"):
        np.testing.assert_allclose(pdist(tokenize(mol).coords), expected, rtol=0.08)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (None, "NoneType"),
        (float("nan"), "float"),
        (b"CCO", "bytes"),
        (" \n", "empty"),
        (Chem.Mol(), "1 to 10,000 atoms"),
        ("C1CC", "not a valid SMILES"),
        ("aspirin.sdf", "as a Path"),
        ("C(C)(C)(C)(C)C", "valence"),
        ("CCl₄", "U.2084"),
        ("CC\0O", "U.0000"),
        ("C\ud800", "U.D800"),
        ("CC(=O)O c1ccccc1C(=O)O", "space inside"),
        ("CCN . Cl", "space inside"),
        ("NO DATA", "remark"),
        ("C[CH2] |^1:1", "not closed"),
        ("InChI=1S/nonsense", "InChI"),
        (BLOCK[:300], "cut short"),
        (BLOCK.replace(" C  ", " Qq "), "mol block"),
        (WATER.replace("3\n", "4\n"), "promises 4"),
        (WATER.replace("3\n", "2\n"), "more atoms"),
        (WATER.replace("0.117", "nan"), "atom 1"),
        ("C" * 10_001, "10,000 atoms"),
        ("C" * 10**6, "200,000"),
        ("C1CC1" * 1_001, "1,000 rings"),
        ("N[C@@H](C)C(=O)" * 1_001 + "O", "1,001 stereocentres"),
        ("O." * 9_000 + "O", "pairs"),
        ("[W]" + "(C)" * 300, "127 bonds"),
        (METHANOL.replace(" 6 5 0", " 2000000000 5 0"), "10,000 atoms"),
        (Chem.MolToV3KMolBlock(shaped("O")).replace("COUNTS 3", "COUNTS 2000000000"), "10,000 atoms"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_input_is_refused_quietly_with_its_cause(x, cause, capfd):
    with pytest.raises(ValueError, match=cause):
        tokenize(x)
    assert capfd.readouterr().err == ""


def test_large_molecules_stay_linear():
    assert tokenize("C" * 5_000).edges.shape[1] < 13 * 5_000
    with pytest.raises(ValueError, match="200 heavy atoms"):
        tokenize("C" * 201, conformer=True)


FUZZ_SEEDS = {
    "smiles": "C[C@H](N)/C=C/c1ccccc1.[Na+] |&1:1| name",
    "inchi": "InChI=1S/C8H9NO2/c1-6(10)9-7-2-4-8(11)5-3-7/h2-5,11H,1H3,(H,9,10)",
    "v2000": BLOCK,
    "v3000": Chem.MolToV3KMolBlock(shaped("CCO")),
    "mol2": METHANOL,
    "xyz": Chem.MolToXYZBlock(shaped("CC=O")),
}


@pytest.mark.parametrize("kind", FUZZ_SEEDS)
def test_damaged_text_gives_tokens_or_a_value_error(kind, capfd):
    rng, text = random.Random(0), FUZZ_SEEDS[kind]
    for _ in range(300):
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice(["", *text, *"-9\n é"]) * rng.choice([1, 1, 3]) + text[at + rng.randrange(4) :]
        with warnings.catch_warnings(action="ignore", category=UserWarning), contextlib.suppress(ValueError):
            tokens = tokenize(damaged, hydrogens=rng.random() < 0.5)
            assert tokens.features is None or tokens.features.isfinite().all()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "atoms"),
    [
        ("salts", [2, 5, 4]),
        ("single_atoms", [1, 1, 1, 1, 2]),
        ("empty_and_invalid", [3, None, None, None, None, 3]),
        ("space_in_smiles", [3, None, 3, None]),
        ("pasted_unicode", [None, 3, None, None]),
        ("cxsmiles", [6, 6, 2, 7]),
        ("metals", [5, 5, 7, 11, 1, 1, 5, 1]),
        ("hard_conformers", [8, 8, 63, 3]),
        ("same_molecule", [9] * 5),
        ("isotopes", [2] * 3),
    ],
)
def test_awkward_smiles(shared, name, atoms):
    with (shared / f"awkward/molecule/{name}.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    for row, count in zip(rows, atoms, strict=True):
        if count is None:
            with pytest.raises(ValueError):
                tokenize(row["smiles"])
            continue
        with warnings.catch_warnings(action="ignore"):
            tokens = tokenize(row["smiles"], conformer=True)
        assert len(tokens) == count
        assert tokens.info["3d"] == (row["name"] != "strained bridge a")
        assert tokens.info["stereo_groups"] == (row["name"] == "racemic group")
        assert tokens.coords is None or (pdist(tokens.coords) > 0.6).all()


def test_awkward_files(shared):
    folder = shared / "awkward/molecule"
    assert tokenize(folder / "flat_tagged_3d.sdf") == tokenize(folder / "flat_2d.sdf") == tokenize("C1CCCCC1")
    assert tokenize(folder / "zero_coordinates.sdf") == tokenize("CCCO")
    ethanol = tokenize(folder / "implicit_h.sdf")
    np.testing.assert_allclose((ethanol.coords + ethanol.origin)[0], [-0.9146, 0.2843, 0.0609], atol=1e-6)
    for name in ("explicit_h", "blank_title", "latin1_name"):
        assert tokenize(folder / f"{name}.sdf") == ethanol
    for name in ("three_records.sdf", "three_records_crlf.sdf", "one_bad_record.sdf", "no_header.smi"):
        with pytest.warns(UserWarning, match="holds 3 molecules"):
            assert identity(folder / name) == "CCO"


@pytest.mark.parametrize(
    ("name", "atoms", "has_shape"),
    [
        ("sdf/5ht3ligs.sdf", 20, True),
        ("sdf/JDQ443_3d.sdf.expected.sdf", 38, True),
        ("sdf/NCI_aids_few.sdf", 19, False),
        ("sdf/Sotorasib_3d.sdf", 41, True),
        ("sdf/github88.v3k.sdf", 8, False),
        ("mol2/benzene.mol2", 6, True),
        ("mol2/pyrazole_pyridine.mol2", 5, True),
        ("mol2/sulfonAmide.mol2", 5, True),
        ("xyz/acetate.xyz", 4, True),
        ("xyz/ethane.xyz", 2, True),
    ],
)
def test_real_files(shared, name, atoms, has_shape):
    with warnings.catch_warnings(action="ignore"):
        tokens = tokenize(shared / "data/formats" / name)
    assert (len(tokens), tokens.info["3d"]) == (atoms, has_shape)


def as_mol2(mol, types, aromatic=()):
    places = zip([*types.split(), *["H"] * 20], mol.GetConformer().GetPositions(), strict=False)
    atoms = [f"{i} A{i} {x:.4f} {y:.4f} {z:.4f} {kind} 1 UNL 0.0" for i, (kind, (x, y, z)) in enumerate(places, 1)]
    bonds = []
    for i, bond in enumerate(mol.GetBonds()):
        order = "ar" if bond.GetIsAromatic() or i in aromatic else int(bond.GetBondTypeAsDouble())
        bonds.append(f"{i + 1} {bond.GetBeginAtomIdx() + 1} {bond.GetEndAtomIdx() + 1} {order}")
    header = f"@<TRIPOS>MOLECULE\nname\n{len(atoms)} {len(bonds)} 0 0 0\nSMALL\nGASTEIGER\n"
    return "\n".join([header, "@<TRIPOS>ATOM", *atoms, "@<TRIPOS>BOND", *bonds, ""])


@pytest.mark.parametrize("left_out", ["[Xe]", "[#1][#6]", "[#1]"])
@pytest.mark.parametrize(
    ("smiles", "types", "aromatic"),
    [
        ("C[C@H](N)CO", "C.3 C.3 N.3 C.3 O.3", ()),
        ("C/C=C/C(N)=O", "C.3 C.2 C.2 C.2 N.am O.2", ()),
        ("[NH3+]CC(=O)[O-]", "N.4 C.3 C.2 O.co2 O.co2", (2, 3)),
        ("c1ccncc1Cl", "C.ar C.ar C.ar N.ar C.ar C.ar Cl", ()),
        ("Cn1cccc1", "C.3 N.ar C.ar C.ar C.ar C.ar", ()),
        ("C[N+](=O)[O-]", "C.3 N.pl3 O.2 O.3", ()),
    ],
)
def test_mol2_with_all_polar_or_no_hydrogens(smiles, types, aromatic, left_out):
    mol = Chem.RWMol(Chem.AddHs(shaped(smiles), addCoords=True))
    for index in sorted((match[0] for match in mol.GetSubstructMatches(Chem.MolFromSmarts(left_out))), reverse=True):
        mol.RemoveAtom(index)
    assert identity(as_mol2(mol, types, aromatic)) == identity(smiles)


@pytest.mark.parametrize("smiles", ["CCCO", "c1ccccc1", "CC(C)=O"])
def test_xyz_without_its_hydrogens_is_refused(smiles):
    with pytest.raises(ValueError, match="no hydrogens"):
        tokenize(Chem.MolToXYZBlock(Chem.RemoveHs(shaped(smiles))))


@pytest.mark.parametrize("smiles", ["O=C=O", "ClC(Cl)(Cl)Cl", "N#CC#N", "CS(C)=O", "CP(C)(C)=O"])
def test_xyz_of_oxides_and_of_molecules_that_have_no_hydrogens(smiles):
    assert identity(Chem.MolToXYZBlock(shaped(smiles))) == identity(smiles)


def test_an_abbreviation_is_not_taken_for_one_atom():
    block = Chem.MolToMolBlock(Chem.MolFromSmiles("CCC"))
    for name in ("C3", "CH3", "H3C", "C(3)", "3"):
        assert identity(block.replace("M  END", f"A    3\n{name}\nM  END")) == "CCC"
    for group in ("OMe", "CF3", "Ph", "Cl"):
        with pytest.raises(ValueError, match=f"atom 3 is labelled '{group}'"):
            tokenize(block.replace("M  END", f"A    3\n{group}\nM  END"))


@pytest.mark.parametrize(
    ("ligands", "isomer"),  # at +x, -x, +y, -y, +z, -z
    [("FFIIII", "trans"), ("FIFIII", "cis"), ("FIFIFI", "cis"), ("FFFIII", "trans"), ("FIIIII", None)],
)
def test_octahedral_isomers_differ_however_they_are_written(ligands, isomer):
    mol = Chem.MolFromSmiles("[Co]" + "".join(f"({ligand})" for ligand in ligands))
    conformer = Chem.Conformer(7)
    conformer.SetPositions(np.vstack([np.zeros(3), np.kron(np.eye(3), [[2], [-2]])]))
    mol.AddConformer(conformer)
    Chem.AssignStereochemistryFrom3D(mol)
    for x in (Chem.MolToMolBlock(mol), *Chem.MolToRandomSmilesVect(mol, 200, randomSeed=1)):
        assert (f"Co ({isomer})" if isomer else "Co") in tokenize(x).labels


@pytest.mark.parametrize("header", ["SMILES Name", "canonical_smiles\tchembl_id", "IsomericSMILES", "InChI"])
def test_a_list_may_have_a_header(header):
    assert identity(f"{header}\nCCO\tethanol\n") == "CCO"
