import io
import re

import numpy as np
import pandas as pd
import pytest
import torch

from polytoken.cli import main

TRAIN = ["train", "assay.csv", "--input", "smiles:molecule", "--target", "y", "--steps", "3", "--set", "depth=1"]


@pytest.fixture
def polytoken(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "assay.csv").write_text("smiles,y\nCCO,0\nCCN,1\nCCC,0\nCCCN,1\n")
    (tmp_path / "new.csv").write_text("id,smiles\n=1+1,CCO\n007,C(\nc,CCN\n")

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return stop.value.code, *capsys.readouterr()

    return call


def test_train_predict_and_embed(polytoken):
    code, out, err = polytoken(*TRAIN)
    assert (code, out) == (0, "")
    assert "y: classification, 2 classes" in err

    code, out, err = polytoken("predict", "runs/assay", "new.csv")
    frame = pd.read_csv(io.StringIO(out), dtype=str)
    assert code == 0 and "1 of 3 rows could not be read" in err
    assert list(frame) == ["id", "smiles", "y_pred", "y_prob", "error"]
    assert list(frame["id"]) == ["'=1+1", "007", "c"]
    assert list(frame["error"].notna()) == [False, True, False]
    assert set(frame["y_pred"].dropna()) <= {"0", "1"}

    assert polytoken("embed", "runs/assay", "new.csv", "--out", "vectors.npz")[0] == 0
    with np.load("vectors.npz") as stored:
        assert np.isfinite(stored["vectors"]).all(1).tolist() == (stored["error"] == "").tolist() == [True, False, True]

    assert re.fullmatch(r"y: accuracy .*\nexamples: 4\n", polytoken("evaluate", "runs/assay", "assay.csv")[1])
    assert "already finished" in polytoken(*TRAIN, "--resume")[2]
    assert "finished run" in polytoken(*TRAIN)[2]
    assert polytoken(*TRAIN, "--overwrite")[0] == 0
    assert "is the input" in polytoken("predict", "runs/assay", "new.csv", "--out", "./new.csv")[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "gone.csv", *TRAIN[2:]], "gone.csv: No such file"),
        (["train", "assay.csv", "--input", "smiles"], "COLUMN:DOMAIN"),
        (["train", "assay.csv"], "say what the data holds"),
        ([*TRAIN, "--set", "depth"], "NAME=VALUE"),
        ([*TRAIN, "--set", "colour=red"], "unknown setting 'colour'"),
        ([*TRAIN, "--out", "new.csv"], "not a folder that can be written"),
        ([*TRAIN, "--set", "data=1"], "--set cannot change data"),
        ([*TRAIN, "--set", "qk_norm=no"], "qk_norm must be true or false, not 'no'"),
        ([*TRAIN, "--input", "smiles:text"], "twice"),
        (["embed", "run", "new.csv", "--out", "new.csv/v.npz"], "not a folder that can be written"),
        (["predict", ".", "new.csv"], "is not a run"),
        (["inspect", "image", "new.csv"], "new.csv"),
        (["inspect", "molecule", "CCO"], "--content"),
    ],
)
def test_a_mistake_is_one_line_with_no_traceback(polytoken, arguments, cause):
    code, _, err = polytoken(*arguments)
    assert code == 1
    assert err.startswith("error: ") and cause in err and err.count("\n") == 1


def test_inspect_shows_tokens_and_keeps_text_as_text(polytoken):
    _, out, _ = polytoken("inspect", "molecule", "--content", "CC=O", "--set", "hydrogens=True", "--limit", "2")
    assert "7 tokens" in out and "double 2" in out and "and 5 more" in out
    _, out, _ = polytoken("inspect", "code", "--content", "'[/bold]\x1b[2J'")
    assert "[/bold]" in out and "\x1b" not in out


def test_the_demo_scores_five_domains_beside_chance(polytoken):
    code, out, _ = polytoken("demo", "--steps", "10")
    assert code == 0
    assert re.findall(r"^(\w+) .*\d+% +\d+%$", out, re.MULTILINE) == ["text", "code", "image", "points", "molecule"]


def test_running_out_of_memory_is_one_line(polytoken, monkeypatch):
    monkeypatch.setattr("polytoken.fit", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    code, _, err = polytoken(*TRAIN)
    assert code == 1 and err.startswith("error: out of memory")


def test_doctor_names_the_device_and_the_kernels_and_checks_them(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["doctor", "--device", "cpu"])
    said = " ".join(capsys.readouterr().out.split())
    assert "kernels pytorch (the Triton kernels need a CUDA device" in said and "kernel check passed" in said
