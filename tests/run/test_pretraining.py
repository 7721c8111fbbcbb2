"""Masked pretraining, starting from a run, and joint training."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import polytoken as pt
from polytoken.cli import main
from polytoken.datasets.examples import Example, pack_examples

SHAPE = {"depth": 1, "width": 32, "heads": 2}
QUIET = {"quiet": True, "device": "cpu"}


def unlabelled(domain):
    rng = np.random.default_rng(0)
    make = {
        "text": lambda n: " ".join([["one", "two", "three", "four", "five", "six"][n % 6]] * 8) + "." * (n // 6),
        "code": lambda n: f"def f(x):\n    return x + {n}\n",
        "image": lambda n: np.full((24, 24, 3), rng.integers(256, size=3), np.uint8),
        "points": lambda n: rng.normal(size=(64, 3)) * np.roll([1, 0.02, 0.02], n),
        "molecule": lambda n: "C" * (n // 3 + 1) + ["c1ccccc1", "C(=O)O", "C#N"][n % 3],
    }[domain]
    return [make(n) for n in range(40)]


@pytest.mark.parametrize("domain", ["text", "code", "image", "points", "molecule"])
def test_pretraining_beats_its_baseline_and_passes_its_weights_on(domain, tmp_path):
    inputs, options = unlabelled(domain), {"groups": 12, "neighbours": 8} if domain == "points" else {}
    how = {"inputs": {"x": domain}, "split": "random"} | QUIET
    pre = pt.fit(
        {"x": inputs}, objective="masked", out=tmp_path, steps=60, learning_rate=0.01, **how, **SHAPE, **options
    )
    scores, baseline = (pre.report[key]["test"][domain] for key in ("scores", "baseline"))
    assert sum(scores.values()) < 0.8 * sum(baseline.values())
    with pytest.raises(ValueError, match="no target"):
        pre.predict(inputs[:1])

    tuned = pt.fit({"x": inputs[:10], "y": [0, 1] * 5}, target="y", init=tmp_path, steps=1, learning_rate=1e-12, **how)
    np.testing.assert_allclose(tuned.embed(inputs), pre.embed(inputs), atol=1e-5)


@pytest.mark.parametrize("domain", ["text", "code", "image", "points", "molecule"])
def test_nothing_of_a_hidden_token_reaches_the_model(domain, samples, scrambled):
    tokens, model = pt.tokenize(domain, samples[domain][0]), scrambled(domain)
    hidden, changes = np.arange(len(tokens)) == 1, {}
    for name in ("ids", "features"):
        if getattr(tokens, name) is not None:
            changes[name] = getattr(tokens, name).clone()
            changes[name][1] = 1
    plain, masked = (
        [model(pack_examples([Example([t], hidden=mask)])).tokens for t in (tokens, tokens.replace(**changes))]
        for mask in (None, hidden)
    )
    assert torch.equal(*masked) and not torch.equal(*plain)


def test_a_folder_needs_no_classes_to_pretrain_and_its_test_files_stay_out(tmp_path):
    for index, pixels in enumerate(unlabelled("image")[:8]):
        (folder := tmp_path / ("test" if index < 3 else "train")).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    how = {"domain": "image", "objective": "masked", "steps": 1} | SHAPE | QUIET
    assert pt.fit(tmp_path, **how).report["examples"] == {"train": 5, "valid": 0, "test": 3}
    assert sum(pt.fit(tmp_path / "train", **how).report["examples"].values()) == 5


def test_every_molecule_of_a_folders_files_pretrains(tmp_path):
    for name, end in (("a.smi", "O"), ("b.smi", "N")):
        (tmp_path / name).write_text("".join(f"{'C' * n}{end} name{n}\n" for n in range(1, 9)))
    run = pt.fit(tmp_path, domain="molecule", objective="masked", steps=1, **SHAPE, **QUIET)
    assert sum(run.report["examples"].values()) == 16


def test_running_text_pretrains_a_backbone_for_another_domain(tmp_path):
    (tmp_path / "notes.txt").write_text("one two three\n" * 400)
    pre = pt.fit(tmp_path / "notes.txt", domain="text", objective="masked", steps=3, **SHAPE, **QUIET)
    table, how = {"s": ["C", "CC"], "y": [0.5, 1.5]}, {"inputs": {"s": "molecule"}, "target": "y", "init": pre} | QUIET
    tuned = pt.fit(table, steps=1, learning_rate=1e-12, **how)
    torch.testing.assert_close(tuned.model.backbone.state_dict(), pre.model.backbone.state_dict())
    with pytest.raises(ValueError, match="leave out depth"):
        pt.fit(table, depth=2, **how)
    with pytest.raises(ValueError, match="own text vocabulary"):
        pt.fit(table, **how | {"inputs": {"s": "text"}}, vocab=None)


PLAN = """
depth = 1
width = 32
heads = 2
epochs = 1000
learning_rate = 0.01

