import json
from dataclasses import fields
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import polytoken as pt
from polytoken.layers.config import BackboneConfig
from polytoken.training.schedule import Schedule

QUICK = {"quiet": True, "depth": 1, "width": 32, "heads": 2, "steps": 4}
LEARNING = QUICK | {"steps": 60, "learning_rate": 0.01}
MOLECULE = {"inputs": {"smiles": "molecule"}, "target": "y"}


def chains(count=12):
    return {"smiles": ["C" * n + "O" for n in range(1, count + 1)], "y": [0.5 * n for n in range(1, count + 1)]}


def same_weights(first, second):
    return all(torch.equal(*pair) for pair in zip(first.model.parameters(), second.model.parameters(), strict=True))


def write_input(path, domain, second, rng):
    path.parent.mkdir(parents=True, exist_ok=True)
    if domain == "image":
        pixels = rng.integers(50, size=(20, 20, 3)) + [200 * second, 0, 200 * (not second)]  # noqa: RUF005
        Image.fromarray(pixels.astype(np.uint8)).save(path.with_suffix(".png"))
    elif domain == "points":
        np.savetxt(path.with_suffix(".xyz"), rng.normal(size=(80, 3)) * ([1, 1, 9] if second else [9, 9, 1]))
    else:
        n = int(rng.integers(1, 30))
        suffix, *contents = {
            "text": (".txt", f"what a fine day {n}", f"this is awful {n}"),
            "code": (".py", f"x = {n} + y\n", f"def f():\n    return [{n}]\n"),
            "molecule": (".smi", "C" * n + "O", "C" * n + "c1ccccc1"),
        }[domain]
        path.with_suffix(suffix).write_text(contents[second])


@pytest.mark.parametrize("domain", ["text", "code", "image", "points", "molecule"])
def test_a_folder_of_each_domain_trains_saves_reloads_and_predicts(domain, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(20):
        split, label = "train" if index < 16 else "test", "ab"[index % 2]
        write_input(tmp_path / "data" / split / label / str(index), domain, index % 2, rng)
    run = pt.fit(tmp_path / "data", domain=domain, out=tmp_path / "run", **LEARNING)
    assert run.report["scores"]["test"]["label"]["accuracy"] == 1
    assert run.report["baseline"]["test"]["label"]["accuracy"] == 0.5

    loaded, folder = pt.load(tmp_path / "run"), tmp_path / "data/test"
    pd.testing.assert_frame_equal(loaded.predict(folder), run.predict(folder), check_exact=True)
    assert list(loaded.predict(folder)["label_pred"]) == ["a", "a", "b", "b"]
    assert list(loaded.predict(next(folder.glob("b/*")))["label_pred"]) == ["b"]
    np.testing.assert_array_equal(loaded.embed(folder), run.embed(folder))


def test_a_table_names_files_from_its_own_folder(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(4):
        write_input(tmp_path / "pictures" / str(index), "image", index % 2, rng)
    (tmp_path / "index.csv").write_text("path,y\npictures/0.png,0\npictures\\1.png,1\npictures/2.png,0\ngone.png,1\n")
    with pytest.warns(UserWarning, match=r"index.csv, row 4: .*gone.png"):
        run = pt.fit(tmp_path / "index.csv", inputs={"path": "image"}, target="y", **QUICK)
    assert run.report["examples"]["train"] == 3


def test_several_inputs_and_targets_with_blanks():
    table = chains(4) | {"note": ["hot", "cold"] * 2, "y": [1.0, 3.5, None, None], "kind": [None, "p", "q", None]}
    with pytest.warns(UserWarning, match="row 4: y, kind: is empty"):
        run = pt.fit(table, inputs={"smiles": "molecule", "note": "text"}, target=["y", "kind"], **QUICK)
    assert (run.targets[0].mean, run.targets[1].classes) == (2.25, ["p", "q"])
    assert list(run.predict(table))[-4:] == ["y_pred", "kind_pred", "kind_prob", "error"]
    assert [tokens.domain for tokens in run.tokenize({"smiles": "C", "note": "hot"})] == ["molecule", "text"]


def test_one_seed_gives_one_model_and_leaves_the_callers_random_state():
    state = torch.get_rng_state()
    first, again, other = (pt.fit(chains(), **MOLECULE, **QUICK, dropout=0.1, seed=seed) for seed in (1, 1, 2))
    assert same_weights(first, again) and not same_weights(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_test_rows_cannot_reach_the_weights():
    def fit(text, label):
        table = {
            "text": ["good", "bad", "fine", text],
            "y": ["p", "n", "p", label],
            "s": ["train", "Train", "val", "test"],
        }
        return pt.fit(table, inputs={"text": "text"}, target="y", split_column="s", **QUICK)

    assert same_weights(fit("awful", "n"), fit("zzzz " * 50, "unheard of"))


def test_a_drawn_split_keeps_scaffolds_together():
    rings = [f"C1{'C' * n}C1" for n in range(1, 21)]
    table = {"smiles": [ring + tail for ring in rings for tail in ("O", "N")], "y": np.arange(40) / 3}
    first, second, third, fourth = pt.fit(table, **MOLECULE, **QUICK).report["held_out_rows"]["test"]
    assert (first % 2, second - first, third % 2, fourth - third) == (0, 1, 0, 1)


def test_the_task_is_printed(capsys):
    pt.fit(chains(), **MOLECULE, **QUICK | {"quiet": False})
    assert "Task: y: regression" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"target": "Z"}, "no column 'Z'"),
        ({"target": None}, "name the target"),
        ({"target": "smiles"}, "named once"),
        ({"inputs": {"smiles": "molcule"}}, "unknown domain"),
        ({"inputs": {"smiles": "image"}}, "row 1"),
        ({"inputs": None, "domain": "molecule"}, "name the input column"),
        ({"split_column": "y"}, "row 1: y is 0.5; it must be train, valid or test"),
        ({"hydrogen": True}, "unknown setting 'hydrogen'.*hydrogens"),
        ({"hydrogens": "yes"}, "True or False"),
        ({"steps": 0}, "positive number"),
        ({"dropout": "lots"}, "dropout"),
        ({"task": "ranking"}, "unknown task"),
        ({"objective": "next"}, "one text input"),
        ({"precision": "int4"}, "unknown precision"),
        ({"device": "abacus"}, "cannot use device"),
        ({"target": 5}, "target must be text"),
        ({"out": 5}, "expected a path"),
        ({"preset": []}, "preset must be"),
        ({"label_smoothing": 2}, "label_smoothing must be at most 1"),
        ({"augment": "no"}, "augment must be true or false"),
    ],
)
def test_mistakes_are_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        pt.fit(chains(), **MOLECULE | QUICK | changes)


