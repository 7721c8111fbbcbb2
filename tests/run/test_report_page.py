import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import polytoken as pt
from polytoken.run import report_page
from polytoken.run.quoting import excerpt
from polytoken.training.objectives import Supervised

QUICK = {"depth": 1, "width": 16, "heads": 2, "hidden": 16, "steps": 2, "quiet": True, "split_column": "split"}
HOSTILE = '<script>alert(1)</script><img src=x onerror="x">'
NUMBERS = pd.DataFrame({"x": np.arange(12.0), "y": np.arange(12) ** 2 + 0.5, "split": ["train", "valid", "test"] * 4})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.texts = path.read_text("utf-8"), set(), []
        self.feed(self.source)
        self.text = "|".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert all(name != "src" and (name != "href" or value.startswith("data:")) for name, value in attributes)

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())


def fit_numbers(out, **options):
    return pt.fit(NUMBERS, inputs={"x": "number"}, target="y", out=out, **QUICK | options)


def test_the_page_has_the_scores_and_the_worst_row_and_the_test_split_is_read_once(tmp_path, monkeypatch):
    calls, predict = [], Supervised.predict
    monkeypatch.setattr(Supervised, "predict", lambda *a: calls.append(a[2][0].values[0]) or predict(*a))
    run = fit_numbers(tmp_path)
    page = Page(tmp_path / "report.html")
    assert calls.count(4.5) == 1
    monkeypatch.undo()
    own, baseline = (run.report[name]["test"]["y"]["rmse"] for name in ("scores", "baseline"))
    assert f"test|y|rmse|{own:.4g}|{baseline:.4g}" in page.text and "training loss" in page.text
    assert f"Predicted|x = 11.0|row 12|121.5|{run.predict(NUMBERS)['y_pred'][11]:.5g}" in page.text


def test_users_text_stays_text_and_the_matrix_counts_the_test_rows(tmp_path):
    labels = [HOSTILE, "你好"] * 5 + ["你好", "new", None]
    data = pd.DataFrame({"<i>": f"{HOSTILE}\x00", "<u>": labels, "split": ["train"] * 8 + ["test"] * 5})
    with pytest.warns(UserWarning, match="skipped 1"):
        pt.fit(data, inputs={"<i>": "text"}, target="<u>", out=tmp_path, **QUICK)
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "img", "i", "u"}
    assert f"{HOSTILE}\\x00" in page.text and "row 13|<u>: is empty" in page.text
    matrix = page.source.split("on the test split")[1].split("</svg>")[0]
    assert "(never trained)" in matrix and sorted(re.findall(r"<title>(\d+)", matrix)) == ["1", "1", "2"]


def test_files_are_named_from_the_datas_own_folder(tmp_path):
    folder = tmp_path / "private place" / "data"
    for index, name in enumerate(["train/a", "train/b", "test/a", "test/b"]):
        (folder / name).mkdir(parents=True)
        Image.new("RGB", (8, 8), (index % 2, 0, 0) if index < 2 else 0).save(folder / name / "x.png")
    (folder / "train/a/broken.png").write_text("no picture")
    with pytest.warns(UserWarning, match="skipped 1"):
        pt.fit(folder, domain="image", out=tmp_path / "run", **QUICK | {"split_column": None})
    page = Page(tmp_path / "run" / "report.html")
    assert "train/a/broken.png" in page.text and re.search(r"test/[ab]/x.png", page.text) and "image" in page.tags
    assert "private" not in page.source and tmp_path.name not in page.source


def test_a_quotation_loses_folders_and_nothing_else():
    assert excerpt(r"see /home/ann/a.txt or 'C:\Users\ann\b.txt'") == "see …/a.txt or '…/b.txt'"
    for kept in ("F/C=C/C(/Cl)=C\\F", 'print("\\n\\t")', "https://example.org/a/b", "1 / 2 and/or 3"):
        assert excerpt(kept) == kept


@pytest.mark.parametrize(
    ("how", "shown"),
    [
        ({"target": "tags"}, "Elements|Wrong"),
        ({"target": "sets", "task": "multilabel"}, "Missed"),
        ({"target": "other", "objective": "seq2seq"}, "True|Written"),
        ({"objective": "masked"}, "Input|Loss|red"),
        ({"objective": "next"}, "Input|Loss|red"),
        ({"objective": "contrastive", "inputs": {"text": "text", "other": "text"}}, "1 - cosine|red"),
    ],
)
def test_every_kind_of_run_shows_its_worst_examples(how, shown, tmp_path, recwarn):
    rows = [{"text": f"red {n}", "other": f"红 {n}", "sets": ["a;b", "b", "c"][n % 3]} for n in range(6)]
    tags = [json.dumps(["A", "B"] if n < 4 else ["C", "C"]) for n in range(6)]
    data = pd.DataFrame(rows).assign(tags=tags, split=["train"] * 4 + ["test"] * 2)
    pt.fit(data, **{"inputs": {"text": "text"}} | how, out=tmp_path, **QUICK)
    assert not [w for w in recwarn if "report page" in str(w.message)]
    assert shown in Page(tmp_path / "report.html").text


def test_a_fault_in_drawing_loses_no_run_and_leaves_no_stale_page(tmp_path, monkeypatch):
    fit_numbers(tmp_path)
    monkeypatch.setattr(report_page, "_curves", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="without its report page: ZeroDivisionError"):
        run = fit_numbers(tmp_path, overwrite=True, seed=1)
    assert pt.load(tmp_path).report["scores"] == run.report["scores"] and not list(tmp_path.glob("*.html"))


def test_the_users_own_page_stays_and_ours_goes_with_its_run(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    run, ours = fit_numbers(tmp_path, overwrite=True), tmp_path / "polytoken-report.html"
    run.save(tmp_path, overwrite=True)
    assert "Scores" in Page(ours).text
    fit_numbers(None, seed=1).save(tmp_path, overwrite=True)
    assert not ours.exists() and (tmp_path / "report.html").read_text() == "mine"
