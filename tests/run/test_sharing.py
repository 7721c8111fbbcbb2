"""The model card, and runs on the hub."""

import pytest
from huggingface_hub.errors import EntryNotFoundError

import polytoken as pt

NAME = "<b>y|[x](z)"


@pytest.fixture(scope="module")
def run():
    rows = {"text": [f"row {n}" for n in range(20)], NAME: [n / 7 for n in range(20)]}
    return pt.fit(rows, inputs={"text": "text"}, target=NAME, steps=1, depth=1, width=8, heads=2, quiet=True)


def test_the_card_has_the_scores_and_users_names_as_text(run, tmp_path):
    run.save(tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert card.startswith("---\nlibrary_name: polytoken") and str(tmp_path) not in card
    assert rf"| test | \<b\>y\|\[x\](z) | rmse {run.report['scores']['test'][NAME]['rmse']:.4g}" in card


def test_only_our_own_card_is_replaced(run, tmp_path):
    run.save(tmp_path)
    card = tmp_path / "README.md"
    card.write_text(card.read_text() + "stale")
    run.save(tmp_path, overwrite=True)
    assert "stale" not in card.read_text()
    card.write_text("my notes")
    run.save(tmp_path, overwrite=True)
    assert card.read_text() == "my notes"


def test_a_run_loads_from_a_repository_of_the_hub(run, tmp_path, monkeypatch):
    def download(name, file):
        if name != "someone/assay" or not (tmp_path / file).exists():
            raise EntryNotFoundError(f"no {file}")
        return str(tmp_path / file)

    run.save(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert pt.load("someone/assay", device="cpu").embed("row") == pytest.approx(run.embed("row"), abs=1e-4)
    with pytest.raises(OSError, match=r"someone/other .* run\.json"):
        pt.load("someone/other")