def test_a_finished_run_is_replaced_only_when_asked(tmp_path):
    first = pt.fit(chains(), **MOLECULE, **QUICK, out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="finished run"):
        pt.fit(chains(), **MOLECULE, **QUICK, out=tmp_path, seed=1)
    with pytest.raises(ValueError, match="no column"):
        pt.fit({"other": [1]}, **MOLECULE, **QUICK, out=tmp_path, overwrite=True)
    assert same_weights(pt.load(tmp_path), first)
    second = pt.fit(chains(), **MOLECULE, **QUICK, out=tmp_path, seed=1, overwrite=True)
    assert same_weights(pt.load(tmp_path), second)
    assert sorted(path.name for path in tmp_path.glob("*.*")) == [
        "README.md",
        "model.safetensors",
        "notes.txt",
        "report.html",
        "report.json",
        "run.json",
    ]


def test_a_run_stores_every_option(tmp_path):
    pt.fit(chains(), **MOLECULE, **QUICK, hydrogens=True, out=tmp_path)
    stored = json.loads((tmp_path / "run.json").read_text())
    chosen = {"hydrogens": True, "descriptors": True, "environments": True, "coords": False}
    assert stored["options"]["molecule"] == chosen | {"conformer": False, "unit": "atom", "symmetry": "rigid"}
    assert len(pt.load(tmp_path).tokenize("C")[0]) == 5


