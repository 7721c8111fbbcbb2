"""Sets of labels, labels for elements, plain numbers, rare classes and ensembles."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import polytoken as pt
from polytoken.cli import main
from polytoken.tokenizers.code import node_tokens

SMALL = {"depth": 1, "width": 32, "heads": 2, "learning_rate": 0.01, "quiet": True, "device": "cpu"}
THINGS = {"cat": "animal", "oak": "plant", "iron": "metal"}


def tagged_texts(separator="; "):
    rng = np.random.default_rng(0)
    held = [[word for word in THINGS if rng.random() < 0.5] for _ in range(80)]
    texts = [" ".join([f"item{index % 7}", *words]) for index, words in enumerate(held)]
    return {"text": texts, "tags": [separator.join(THINGS[word] for word in words) or "none" for words in held]}


def test_sets_of_labels_are_learnt_saved_and_evaluated(tmp_path):
    table = tagged_texts()
    pt.fit(table, inputs={"text": "text"}, target="tags", out=tmp_path, steps=80, augment=False, **SMALL)
    run = pt.load(tmp_path)
    assert run.report["tasks"]["tags"].startswith("multilabel, 3 labels")
    frame = run.predict(["item1 cat iron", "item2", None])
    assert frame["tags_pred"].tolist() == ["animal; metal", "none", None]
    assert list(frame)[2:] == ["tags_animal_prob", "tags_metal_prob", "tags_plant_prob", "error"]
    assert frame["tags_plant_prob"][0] < 0.5 < frame["tags_metal_prob"][0]
    assert run.evaluate(tagged_texts("|"))["scores"]["tags"]["f1"] > 0.95
    with pytest.warns(UserWarning, match="never trained"):
        scores = run.evaluate({"text": ["item1 cat"], "tags": [["animal", "pet"]]})["scores"]["tags"]
    assert (scores["f1"], scores["exact_match"]) == (pytest.approx(2 / 3), 0)


def sentences(count=60):
    rng = np.random.default_rng(0)
    words = [list(rng.choice([*THINGS, "the", "véry", "猫"], rng.integers(2, 8))) for _ in range(count)]
    return [list(map(str, row)) for row in words], [[THINGS.get(word, "O") for word in row] for row in words]


@pytest.mark.parametrize("written", [" ".join, json.dumps, list, np.array, lambda items: str(np.array(items))])
def test_each_word_gets_its_tag(written):
    words, tags = sentences()
    table = {"text": list(map(written, words)), "tags": list(map(written, tags))}
    run = pt.fit(table, inputs={"text": "text"}, target="tags", steps=50, **SMALL)
    frame = run.predict(["  véry oak 猫\ncat", "iron"])
    assert [cell.tolist() for cell in frame["tags_pred"]] == [["O", "plant", "O", "animal"], ["metal"]]
    assert run.evaluate(table)["scores"]["tags"]["mean_iou"] == 1


def test_a_row_with_too_few_tags_is_named_and_skipped():
    words, tags = sentences(20)
    tags[4] = tags[4][1:]
    with pytest.warns(UserWarning, match=rf"row 5: tags: has {len(tags[4])} labels for an input of {len(words[4])}"):
        run = pt.fit({"text": words, "tags": tags}, inputs={"text": "text"}, target="tags", steps=2, **SMALL)
    assert run.report["skipped"] == [4]


def test_each_atom_gets_its_value_in_the_order_of_the_smiles():
    smiles = ["C" * a + "O" + "C" * b + "N" for a in range(4) for b in range(1, 5)]
    charges = [[{"C": 0.1, "O": -0.6, "N": -0.3}[atom] for atom in s] for s in smiles]
    run = pt.fit({"s": smiles, "q": charges}, inputs={"s": "molecule"}, target="q", steps=80, **SMALL)
    np.testing.assert_allclose(run.predict("NCCOC")["q_pred"][0], [-0.3, 0.1, 0.1, -0.6, 0.1], atol=0.08)


def test_labels_for_nodes_fit_whatever_vocabulary_spells_their_names():
    sources = [f"x = '{'zqxj' * 12} {n}'" for n in range(6)]
    sets = [pt.tokenize("code", source) for source in sources]
    labels = [[int(tokens.labels[row] == "x") for row in node_tokens(tokens)] for tokens in sets]
    run = pt.fit({"code": sources, "y": labels}, inputs={"code": "code"}, target="y", steps=30, **SMALL)
    assert len(run.tokenize(sources[0])[0]) != len(sets[0])
    assert run.predict(sources[0])["y_pred"][0].tolist() == labels[0]


def test_each_point_gets_its_class_and_a_point_with_no_place_gets_none():
    rng = np.random.default_rng(0)
    clouds = [rng.normal(size=(120, 3)) + np.repeat([[0, 0, 0], [0, 0, 12]], 60, 0) for _ in range(12)]
    table = {"scan": clouds, "part": [np.repeat([2, 6], 60)] * 12}
    run = pt.fit(table, inputs={"scan": "points"}, target="part", steps=30, groups=12, neighbours=8, **SMALL)
    with pytest.warns(UserWarning, match="NaN"):
        labels = run.predict([np.vstack([clouds[0][::-1] + 5e6, [np.nan] * 3])])["part_pred"][0]
    assert labels.tolist() == [6] * 60 + [2] * 60 + [None]


def test_masks_on_disk_segment_pictures_through_the_commands(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for index in range(12):
        mask = rng.integers(2, size=(3, 4), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
        Image.fromarray(np.stack([255 * mask, 0 * mask, 255 * (1 - mask)], -1)).save(tmp_path / f"{index}.png")
        Image.fromarray(255 * mask).save(tmp_path / f"mask {index}.png")
        rows.append({"picture": f"{index}.png", "mask": f"mask {index}.png"})
    pd.DataFrame(rows).to_csv(table := tmp_path / "pictures.csv", index=False)
    pt.fit(table, inputs={"picture": "image"}, target="mask", out=tmp_path / "run", steps=40, **SMALL)
    with pytest.raises(SystemExit) as done:
        main(["predict", str(tmp_path / "run"), str(table), "--out", str(tmp_path / "out.jsonl")])
    last = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1])
    assert done.value.code == 0 and last["mask_pred"] == (255 * mask).tolist()


@pytest.mark.parametrize(("name", "cause"), [("mask{}.jpg", "JPEG blurs"), ("mask{}.png", "No such file")])
def test_masks_that_cannot_be_used_do_not_become_classes(name, cause):
    table = {"picture": [np.full((8, 8), n, np.uint8) for n in range(6)], "mask": list(map(name.format, range(6)))}
    with pytest.raises(ValueError, match=cause):
        pt.fit(table, inputs={"picture": "image"}, target="mask", **SMALL)


def test_a_sum_over_atoms_is_taken_out_of_a_target_that_is_nearly_one(tmp_path):
    smiles = ["C" * a + "O" * b for a in range(1, 16) for b in range(3)]
    energies = [7.5 - 300.25 * s.count("C") - 90 * s.count("O") for s in smiles]
    table = {"s": smiles, "energy": energies, "wave": np.sin(energies)}
    pt.fit(table, inputs={"s": "molecule"}, target=["energy", "wave"], out=tmp_path, steps=1, **SMALL)
    run = pt.load(tmp_path)
    assert run.predict("OC(O)" + "C" * 29)["energy_pred"][0] == pytest.approx(7.5 - 30 * 300.25 - 180, abs=1)
    assert not run.targets[1].references


def test_numbers_join_a_molecule_whatever_their_scale_spelling_and_blanks(tmp_path):
    rng = np.random.default_rng(0)
    length, kelvin = rng.integers(1, 6, 120), rng.uniform(2.7e5, 3.7e5, 120).round(1)
    lines = [
        f"{k};{'C' * n};{'' if n % 2 else 1};{n + (k - 3e5) / 1e4:.3f}" for n, k in zip(length, kelvin, strict=True)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["heat;smiles;dose;y", *lines]).replace(".", ","))
    inputs = {"heat": "number", "smiles": "molecule", "dose": "number"}
    pt.fit(tmp_path / "a.csv", inputs=inputs, target="y", split="random", out=tmp_path / "run", steps=150, **SMALL)
    frame = pt.load(tmp_path / "run").predict(
        {"smiles": ["CCC"] * 3, "dose": [None] * 3, "heat": [2.8e5, 3.5e5, "hot"]}
    )
    np.testing.assert_allclose(frame["y_pred"][:2], [1, 8], atol=0.8)
    assert frame["error"][2] == "heat: 'hot' is not a finite number"


def test_numbers_alone_train_and_an_outlier_does_not_flatten_its_column():
    x = np.linspace(0, 1, 100)
    table = {"x": [1e12, *x[1:]], "high": [1, *(x[1:] > 0.5).astype(int)]}
    run = pt.fit(table, inputs={"x": "number"}, target="high", steps=60, **SMALL)
    with np.errstate(all="raise"):
        assert run.predict([0.2, 0.8])["high_pred"].tolist() == [0, 1]


def test_a_rare_class_keeps_its_frequency_unless_classes_are_balanced():
    # One in five of the `maybe` rows is positive: too few to predict, but ten times the usual share.
    texts = ["maybe"] * 50 + ["never"] * 450
    table = {"text": texts * 2, "y": ([1] * 10 + [0] * 490) * 2, "split": ["train"] * 500 + ["valid"] * 500}
    how = {"inputs": {"text": "text"}, "target": "y", "split_column": "split", "steps": 60, "batch_size": 250} | SMALL
    plain, balanced = (pt.fit(table, balance=balance, **how) for balance in (False, True))
    assert plain.predict(["maybe", "never"])["y_prob"].tolist() == pytest.approx([0.2, 0], abs=0.06)
    assert balanced.predict(["maybe", "never"])["y_pred"].tolist() == [1, 0]
    assert [run.report["scores"]["valid"]["y"]["balanced_accuracy"] for run in (plain, balanced)] == pytest.approx(
        [0.5, (1 + 450 / 490) / 2]
    )
    assert plain.report["baseline"]["valid"]["y"]["average_precision"] == pytest.approx(0.02)


def test_an_ensemble_gives_its_models_mean_and_spread(tmp_path):
    table = {"s": ["C" * n for n in range(1, 21)], "y": np.sin(np.arange(20)), "big": [n > 9 for n in range(20)]}
    how = {"inputs": {"s": "molecule"}, "target": ["y", "big"], "out": tmp_path, "steps": 10} | SMALL
    pt.fit(table, ensemble=3, **how)
    run = pt.load(tmp_path)
    frame, batch, target = run.predict(["CCO", "?"]), pt.pack([run.tokenize("CCO")]), run.targets[0]
    each = [model(batch).answers["y"].item() * target.spread + target.mean for model in run.models]
    assert list(frame) == ["s", "y_pred", "y_std", "big_pred", "big_prob", "big_std", "error"]
    assert [frame["y_pred"][0], frame["y_std"][0]] == pytest.approx([np.mean(each), np.std(each, ddof=1)], abs=1e-5)
    assert frame["y_std"][0] > 0 and frame.iloc[1, 1:-1].isna().all()

    single = pt.fit(table, overwrite=True, **how)
    torch.testing.assert_close(single.model.state_dict(), run.model.state_dict(), atol=0, rtol=0)
    assert [path.name for path in tmp_path.glob("*.safetensors")] == ["model.safetensors"]
