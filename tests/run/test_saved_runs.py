"""Runs saved by released versions, one folder a format. They and their answers must never be made anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import polytoken as pt
from polytoken.run.storage import FORMAT_VERSION

SAVED = Path(__file__).with_name("saved")


def rows():
    """Three samples of all five domains, made with no random generator, whose stream might change."""
    turns = np.arange(300)[:, None] * [0.37, 0.61, 0.83]
    return {
        "text": ["The first row.", "第二行", "and a third"],
        "code": ["def f(x):\n    return x + 1\n", "import os\nprint(os.sep)\n", "for i in range(9):\n    total += i\n"],
        "image": [(np.arange(n * 24 * 3).reshape(n, 24, 3) * n % 251).astype(np.uint8) for n in (8, 13, 24)],
        "points": [np.sin(turns * n) * [1, 2, n] for n in (1, 2, 3)],
        "molecule": ["C[C@H](N)C(=O)O", "c1ccccc1/C=C/Cl", "CC(=O)[O-].[Na+]"],
    }


def test_every_format_has_saved_runs():
    assert {folder.name for folder in SAVED.iterdir()} == {f"format_{n + 1}" for n in range(FORMAT_VERSION)}


def test_runs_of_format_1_give_their_predictions():
    folder = SAVED / "format_1"
    run, want = pt.load(folder / "five_domains", device="cpu"), json.loads((folder / "answers.json").read_bytes())
    table = rows() | {"heat": [280, None, 310.5]}
    frame = run.predict(table)
    assert frame["kind_pred"].tolist() == want["kind_pred"]
    for column in ("value_pred", "kind_prob"):
        np.testing.assert_allclose(frame[column], want[column], atol=1e-4)
    np.testing.assert_allclose(run.embed(table), want["vectors"], atol=1e-4)
    language_model = pt.load(folder / "language_model", device="cpu")
    assert language_model.generate("one two", temperature=0, max_new_tokens=8) == want["continuation"]
    tagged = pt.load(folder / "tagging_ensemble", device="cpu").predict("we saw Ada today").iloc[0]
    assert tagged["tags_pred"].tolist() == want["tags_pred"]
    for column in ("topics_a_prob", "topics_a_std"):
        assert tagged[column] == pytest.approx(want[column], abs=1e-4)


def test_runs_of_format_2_give_their_predictions():
    folder, table = SAVED / "format_2", rows()
    want = json.loads((folder / "answers.json").read_bytes())
    for name in ("translator", "captioner"):
        run = pt.load(folder / name, device="cpu")
        assert run.predict(table)["name_pred"].tolist() == want[name]
    aligned = pt.load(folder / "aligned", device="cpu")
    np.testing.assert_allclose(aligned.embed(table["text"], input="text"), want["vectors"], atol=1e-4)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    folder = shutil.copytree(SAVED / "format_1/language_model", tmp_path / "run")
    manifest = json.loads((folder / "run.json").read_bytes())
    (folder / "run.json").write_text(json.dumps(manifest | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="upgrade"):
        pt.load(folder)