def test_a_language_model_continues_its_text(tmp_path):
    (tmp_path / "song.txt").write_text("row, row, row your boat\ngently down the stream\n" * 60)
    pt.fit(tmp_path / "song.txt", domain="text", objective="next", out=tmp_path / "run", **LEARNING)
    run = pt.load(tmp_path / "run")
    assert run.generate("row your boat\ngently", temperature=0, max_new_tokens=140).startswith(" down the stream\nrow")
    hot = [run.generate("row", temperature=5, seed=seed, max_new_tokens=10) for seed in (0, 0, 1)]
    assert hot[0] == hot[1] != hot[2]
    scores, baseline = (run.report[key]["test"]["text"]["nats_per_character"] for key in ("scores", "baseline"))
    assert scores < baseline / 2
    with pytest.raises(ValueError, match="reads at most"):
        run.generate("row " * 500)
    for name in ("max_new_tokens", "temperature", "top_k", "top_p", "seed"):
        with pytest.raises(ValueError, match=name):
            run.generate("row", **{name: float("nan")})
    with pytest.raises(ValueError, match="use generate"):
        run.predict(["row"])


def test_a_graph_takes_its_feature_width_from_the_data(tmp_path):
    data = pytest.importorskip("torch_geometric.data")

    def graph(level, width=5):
        return data.Data(x=torch.full((3, width), float(level)), edge_index=torch.tensor([[0, 1], [1, 2]]))

    pt.fit({"g": [graph(-1), graph(1)], "y": [0, 1]}, inputs={"g": "graph"}, target="y", out=tmp_path, **LEARNING)
    frame = pt.load(tmp_path).predict([graph(1), graph(1, width=2), graph(-1)])
    assert list(frame["y_pred"].fillna(9)) == [1, 9, 0]
    assert "shape" in frame["error"][1]


def test_awkward_tables(shared):
    tables = shared / "awkward/table"
    with pytest.warns(UserWarning, match="row 2: ic50 '>1.*' is not a number"):
        run = pt.fit(tables / "censored_targets.csv", **MOLECULE | {"target": "ic50"}, **QUICK)
    assert run.targets[0].classes is None
    clean = pt.fit(tables / "excel_bom.csv", **MOLECULE, **QUICK)
    for name in ("semicolons.csv", "trailing_commas.csv"):
        assert same_weights(pt.fit(tables / name, **MOLECULE, **QUICK), clean)
    assert pt.fit(shared / "awkward/folder/two_classes", domain="image", **QUICK).targets[0].classes == ["blue", "red"]
    with pytest.warns(UserWarning, match="record 2"):
        run = pt.fit(shared / "awkward/molecule/one_bad_record.sdf", domain="molecule", target="y", **QUICK)
    assert run.targets[0].mean == 2.5


@pytest.mark.parametrize("value", ["no", [1], -1, float("nan"), 2**70])
def test_every_setting_refuses_a_wrong_value_by_name(value):
    names = [field.name for kind in (BackboneConfig, Schedule) for field in fields(kind)]
    for name in [*names, "pooling", "label_smoothing", "window", "augment"]:
        with pytest.raises(ValueError, match=name):
            pt.fit(chains(2), **MOLECULE, **QUICK | {name: value})


def test_settings_may_be_numpy_numbers(tmp_path):
    pt.fit(chains(), **MOLECULE, **QUICK | {"steps": np.int64(2), "hydrogens": np.True_}, out=tmp_path)
    assert pt.load(tmp_path).report["steps"] == 2


