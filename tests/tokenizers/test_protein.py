import gzip
import warnings

import gemmi
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import polytoken as pt
from polytoken.cli import main
from polytoken.recipes import get_recipe
from polytoken.tokenizers.protein import chains, pocket, tables

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

QUICK = {"quiet": True, "depth": 1, "width": 32, "steps": 2, "cache": False}
NAME = dict(zip(tables.LETTERS, tables.RESIDUE_NAMES, strict=True))
SEQUENCE = "MKVLAGSTWCDE"


def backbone(count, phi=-57, psi=-47):
    """Return [count, 3, 3]: the N, CA and C of a regular chain, by default an alpha helix."""
    points = [np.array([0.0, 0, 0]), np.array([1.46, 0, 0]), np.array([2.0, 1.42, 0])]
    for length, angle, torsion in [(1.33, 116, psi), (1.46, 122, 180), (1.52, 111, phi)] * (count - 1):
        a, b, c = points[-3:]
        along, normal = (v / np.linalg.norm(v) for v in (c - b, np.cross(b - a, c - b)))
        angle, torsion = np.radians([angle, torsion])
        across = np.cos(torsion) * np.cross(normal, along) + np.sin(torsion) * normal
        points.append(c + length * (np.sin(angle) * across - np.cos(angle) * along))
    return np.reshape(points, (count, 3, 3))


def line(name, residue, chain, number, xyz, record="ATOM", alternative=" ", occupancy=1):
    place = "".join(f"{value:8.3f}" for value in xyz)
    return f"{record:6}    1  {name:3}{alternative}{residue:4}{chain}{number:4}    {place}{occupancy:6.2f}  0.00\n"


def pdb(sequence=SEQUENCE, chain="A", xyz=None, first=1):
    xyz = backbone(len(sequence)) if xyz is None else xyz
    return "".join(
        line(name, NAME[letter], chain, number, place)
        for number, (letter, places) in enumerate(zip(sequence, xyz, strict=True), first)
        for name, place in zip(("N", "CA", "C"), places, strict=True)
    )


def ethanol(xyz):
    atoms = "".join(f"{x:10.4f}{y:10.4f}{z:10.4f} {symbol}   0  0\n" for symbol, (x, y, z) in zip("CCO", xyz))  # noqa: B905
    return f"\n{'3D':>22}\n\n  3  2  0  0  0  0  0  0  0  0999 V2000\n{atoms}  1  2  1  0\n  2  3  1  0\nM  END\n"


def protein(x, **options):
    return pt.tokenize("protein", x, **options)


def letters(tokens):
    return list(tokens.info["chains"].values())


def pairs(tokens, kind, unit="residue"):
    return tokens.edges[:, tokens.relations == list(tables.relations(unit)).index(kind)].T.tolist()


def places(tokens):
    return (tokens.coords + tokens.origin).numpy()


def test_ids_never_change():
    assert protein("XACDEFGHIKLMNPQRSTVWYUOBZJ").ids[:, 0].tolist() == list(range(26))
    assert protein(pdb("K"), unit="atom").ids.tolist() == [[9, 1, 7], [9, 2, 6], [9, 3, 6]]


def test_a_sequence_has_order_and_links_and_no_shape():
    tokens = protein("GAS:VL")
    assert tokens.labels == ["A/G1", "A/A2", "A/S3", "B/V1", "B/L2"]
    assert tokens.source.tolist() == [[0, 1], [0, 2], [0, 3], [1, 1], [1, 2]]
    assert tokens.positions[:, 0].tolist() == [0, 1, 2, 34, 35]
    assert pairs(tokens, "next") == [[0, 1], [1, 2], [3, 4]] and pairs(tokens, "2 before") == [[2, 0]]
    assert tokens.coords is tokens.features is None


@given(st.lists(st.text("DEFHIKLMPQRSVWY", min_size=1, max_size=9), min_size=1, max_size=3))
def test_edges_join_exactly_the_near_residues_of_one_chain(sequences):
    tokens = protein(":".join(sequences))
    assert letters(tokens) == sequences
    chain, rows = tokens.source[:, 0].tolist(), range(len(tokens))
    for kind, offset in zip(tables.RESIDUE_RELATIONS, (0, 1, -1, 2, -2, 3, -3, 4, -4), strict=True):
        assert pairs(tokens, kind) == [
            [i, i + offset] for i in rows if i + offset in rows and chain[i] == chain[i + offset]
        ]


