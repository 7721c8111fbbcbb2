import pytest

import polytoken as pt

QUICK = {"quiet": True, "depth": 1, "width": 32, "heads": 2, "steps": 40, "learning_rate": 0.01}
TABLE = {
    "smiles": ["C" * n + end for n in range(1, 11) for end in ("O", "Cl")],
    "kind": ["alcohol", "chloride"] * 10,
    "size": [n + 0.5 for n in range(1, 11) for _ in range(2)],
    "split": ["train"] * 16 + ["test"] * 4,
}


@pytest.fixture(scope="module")
def run():
    return pt.fit(TABLE, inputs={"smiles": "molecule"}, target=["kind", "size"], split_column="split", **QUICK)


def test_the_test_rows_score_as_they_did_after_training(run):
    found = run.evaluate(TABLE, split_column="split")
    assert found == {"scores": run.report["scores"]["test"], "examples": 4, "skipped": 0}
    assert run.evaluate(TABLE)["examples"] == 20


def test_another_files_spelling_bad_rows_and_new_classes(run, tmp_path):
    (tmp_path / "new.csv").write_text(
        "SMILES;Kind;Size\nCCO;ALCOHOL;2,5\nC(;alcohol;1\nCCN;amine;\nCCCl;Chloride;2,5\n"
    )
    with pytest.warns(UserWarning) as caught:
        found = run.evaluate(str(tmp_path / "new.csv"))
    skipped, unseen = (str(warning.message) for warning in caught)
    assert "row 2" in skipped and "'amine'" in unseen and "row 3" in unseen
    assert (found["scores"]["kind"]["accuracy"], found["examples"], found["skipped"]) == (2 / 3, 3, 1)


def test_data_with_nothing_to_score_is_refused(run):
    with pytest.raises(ValueError, match="no column 'kind'"):
        run.evaluate({"smiles": ["CCO"]})
    with pytest.raises(ValueError, match="no test split"):
        run.evaluate(TABLE | {"split": ["train"] * 20}, split_column="split")


def test_of_split_folders_only_test_counts(tmp_path):
    for index, (smiles, kind, _, split) in enumerate(zip(*TABLE.values(), strict=True)):
        (tmp_path / split / kind).mkdir(parents=True, exist_ok=True)
        (tmp_path / split / kind / f"{index}.smi").write_text(smiles)
    run = pt.fit(tmp_path, domain="molecule", **QUICK)
    want = {"scores": run.report["scores"]["test"], "examples": 4, "skipped": 0}
    assert run.evaluate(tmp_path) == run.evaluate(tmp_path / "test") == want


def test_a_language_model_finds_its_own_text_likelier(tmp_path):
    (tmp_path / "own.txt").write_text("one two three four\n" * 200)
    run = pt.fit(tmp_path / "own.txt", domain="text", objective="next", **QUICK)
    own, other = (run.evaluate(x)["scores"]["text"] for x in (tmp_path / "own.txt", {"text": ["four two one " * 20]}))
    assert own["nats_per_character"] < other["nats_per_character"] / 2