[data.size]
path = "tables/size.csv"
inputs = { smiles = "molecule" }
target = "y"

[data.mood]
path = "tables/mood.csv"
inputs = { text = "text" }
target = "y"

[data.more-text]
path = "tables/more.csv"
inputs = { text = "text" }
objective = "masked"
"""


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "tables").mkdir()
    tables = {
        "size": {"smiles": ["C" * n for n in range(1, 21)], "y": (np.arange(20) - 9.5) ** 2},
        "mood": {"text": [f"{word} {n}" for n in range(10) for word in ("good", "awful")], "y": ["up", "down"] * 10},
        "more": {"text": [f"zeppelin zeppelin {n}" for n in range(20)]},
    }
    for name, table in tables.items():
        pd.DataFrame(table).to_csv(tmp_path / "tables" / f"{name}.csv", index=False)
    (tmp_path / "plan.toml").write_text(PLAN)
    return tmp_path / "plan.toml"


def test_one_file_trains_one_backbone_into_a_run_for_each_data_set(plan):
    out = plan.with_name("runs")
    with pytest.raises(SystemExit) as done:
        main(["train", str(plan), "--steps", "60", "--out", str(out), "--quiet"])
    assert done.value.code == 0
    size, mood, more = (pt.load(out / name) for name in ("size", "mood", "more-text"))
    for run in (mood, more):
        torch.testing.assert_close(run.model.backbone.state_dict(), size.model.backbone.state_dict(), atol=0, rtol=0)
    assert mood.predict(["good 3", "awful 4"])["y_pred"].tolist() == ["up", "down"]
    assert size.report["scores"]["test"]["y"]["rmse"] < size.report["baseline"]["test"]["y"]["rmse"] / 2
    assert len(mood.tokenize("zeppelin")[0]) == 1  # the vocabulary is from both sets of text

    assert pt.fit_joint(plan, out=out, resume=True, steps=60, **QUIET)["mood"].report == mood.report
    with pytest.raises(FileExistsError, match="finished run"):
        pt.fit_joint(plan, out=out, steps=1, **QUIET)
    with pytest.raises(FileExistsError, match="another kind"):
        pt.fit_joint(plan, out=out / "mood", **QUIET)
    with pytest.raises(FileExistsError, match="another kind"):
        pt.fit({"s": ["C"], "y": [0.5]}, inputs={"s": "molecule"}, target="y", out=out)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("depth = 1", "depth = ", r"plan\.toml: .*line 2"),
        ("depth = 1", "deep = 1", "unknown setting 'deep'"),
        ('objective = "masked"', "epochs = 3", r"\[data.more-text\] has no key 'epochs'"),
        ("[data.size]", '[data."../size"]', "cannot be called"),
        ("[data.size]", "[data.MOOD]", "letter case"),
        ('path = "tables/size.csv"', "", "needs a path"),
    ],
)
def test_a_faulty_plan_is_refused_with_its_cause(plan, old, new, cause):
    plan.write_text(PLAN.replace(old, new))
    with pytest.raises(ValueError, match=cause):
        pt.fit_joint(plan, **QUIET)