@pytest.mark.parametrize(
    "spelling",
    [
        " mkvlagstwcde*\n",
        "MKVLAGSTWC DE",
        " ".join(SEQUENCE),
        "-".join(NAME[letter].title() for letter in SEQUENCE),
        "".join(NAME[letter].title() for letter in SEQUENCE),
        " ".join(NAME[letter] for letter in SEQUENCE),
        "\ufeff; note\r>id text\rMKV--LA\r\rGSTWCDE*\r",
    ],
)
def test_a_sequence_may_be_spelt_in_many_ways(spelling):
    assert protein(spelling) == protein(SEQUENCE)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ("", "empty"),
        ("GAS:", "empty"),
        (">id\n", "empty"),
        ("GAS*K", r"'\*' at place 4"),
        ("H-GASK-OH", "'-' at place 2"),
        ("GAßK", "'ß' at place 3"),
        ("1crn.pdb", "as a Path"),
        ("not available", "several words"),
        ("GASK\nVLMW\n", "several words"),
        ("ATGC" * 10, "DNA or RNA"),
        (">P1;CRAB\nalpha crystallin\nMDIT*", "PIR"),
        (7, "not int"),
        (pdb()[:-30], "line 36 has no coordinates"),
        (pdb().replace("   1.460", "  1,460 "), "line 2 has no coordinates"),
        ("HEADER\nSEQRES\n" + pdb(), "cut off"),
        (line("P", " DA", "A", 1, (0, 0, 0)), "holds only DA"),
        ("data_salt\n_cell_length_a 5.6\n", "no atoms"),
        ("data_x\nloop_\n_atom_site.id\n_atom_site.Cartn_x\n1", "cut off"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_bad_input_names_its_cause(x, cause):
    with pytest.raises(ValueError, match=cause):
        protein(x)


@pytest.mark.parametrize(
    "options", [{"unit": "atom"}, {"unit": "bond"}, {"coords": 1}, {"chains": "B"}, {"chains": []}]
)
def test_an_option_that_cannot_be_met_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        protein("GASK", **options)


def test_limits_and_heaps_are_refused():
    with pytest.raises(ValueError, match="over the limit"):
        protein("K" * (chains.MAX_RESIDUES + 1))
    with pytest.raises(ValueError, match="on top of each other"):
        protein(pdb("K" * 400, xyz=np.zeros((400, 3, 3))))


@pytest.mark.parametrize("unit", tables.UNITS)
def test_every_form_of_a_structure_gives_the_same_tokens(unit, tmp_path):
    structure = gemmi.read_pdb_string(pdb())
    structure.setup_entities()
    mmcif = structure.make_mmcif_document().as_string()
    forms = {
        "a.PDB": pdb().replace("\n", "\r").encode("utf-16"),
        "a.ent.gz": gzip.compress(("REMARK café\n" + pdb()).replace("\n", "\r\n").encode("cp1252")),
        "a.cif.gz": gzip.compress(mmcif.encode("utf-8-sig")),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
    for x in (structure, mmcif, *tmp_path.iterdir()):
        assert protein(x, unit=unit) == protein(pdb(), unit=unit)


def test_a_file_without_atoms_is_not_taken_for_a_sequence(tmp_path):
    (tmp_path / "a.pdb").write_text("END\n")
    with pytest.raises(ValueError, match=r"a\.pdb: no protein"):
        protein(tmp_path / "a.pdb")


def test_without_its_shape_a_structure_is_its_sequence():
    assert protein(pdb(first=-3), coords=False) == protein(SEQUENCE)


def test_features_hold_the_backbone_angles_and_nothing_of_the_residues_kind():
    tokens = protein(pdb())
    cosines, sines = tokens.features[1:-1, 2 * tables.GAUSSIANS :][:, :4].numpy().reshape(-1, 2, 2).transpose(2, 0, 1)
    np.testing.assert_allclose(np.degrees(np.arctan2(sines, cosines)), [[-57, -47]] * 10, atol=0.3)
    assert torch.equal(tokens.features, protein(pdb("G" * 12) + line("CB", "GLY", "A", 12, (9, 9, 9))).features)


def test_alpha_carbons_alone_are_enough():
    tokens = protein("".join(row for row in pdb().splitlines(True) if " CA " in row))
    assert tokens.replace(features=None) == protein(pdb()).replace(features=None)
    assert tokens.features.isfinite().all()


def test_the_fuller_alternative_is_kept_and_hydrogens_are_not():
    extra = line("CB", "GLU", "A", 12, (7, 7, 7), alternative="A", occupancy=0.3) + line(
        "HG", "GLU", "A", 12, (1, 2, 3)
    )
    tokens = protein(pdb() + extra + line("CB", "GLU", "A", 12, (9, 9, 9), alternative="B", occupancy=0.7), unit="atom")
    assert (len(tokens), tokens.labels[-1]) == (37, "A/E12/CB")
    np.testing.assert_allclose(places(tokens)[-1], 9, atol=1e-5)


def test_an_unknown_residue_in_a_chain_stays_and_a_free_amino_acid_is_a_ligand():
    free = pdb("E", xyz=backbone(1) + 20, first=99).replace("ATOM  ", "HETATM")
    with pytest.warns(UserWarning, match=r"left out \(1 GLU\)"):
        tokens = protein(pdb().replace("VAL", "ZZ9").replace("LYS ", "LYSH") + free)
    assert letters(tokens) == ["MKXLAGSTWCDE"]


def test_chains_are_told_apart_without_names_or_ter_and_a_gap_is_no_new_chain():
    far = backbone(3) + 20
    assert protein(pdb("GAS", " ") + pdb("GAS", " ", far)).info["chains"] == {"1": "GAS", "2": "GAS"}
    assert protein(pdb("GAS") + "TER\n" + pdb("KVL", xyz=far)).info["chains"] == {"A": "GAS", "A2": "KVL"}
    assert protein(pdb("GAS") + "TER\n" + pdb("KVL", xyz=far, first=9)).info["chains"] == {"A": "GASKVL"}
    both = pdb("GAS", "H") + pdb("KVL", "L", far)
    assert protein(both, chains="L") == protein(pdb("KVL", "L", far)) and protein(both, chains="L, H") == protein(both)


def test_frames_joined_by_end_are_models():
    with pytest.warns(UserWarning, match="first of 2 models"):
        assert protein(f"{pdb()}END\n{pdb(xyz=backbone(12) + 1)}END\n") == protein(pdb())


@pytest.mark.parametrize("unit", tables.UNITS)
def test_a_prediction_ignores_pose_and_chain_order_but_not_handedness(unit, scrambled):
    model, xyz = scrambled({"protein": {"unit": unit}}), np.concatenate([backbone(8), backbone(4, -120, 130) + 6])

    def text(xyz, order=1):
        return "".join([pdb(SEQUENCE[:8], "A", xyz[:8]), pdb(SEQUENCE[8:], "B", xyz[8:])][::order])

    turned, turn = gemmi.read_pdb_string(text(xyz)), Rotation.random(random_state=0)
    for found in turned[0].all():
        found.atom.pos = gemmi.Position(*turn.apply(found.atom.pos.tolist()) + 5000)
    with torch.no_grad():
        pooled = model(pt.pack([protein(x, unit=unit) for x in (text(xyz), turned, text(xyz, -1), text(-xyz))])).pooled
    _, *same, mirrored = (pooled - pooled[0]).abs().amax(1)
    assert max(same) < 1e-4 and mirrored > 1e-2


@pytest.mark.parametrize("unit", tables.UNITS)
def test_a_pocket_and_its_ligand_keep_their_distances(unit, scrambled, tmp_path):
    xyz = (backbone(12) + np.array([800, -300, 40])).round(3)
    bound = (xyz[5, 1] + [[3, 2, 1], [4.5, 2, 1.2], [5, 3.3, 1.1]]).round(3)
    (tmp_path / "ligand.sdf").write_text(ethanol(bound))
    ligand, text = pt.tokenize("molecule", tmp_path / "ligand.sdf"), pdb(xyz=xyz)
    near = cdist(xyz.reshape(-1, 3), bound).reshape(12, -1).min(1) <= 5
    assert 1 < near.sum() < 11

    held = text + "".join(line(f"C{n}", "EOH", "A", 99, place, "HETATM") for n, place in enumerate(bound))
    cuts = {pocket(text, around, 5) for around in (ligand, tmp_path / "ligand.sdf", bound)} | {pocket(held, "EOH", 5)}
    (site,) = (protein(cut, unit=unit) for cut in cuts)
    assert site.source[:, 1].unique().tolist() == (near.nonzero()[0] + 1).tolist()
    coords = pt.pack([[site, ligand]], shared_frame=True).structure.coords
    wanted = cdist(xyz[near, 1] if unit == "residue" else xyz[near].reshape(-1, 3), bound)
    np.testing.assert_allclose(cdist(coords[: len(site)], coords[len(site) :]), wanted, atol=1e-4)

    model = scrambled({"protein": {"unit": unit}, "molecule": {}})
    samples = [[site, ligand], [site, ligand.replace(origin=ligand.origin + 10)]]
    shared, apart = (
        model(pt.pack(samples, shared_frame=flag)).pooled.diff(dim=0).abs().max() for flag in (True, False)
    )
    assert apart < 1e-5 and shared > 1e-3


@pytest.mark.parametrize(
    ("x", "around", "cause"),
    [
        ("GASK", (0, 0, 0), "no pocket"),
        (pdb(), (99, 0, 0), "one frame"),
        (pdb(), "ATP", "no ligand 'ATP'"),
        (pdb(), (1, 2), "points"),
        (pdb(), pt.TokenSet(domain="molecule", ids=[6]), "no 3D"),
    ],
    ids=range(5),
)
def test_a_pocket_that_cannot_be_cut_says_why(x, around, cause):
    with pytest.raises(ValueError, match=cause):
        pocket(x, around)


def test_a_run_with_a_shared_frame_follows_the_ligands_pose(tmp_path):
    def row(shift, whole=0):
        xyz = backbone(12).round(3) + whole
        bound = xyz[5, 1] + [[3, 2, 1], [4.5, 2, 1.2], [5, 3.3, 1.1]]
        return {"site": pocket(pdb(xyz=xyz), bound), "ligand": ethanol(bound + shift), "y": shift + 0.5}

    inputs = {"site": "protein", "ligand": "molecule"}
    pt.fit([row(0), row(3), row(6)], inputs=inputs, target="y", shared_frame=True, out=tmp_path / "run", **QUICK)
    bound, moved, loose = pt.load(tmp_path / "run").embed([row(0), row(0, whole=100), row(9)])
    assert np.abs(moved - bound).max() < 1e-4 and np.abs(loose - bound).max() > 1e-3


def test_the_domain_keeps_the_contract():
    pt.testing.check_domain("protein", [pdb(), "GASK:VL", "K"], workers=1)


def test_every_form_of_a_protein_stays_on_one_side_of_a_split():
    def group(x, **options):
        return get_recipe("protein").group(x, options)

    assert group("GASK:VL", chains="A") == group("GASK:CC", chains="A") != group("GASK:CC")
    assert group(pdb()) == group(SEQUENCE.lower()) == group(f"{SEQUENCE}:{SEQUENCE}") != group(SEQUENCE[1:])


def test_folders_of_structures_train_and_pretrain(tmp_path, capsys):
    for fold, angles in {"helix": (-57, -47), "strand": (-120, 130)}.items():
        (tmp_path / "folds" / fold).mkdir(parents=True)
        for count in (5, 6):
            (tmp_path / "folds" / fold / f"{count}.pdb").write_text(pdb("K" * count, xyz=backbone(count, *angles)))
    pt.fit(tmp_path / "folds", domain="protein", out=tmp_path / "run", **QUICK | {"steps": 30})
    frame = pt.load(tmp_path / "run").predict([pdb("K" * 8), pdb("K" * 8, xyz=backbone(8, -120, 130)), "KKKK"])
    assert frame["label_pred"][:2].tolist() == ["helix", "strand"] and "no 3D" in frame["error"][2]
    masked = pt.fit(tmp_path / "folds", domain="protein", objective="masked", unit="atom", **QUICK)
    assert np.isfinite(masked.embed(tmp_path / "folds")).all()
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", "protein", str(tmp_path / "folds/helix/5.pdb")])
    assert "A/K5" in capsys.readouterr().out


def test_a_run_trained_on_sequences_reads_a_structure_as_its_sequence():
    run = pt.fit({"s": ["GASK", "VLMW", "KKD"], "y": [0.5, 1.5, 4]}, inputs={"s": "protein"}, target="y", **QUICK)
    np.testing.assert_allclose(*run.embed([pdb(), SEQUENCE]), atol=1e-5)


@pytest.fixture
def awkward(shared):
    return lambda name, **options: protein(shared / "awkward/protein" / name, **options)


def test_the_plain_file(awkward):
    tokens = awkward("plain.pdb")
    assert (letters(tokens), len(tokens), len(awkward("plain.pdb", unit="atom"))) == (["GASK"], 4, 16)
    np.testing.assert_allclose(tokens.coords.diff(dim=0).norm(dim=1), 3.8, atol=1e-5)


@pytest.mark.parametrize("unit", tables.UNITS)
@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("altloc.pdb", None),
        ("altloc_two_residue_types.pdb", None),
        ("no_element_column.pdb", None),
        ("three_models.pdb", "first of 3 models"),
        ("waters_and_calcium.pdb", "1 CA"),
        ("waters_and_calcium.cif", "1 CA"),
    ],
)
def test_awkward_files_equal_the_plain_one(name, warning, unit, awkward):
    with pytest.warns(UserWarning, match=warning) if warning else warnings.catch_warnings():
        assert awkward(name, unit=unit) == awkward("plain.pdb", unit=unit)


