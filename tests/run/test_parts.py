"""Predicting and embedding a part at a time."""

import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import polytoken as pt
from polytoken import files, workers
from polytoken.cli import main
from polytoken.datasets import export
from polytoken.run import answering

SMILES = [f"{'C' * (1 + row % 7)}{'O(' if row % 11 == 3 else 'N' * (row % 3)}" for row in range(41)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    table = {"smiles": ["CCO", "CCN", "CCC", "CO"] * 3, "dose": np.arange(12) * 0.5, "y": list("ab") * 6}
    inputs = {"smiles": "molecule", "dose": "number"}
    pt.fit(table, inputs=inputs, target="y", depth=1, width=32, steps=2, out=folder / "run", quiet=True)
    # Only the last row shows that the commas are decimal, and has a letter past ASCII.
    rows = [f"{row};{smiles};{'1,250' if row < 40 else '2,5'}\n" for row, smiles in enumerate(SMILES)]
    (folder / "new.csv").write_text("Plate 4\n\nid;smiles;dose\n" + "".join(rows) + "é;;\n", "cp1252")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    return pt.load(folder / "run")


@pytest.mark.parametrize("rows", [1, 7, 100])
def test_the_parts_are_the_whole(run, folder, rows):
    path = folder / "new.csv"
    parts = list(run.predict_parts(path, rows=rows))
    assert max(map(len, parts)) == min(rows, 42)
    pd.testing.assert_frame_equal(pd.concat(parts), run.predict(path), atol=1e-5)

    vectors, sources, errors = map(np.concatenate, zip(*run.embed_parts(path, rows=rows), strict=True))
    _, whole, causes = run.embed_table(path, workers=1, quiet=True)
    np.testing.assert_allclose(vectors, whole, atol=1e-5)
    assert list(errors) == causes and sources[-1] == f"{path}, row 42"


def test_parts_keep_a_frames_index_and_an_empty_table_names_its_columns(run):
    frame = pd.DataFrame({"smiles": SMILES[:5], "dose": 1.0}, index=list("vwxyz"))
    assert [list(part.index) for part in run.predict_parts(frame, rows=3)] == [list("vwx"), list("yz")]
    (empty,) = run.predict_parts(frame[:0])
    assert list(empty) == ["smiles", "dose", "y_pred", "y_prob", "error"] and empty.empty
    with pytest.raises(ValueError, match="rows must be at least 1"):
        next(run.predict_parts(frame, rows=0))


def test_workers_give_the_same_answers_and_start_once(run, folder, monkeypatch):
    path, calls, original = folder / "new.csv", [], workers.in_workers
    for module in ("run.answering", "registry"):
        spy = lambda *args, module=module, **options: calls.append(module) or original(*args, **options)  # noqa: E731
        monkeypatch.setattr(f"polytoken.{module}.in_workers", spy)
    monkeypatch.setattr(answering, "_CPU_JOB_ROWS", 1)
    alone = run.predict(path, workers=1)
    pd.testing.assert_frame_equal(pd.concat(run.predict_parts(path, rows=5, workers=3)), alone, check_exact=True)
    assert calls == ["run.answering"]

    monkeypatch.setattr(answering, "_MOST_COPIED_WEIGHTS", 0)  # as on a GPU, the workers only tokenize
    pd.testing.assert_frame_equal(pd.concat(run.predict_parts(path, rows=5, workers=2)), alone, check_exact=True)
    assert calls[1:] == ["registry", "registry"]  # once for each input


def test_a_worker_that_dies_is_an_error_and_the_next_call_works():
    with pytest.raises(RuntimeError, match="terminated"):
        list(workers.in_workers(os._exit, [1], 1, ahead=1))
    assert list(workers.in_workers(abs, range(0, -200, -1), 1, ahead=2, helper=abs)) == list(range(200))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.jsonl", "out.parquet"])
def test_a_file_does_not_show_its_parts(tmp_path, monkeypatch, name):
    monkeypatch.setattr(export, "_GROUP_CELLS", 10)
    columns = {
        "late": [None, None, None, None, 1],
        "float": [1, 2, 3, 4, 0.5],
        "text": [1, 2, 3, 4, "é"],
        "long": [2**60 + 1, 2, 3, 4, 0.5],
        "lists": [[], [], [1], None, [0.5]],
    }
    frame, path = pd.DataFrame(columns, dtype=object), tmp_path / name
    export.write_table(frame, path)
    whole = path.read_bytes()
    export.write_table((frame[row : row + 1] for row in range(5)), path)
    assert path.read_bytes() == whole
    if name == "out.parquet":
        kinds = [str(kind).partition("<")[0] for kind in pq.read_schema(path).types]
        assert kinds == ["int64", "double", "string", "string", "list"]
        assert pq.read_table(path)["long"][0].as_py() == str(2**60 + 1)


@pytest.mark.parametrize(("command", "name"), [("predict", "a.csv"), ("predict", "a.parquet"), ("embed", "a.npz")])
def test_ctrl_c_leaves_the_earlier_result(folder, tmp_path, monkeypatch, command, name):
    (out := tmp_path / name).write_text("earlier")
    original = answering.answer_parts

    def interrupted(answerer, x, rows, *rest):
        yield next(original(answerer, x, 5, *rest))
        raise KeyboardInterrupt

    monkeypatch.setattr("polytoken.run.run.answer_parts", interrupted)
    with pytest.raises(SystemExit) as stop:
        main([command, str(folder / "run"), str(folder / "new.csv"), "--out", str(out)])
    assert stop.value.code and list(tmp_path.iterdir()) == [out] and out.read_text() == "earlier"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_is_named_and_leaves_the_earlier_result(tmp_path):
    script = """
import resource, sys
from pathlib import Path
import numpy as np, pandas as pd
from polytoken import files
from polytoken.datasets.export import write_table, write_vectors

values = np.random.default_rng(0).random((2000, 1))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
for files._CHUNK_BYTES in (2**20, 100):  # the disk fills with the result, or with its parts
    for path in sorted(Path(sys.argv[1]).iterdir()):
        try:
            if path.suffix == ".npz":
                write_vectors([(values, ["row"] * 2000, [None] * 2000)], path)
            else:
                write_table(pd.DataFrame(values), path)
        except OSError as error:
            print(files.describe(error))
"""
    paths = [tmp_path / name for name in ("a.csv", "a.jsonl.gz", "a.npz", "a.parquet")]
    for path in paths:
        path.write_text("earlier")
    done = subprocess.run([sys.executable, "-B", "-c", script, tmp_path], capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert len(lines) == 8 and not done.stderr, done.stderr
    assert all(line.startswith(str(tmp_path)) and line.endswith("File too large") for line in lines), lines
    assert sorted(tmp_path.iterdir()) == paths and {path.read_text() for path in paths} == {"earlier"}


def test_what_a_killed_process_left_is_removed_once_it_is_old(tmp_path):
    out = tmp_path / "a[1].csv"
    with files.written_whole(out) as stale:
        stale.touch()
    own, fresh = tmp_path / ".20240101.a[1].csv", tmp_path / ".0123abcd.partial.a[1].csv"
    for path in (stale, own, fresh):
        path.touch()
        os.utime(path, (0, time.time() - 7200 * (path is not fresh)))
    export.write_table(pd.DataFrame({"y": [1]}), out)
    assert set(tmp_path.iterdir()) == {out, own, fresh}
