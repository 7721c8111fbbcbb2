"""The objectives seq2seq and contrastive."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import polytoken as pt
from polytoken.cli import main
from polytoken.training.objectives.contrastive import retrieval

QUICK = {"depth": 1, "width": 32, "heads": 2, "hidden": 64, "quiet": True, "dropout": 0, "augment": False}
WORDS = {"red": "红", "green": "绿", "blue": "蓝"}
COLOURS = {"red": (250, 0, 0), "green": (0, 250, 0), "blue": (0, 0, 250)}
PHRASES = pd.DataFrame(
    [{"en": f"{a} {b}", "zh": WORDS[b] + WORDS[a]} for a, b in itertools.product(WORDS, repeat=2)]
).assign(split="train")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0), []
    for (name, colour), copy in itertools.product(COLOURS.items(), range(4)):
        Image.fromarray(np.uint8(colour + rng.integers(5, size=(8, 8, 3)))).save(folder / f"{name}{copy}.png")
        rows.append({"file": f"{name}{copy}.png", "caption": f"all {name}", "split": "train" if copy else "test"})
    pd.DataFrame(rows).to_csv(folder / "captions.csv", index=False)
    return folder


@pytest.mark.parametrize("shape", [{}, {"preset": "classic", "decoder_depth": 1}, {"decoder_depth": 0}])
def test_translation_is_learnt_saved_and_scored(shape, tmp_path):
    how = {"inputs": {"en": "text"}, "target": "zh", "split_column": "split", "objective": "seq2seq"}
    pt.fit(PHRASES, **how, **QUICK, **shape, steps=120, learning_rate=0.01, out=tmp_path)
    run = pt.load(tmp_path)
    assert run.generate("red blue") == "".join(run.generate("red blue", stream=True)) == "蓝红"
    assert run.generate(["red blue", "green red"], temperature=0, stop="红") == ["蓝", ""]
    assert run.generate(PHRASES["en"][1:3]) == run.generate(PHRASES[1:3]) == ["绿红", "蓝红"]
    frame = run.predict(["blue green", None, "red red"])
    assert frame["zh_pred"].tolist() == ["绿蓝", None, "红红"] and frame["error"].notna().tolist() == [
        False,
        True,
        False,
    ]
    scores = run.evaluate(PHRASES.drop(columns="split"))["scores"]["zh"]
    assert scores["exact_match"] == 1 and scores["chrf"] == pytest.approx(100)


def test_a_captioner_reads_a_picture_and_words_in_one_prompt(pictures, tmp_path, capsys):
    how = {"inputs": {"file": "image"}, "target": "caption", "split_column": "split", "objective": "seq2seq"}
    run = pt.fit(pictures / "captions.csv", **how, **QUICK, steps=60, learning_rate=0.01, latents=2, out=tmp_path)
    assert run.report["scores"]["test"]["caption"]["exact_match"] == 1
    assert run.report["baseline"]["test"]["caption"]["exact_match"] == pytest.approx(1 / 3)
    red, blue = pictures / "red0.png", pictures / "blue0.png"
    assert run.generate(red) == run.generate({"file": red}) == "all red"
    assert run.generate([red, blue]) == run.generate([[red], [str(blue)]]) == ["all red", "all blue"]
    assert run.generate([red, "Describe it."]) == "all red"
    with pytest.raises(ValueError, match=r"prompt 1: .*absent\.png"):
        run.generate([red, Path("absent.png")])
    main_output(["generate", tmp_path, "--file", blue])
    assert capsys.readouterr().out == "all blue\n"

    further = pt.fit(pictures / "captions.csv", **how, init=run, steps=1, learning_rate=1e-9, quiet=True)
    assert further.generate(blue) == "all blue"


def main_output(arguments):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))


def test_aligned_pictures_and_captions_find_each_other(pictures, tmp_path, capsys):
    how = {"inputs": {"file": "image", "caption": "text"}, "split_column": "split", "objective": "contrastive"}
    report = pt.fit(pictures / "captions.csv", **how, **QUICK, steps=30, out=tmp_path).report
    run, names = pt.load(tmp_path), [f"all {name}" for name in COLOURS]
    assert [metrics["mrr"] for metrics in report["scores"]["test"].values()] == [1, 1]
    assert run.evaluate(pictures / "captions.csv", split_column="split")["scores"] == report["scores"]["test"]
    files = [pictures / f"{name}0.png" for name in COLOURS]
    near = run.embed(files) @ run.embed(names, input="text").T
    assert near.argmax(1).tolist() == [0, 1, 2] and near.max() <= 1
    frame = run.predict([files[2], pictures / "absent.png"], classes=names)
    assert frame["caption_pred"].tolist() == ["all blue", None] and frame["caption_prob"][0] > 0.9
    main_output(["predict", tmp_path, files[1], "--class", names[0], "--class", names[1]])
    assert "all green" in capsys.readouterr().out
    for call, cause in (
        (lambda: run.predict(files), "classes"),
        (lambda: run.embed(files, input="x"), "file, caption"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("columns", [("item", "caption"), ("caption", "item")])
def test_no_input_of_a_held_out_pair_trains(columns):
    table = pd.DataFrame({"item": [f"item {n // 3}" for n in range(120)], "caption": [f"c{n}" for n in range(120)]})
    run = pt.fit(table, inputs=dict.fromkeys(columns, "text"), objective="contrastive", steps=1, **QUICK)
    held = run.report["held_out_rows"]["test"]
    assert held and not set(table["item"][held]) & set(table["item"].drop(held))
    with pytest.raises(ValueError, match="nothing to learn"):
        pt.fit(table, inputs=dict.fromkeys(columns, "text"), objective="contrastive", init=run, tune="frozen")


def test_an_answer_is_learnt_as_it_was_written():
    table = {"q": ["cities", "count"], "a": ['["New York", "Paris"]', 12.0], "split": ["train"] * 2}
    how = {"inputs": {"q": "text"}, "target": "a", "split_column": "split", "objective": "seq2seq", **QUICK}
    run = pt.fit(table, **how, steps=80, learning_rate=0.01, label_smoothing=0.1)
    assert run.generate(table["q"]) == ['["New York", "Paris"]', "12"] and run.report["label_smoothing"] == 0.1
    lossy = json.loads(run.reader.options["text"]["vocab"].tokenizer_json) | {"normalizer": {"type": "Lowercase"}}
    with pytest.raises(ValueError, match=r"row 1: this vocabulary would write a as .*new york"):
        pt.fit(table, **how, vocab=pt.Vocabulary(json.dumps(lossy).encode()))


def test_the_classic_encoder_alone_keeps_its_class_token_when_trained_further():
    how = {"inputs": {"en": "text"}, "target": "zh", "split_column": "split", "steps": 1, **QUICK}
    run = pt.fit(PHRASES, **how, preset="classic")
    further = pt.fit(PHRASES, **how, init=run, learning_rate=1e-9)
    assert run.model.decoder is None
    assert further.model.class_token.detach() == pytest.approx(run.model.class_token.detach(), abs=1e-6)


def test_a_rank_counts_distinct_rivals_and_loses_ties():
    queries, answers = np.array([[1, 0], [1, 0.1], [0, 1]]), np.array([[1, 0], [1, 0], [1, 0]])
    assert retrieval(queries, answers, np.arange(3), np.array([7, 7, 8])) == {
        "recall_at_1": 0,
        "recall_at_10": 1,
        "mrr": 0.5,
    }
    rng = np.random.default_rng(0)
    queries, answers, keys = rng.normal(size=(300, 4)), rng.normal(size=(300, 4)), rng.permutation(300)
    ranks = 1 + (queries @ answers.T > (queries * answers).sum(1, keepdims=True) + 1e-9).sum(1)
    assert retrieval(queries, answers, keys, keys[::-1])["mrr"] == pytest.approx((1 / ranks).mean())


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"objective": "contrastive"}, "two inputs"),
        ({"objective": "seq2seq"}, "name the target"),
        ({"objective": "seq2seq", "target": ["zh", "split"]}, "one target"),
        ({"objective": "seq2seq", "target": "zh", "ensemble": 2}, "ensemble"),
        ({"objective": "seq2seq", "target": "zh", "decoder_depth": 0, "window": 4}, "leave out window"),
        ({"target": "zh", "latents": 4}, "belong to objective 'seq2seq'"),
    ],
)
def test_what_an_objective_cannot_use_is_refused(how, cause):
    with pytest.raises(ValueError, match=cause):
        pt.fit(PHRASES, inputs={"en": "text"}, **how)