@pytest.mark.parametrize(
    ("name", "sequences", "links"),
    [
        ("selenomethionine.pdb", ["GMSK"], 3),
        ("insertion_codes.pdb", ["GASK"], 3),
        ("forcefield_names.pdb", ["GHCHK"], 4),
        ("chain_gap.pdb", ["GASK", "VL"], 3),
        ("blank_chain_restart.pdb", ["GAS", "GAS"], 4),
    ],
)
def test_awkward_files_keep_their_residues(name, sequences, links, awkward):
    tokens, atoms = awkward(name), awkward(name, unit="atom")
    assert letters(tokens) == sequences and len(atoms) == 4 * len(tokens)
    assert len(tokens.positions.unique()) == len(set(tokens.labels)) == len(tokens)
    assert len(pairs(tokens, "next")) == len(pairs(atoms, "peptide link", "atom")) / 2 == links


def test_nothing_links_across_a_gap(awkward):
    tokens = awkward("chain_gap.pdb")
    assert tokens.labels[1:3] == ["A/A2", "A/S10"] and [1, 2] not in tokens.edges.T.tolist()
    assert (tokens.coords[2] - tokens.coords[1]).norm() == pytest.approx(19.0)


def test_awkward_fasta_files_hold_two_proteins(shared):
    for name, first in (("two_records.fasta", "GASK"), ("wrapped.fasta", "GASKVLMXU")):
        path = shared / "awkward/protein" / name
        frame = pt.fit(path, domain="protein", target="id", **QUICK).predict(path)
        assert frame["id"].tolist() == ["first", "second"] and frame["error"].isna().all()
        assert [letters(protein(x)) for x in frame["sequence"]] == [[first], ["CCNPS"]]
        with pytest.warns(UserWarning, match="holds 2 sequences"):
            assert protein(path) == protein(first)


