import numpy as np
import pandas as pd
import pytest
import torch
from rdkit import Chem
from rdkit.Chem import rdDistGeom

import polytoken as pt

SMILES = ["CCO", "CCCO", "CCCCO", "c1ccccc1", "Cc1ccccc1", "CCc1ccccc1"]
SETTINGS = {
    "inputs": {"smiles": "molecule"},
    "quiet": True,
    "depth": 1,
    "width": 32,
    "steps": 40,
    "learning_rate": 0.01,
}


@pytest.fixture(scope="module")
def run():
    table = {
        "smiles": SMILES,
        "y": [9, 9, 9, 10, 10, 10],
        "size": [3.0, 4.0, 5.5, 6.0, 7.0, 8.0],
        "kind": list("abcabc"),
    }
    return pt.fit(table, target=["y", "size", "kind"], **SETTINGS)


def placed(smiles):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(mol, randomSeed=0)
    return mol


def test_two_classes_give_the_probability_of_the_greater_label(run):
    frame = run.predict(["CCO", "c1ccccc1"])
    assert list(frame) == ["smiles", "y_pred", "y_prob", "size_pred", "kind_pred", "kind_prob", "error"]
    assert list(frame["y_pred"]) == [9, 10]
    assert frame["y_prob"][0] < 0.5 < frame["y_prob"][1]
    assert (frame["kind_prob"] >= 1 / 3).all()


def test_every_row_keeps_its_place(run):
    frame = run.predict(["CCO", "", None, "C(", "c1ccccc1", float("nan"), 5])
    assert list(frame["error"].notna()) == list(frame["y_pred"].isna()) == [False, True, True, True, False, True, True]
    np.testing.assert_allclose(frame["size_pred"][[0, 4]], run.predict(["CCO", "c1ccccc1"])["size_pred"], atol=1e-5)
    assert run.predict(["C("])["size_pred"].isna().all()
    assert run.predict([]).empty


def test_the_users_columns_and_index_come_back(run):
    mine = pd.DataFrame(
        {"SMILES": ["CCO", "C("], "error": [0.1, 0.2], "id": ["007", "\ud800"]}, index=[5, 3], dtype=object
    )
    frame = run.predict(mine)
    assert list(frame.index) == [5, 3]
    assert frame[["SMILES", "error_input", "id"]].to_numpy().tolist() == mine.to_numpy().tolist()


def test_a_string_is_one_input_unless_it_is_spelt_as_a_table(run, tmp_path):
    (tmp_path / "new.csv").write_text("smiles\nCCO\nCCN\n")
    assert [len(run.predict(x)) for x in ("CCO", str(tmp_path / "new.csv"))] == [1, 2]
    with pytest.raises(FileNotFoundError):
        run.predict(tmp_path / "gone.sdf")


def test_embed_keeps_a_bad_row_as_nan(run):
    with pytest.warns(UserWarning, match="1 of 2 vectors are NaN; the first is input, row 1"):
        vectors = run.embed(["C(", "CCO"])
    assert (vectors.shape, vectors.dtype, np.isnan(vectors).all(1).tolist()) == ((2, 32), np.float32, [True, False])
    with torch.no_grad():
        np.testing.assert_allclose(vectors[1], run.model(pt.pack([run.tokenize("CCO")])).pooled[0], atol=1e-6)


def test_a_run_trained_on_smiles_reads_a_3d_file_as_its_smiles(run, tmp_path):
    (tmp_path / "new.sdf").write_text("".join(Chem.MolToMolBlock(placed(smiles)) + "$$$$\n" for smiles in SMILES))
    np.testing.assert_allclose(
        run.predict(tmp_path / "new.sdf")["size_pred"], run.predict(SMILES)["size_pred"], atol=1e-4
    )


def test_a_run_trained_in_3d_refuses_a_flat_molecule():
    run = pt.fit({"smiles": list(map(placed, SMILES[:3])), "y": [1.5, 2, 3]}, target="y", **SETTINGS | {"steps": 2})
    first, second = run.predict([placed("CCCN"), "CCCN"])["error"]
    assert first is None and "no 3D coordinates" in second


def test_only_a_language_model_generates(run):
    with pytest.raises(ValueError, match="objective='next'"):
        run.generate("C")


def test_a_frames_types_and_long_numbers_come_back_unchanged(run):
    mine = pd.DataFrame(
        {"smiles": ["C", "CC"], "id": pd.array([2**60 + 1, None]), 5: pd.Categorical(["a", "b"]), "": None}
    ).rename_axis("compound")
    pd.testing.assert_frame_equal(run.predict(mine).iloc[:, :4], mine)
    assert run.predict([{"smiles": "C", "id": 2**60 + 1}, {"smiles": "C"}])["id"].tolist() == [2**60 + 1, None]


def test_a_lone_object_is_one_input(run):
    assert run.predict(Chem.MolFromSmiles("CCO"))["size_pred"].tolist() == run.predict("CCO")["size_pred"].tolist()
    with pytest.warns(UserWarning, match="give its Path"):
        run.predict(["aspirin.xyz"])


def fit_folder(folder, domain, suffix, content):
    for label in "ab":
        (folder / label).mkdir()
        (folder / label / f"1{suffix}").write_text(content)
    return pt.fit(folder, domain=domain, quiet=True, depth=1, width=32, steps=1)


def test_a_scan_may_be_an_array_a_csv_or_a_row_of_any_column(tmp_path):
    cloud = np.random.default_rng(0).normal(size=(40, 3)).round(3)
    run = fit_folder(tmp_path, "points", ".csv", "\n".join(",".join(map(str, point)) for point in cloud))
    (tmp_path / "new.csv").write_text("id,scan\n7,a/1.csv\n")
    for x in (cloud, cloud[None], tmp_path / "a/1.csv", tmp_path / "new.csv"):
        np.testing.assert_allclose(run.embed(x), run.embed([cloud]), atol=1e-4)
    assert run.predict(["gone.ply"])["error"][0] == "gone.ply: No such file or directory"


def test_a_document_is_not_taken_for_a_table(tmp_path):
    run = fit_folder(tmp_path, "text", ".txt", "File\nthe forms\nby Friday\n")
    assert run.predict(tmp_path / "a/1.txt")["error"].tolist() == [None]
    assert run.predict({"Text": ["by Friday"]})["error"].tolist() == [None]


def test_a_run_from_molecule_files_reads_a_column_of_smiles(tmp_path):
    run = fit_folder(tmp_path, "molecule", ".smi", "CCO")
    np.testing.assert_array_equal(run.embed({"SMILES": ["CCN"]}), run.embed(["CCN"]))
    with pytest.raises(ValueError, match="no column 'file'"):
        run.predict({"name": ["CCN"]})


def test_an_id_that_a_domain_did_not_declare_is_its_rows_error():
    pt.register("digits", id_sizes=(4,))(lambda x: pt.TokenSet(domain="digits", ids=list(map(int, x))))
    run = pt.fit({"x": ["12", "13"], "y": [0, 1]}, target="y", **SETTINGS | {"inputs": {"x": "digits"}, "steps": 1})
    assert run.predict(["12", "19"])["error"].tolist() == [
        None,
        "has ids from 1 to [9], and digits declares id_sizes=(4,)",
    ]