def test_one_chemical_series_is_still_split_and_spellings_stay_together():
    smiles = [spelt for n in range(1, 21) for spelt in ("C" * n + "c1ccccc1", "c1ccccc1" + "C" * n)]
    rows = pt.fit({"smiles": smiles, "y": np.arange(40) / 3}, **MOLECULE, **QUICK).report["held_out_rows"]["test"]
    assert len(rows) == 4 and len({row // 2 for row in rows}) == 2


def test_rows_that_share_their_first_input_are_still_split():
    table = {"question": ["why?"] * 40, "answer": [f"because {n}" for n in range(40)], "y": [0, 1] * 20}
    run = pt.fit(table, inputs={"question": "text", "answer": "text"}, target="y", **QUICK)
    assert run.report["examples"]["test"] == 4


@pytest.mark.parametrize("names", [["1.1", "1.10"], ["10mm", "NA"], [2, 10]])
def test_every_folder_is_a_class(names, tmp_path):
    for name in names:
        write_input(tmp_path / str(name) / "x", "text", 0, np.random.default_rng(0))
    assert pt.fit(tmp_path, domain="text", target="size", **QUICK).targets[0].classes == names
    with pytest.raises(ValueError, match="cannot be called 'split'"):
        pt.fit(tmp_path, domain="text", target="split", **QUICK)


def test_a_column_of_file_names_gives_the_files_code_but_stays_text(tmp_path):
    for name in ("a.py", "b.py", "a.txt", "b.txt"):
        (tmp_path / name).write_text("def f():\n    return 1\n")
    (tmp_path / "index.csv").write_text("path,note,y\na.py,a.txt,0\nb.py,b.txt,1\n")
    with pytest.warns(UserWarning, match="note holds file names, which are read as text"):
        run = pt.fit(tmp_path / "index.csv", inputs={"path": "code", "note": "text"}, target="y", **QUICK)
    code, text = run.tokenize({"path": str(tmp_path / "a.py"), "note": "a.txt"})
    assert len(code) == len(pt.tokenize("code", tmp_path / "a.py"))
    assert run.reader.options["text"]["vocab"].decode(text.ids[:, 0].tolist()) == "a.txt"


def test_a_language_model_reads_a_repository_and_the_shortest_text(tmp_path):
    (tmp_path / "app.py").write_text("x")
    assert pt.fit(tmp_path, domain="text", objective="next", **QUICK).report["examples"]["train"] == 1
    with pytest.raises(ValueError, match="no columns to name"):
        pt.fit(tmp_path / "app.py", domain="text", objective="next", split_column="split", **QUICK)


def test_only_the_report_page_of_a_run_holds_cells_of_its_data(tmp_path):
    (tmp_path / "secret.csv").write_text("smiles,y\nCCO,1.5\nsecret,2\nCCN,secret\nCCC,3\n")
    with pytest.warns(UserWarning, match="secret.csv, row 2"):
        run = pt.fit(tmp_path / "secret.csv", **MOLECULE, **QUICK, out=tmp_path / "run")
    assert run.report["skipped"] == [1, 2]
    run.save(tmp_path / "copy")
    files = [*(tmp_path / "run").rglob("*.*"), *(tmp_path / "copy").iterdir()]
    assert [path for path in files if b"secret" in path.read_bytes()] == [tmp_path / "run" / "report.html"]


@pytest.mark.parametrize("moves", range(7))
def test_an_interrupted_overwrite_leaves_the_old_run(moves, tmp_path, monkeypatch):
    old = pt.fit({"t": ["a", "b"], "y": [0, 1]}, inputs={"t": "text"}, target="y", out=tmp_path, **QUICK)
    new, replace, calls = pt.fit(chains(2), **MOLECULE, **QUICK), Path.replace, count()

    def interrupted(source, destination):
        replace(source, destination)
        if next(calls) == moves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        new.save(tmp_path, overwrite=True)
    assert same_weights(pt.load(tmp_path), old)
    new.save(tmp_path, overwrite=True)  # the old vocabulary, made of the old text, goes too
    assert sorted(path.name for path in tmp_path.glob("*.*")) == [
        "README.md",
        "model.safetensors",
        "report.json",
        "run.json",
    ]


@pytest.mark.parametrize("name", ["run.json", "report.json", "model.safetensors"])
@pytest.mark.parametrize("content", ["", "{}", "[]", '{"format_version": 1, "options": []}'])
def test_a_damaged_run_names_its_file(name, content, tmp_path):
    pt.fit(chains(2), **MOLECULE, **QUICK, out=tmp_path)
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        pt.load(tmp_path)


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    pd.DataFrame(chains(2)).to_csv(tmp_path / "assay.csv", index=False)
    pt.fit("~/assay.csv", **MOLECULE, **QUICK, out="~/run")
    assert (tmp_path / "run").is_dir() and len(pt.load("~/run").predict("~/assay.csv")) == 2


def test_a_few_documents_all_train_and_each_gives_its_end():
    table = {"text": [f"line {n}\n" * 40 for n in range(6)]}
    report = pt.fit(table, inputs={"text": "text"}, objective="next", **QUICK).report
    assert report["held_out_rows"] == {"valid": [], "test": []}
    assert (report["examples"]["valid"], report["examples"]["test"]) == (6, 6)