@pytest.mark.parametrize(
    ("name", "lengths", "warning"),
    [
        ("formats/pdb/1CRN.pdb", [46], None),
        ("formats/pdb/1orc.pdb", [64], None),
        ("formats/pdb/5e5z.pdb", [6], None),
        ("formats/pdb/3dg1_final.cif", [6], None),
        ("formats/pdb/1pfe.cif.gz", [8], "3 DG, 3 DC.*2 QUI"),
        ("molecules/proteins/1GBT.cif", [223], "1 CA, 2 SO4, 1 GBS"),
        ("molecules/proteins/1LCD.pdb", [51], "first of 3 models.*6 DA"),
        ("molecules/proteins/2XHE.pdb.gz", [567, 220], None),
        ("molecules/proteins/4ZHL.cif", [247, 10], None),
    ],
)
def test_real_entries_say_what_is_left_out(name, lengths, warning, shared):
    with pytest.warns(UserWarning, match=warning) if warning else warnings.catch_warnings():
        tokens = protein(shared / "data" / name)
    assert list(map(len, letters(tokens))) == lengths and tokens.features.abs().max() < 5


def test_real_entries_have_their_known_chemistry(shared):
    folder = shared / "data/molecules/proteins"
    assert protein(folder / "1A8O.pdb", unit="atom") == protein(folder / "1A8O.cif", unit="atom")
    crambin = protein(shared / "data/formats/pdb/1CRN.pdb", unit="atom")
    bridges = [crambin.source[pair, 1].tolist() for pair in pairs(crambin, "cross-link", "atom")[:3]]
    assert bridges == [[3, 40], [4, 32], [16, 26]]
    assert {"A/H57", "A/D189", "A/S195"} < set(protein(pocket(folder / "1GBT.cif", "GBS", 5)).labels)
