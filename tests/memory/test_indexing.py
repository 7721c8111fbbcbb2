import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import polytoken as pt
from polytoken.cli import main
from polytoken.memory.passages import divide, read_passages

SHAPES = """import math


# Of a circle.
@cache
def area(radius):
    def square(x):
        return x * x

    return math.pi * square(radius)


class Box:
    def volume(self):
        return self.side**3
"""
GREET = 'package main\n\nfunc greet(name string) string {\n\treturn "hello " + name\n}\n'


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "shapes.py": SHAPES,
        "it's/greet.go": GREET,
        ".env.py": "KEY = 1",
        "node_modules/a.js": "b",
    }.items():
        Path("repo", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repo", name).write_text(text)
    return Path("repo")


def counts(changes):
    return changes.added, changes.updated, changes.removed, changes.unchanged


def everything(memory):
    return memory.search_vector(np.ones(32), 10**6, model=memory.fingerprint)


@pytest.mark.parametrize(
    ("name", "text", "want"),
    [
        ("a.py", SHAPES, [(1, 1, None), (4, 10, "area"), (13, 13, None), (14, 15, "volume")]),
        (
            "A.PY",
            "\ufeff" + SHAPES.replace("\n", "\r\n"),
            [(1, 1, None), (4, 10, "area"), (13, 13, None), (14, 15, "volume")],
        ),
        ("a.java", "class A {\n  /** é */\n  int f() {\n    return 1;\n  }\n}", [(1, 1, None), (2, 5, "f")]),
        ("a.js", "const f = () => 1; function g() {\n  return 2;\n}\n", [(1, 1, "f"), (2, 3, None)]),
        ("a.c", "static int\nf(void) { return 1; }", [(1, 2, "f")]),
        (
            "a.md",
            "# One\n\nShort.\n\n## Two\n\n" + "word " * 50 + "\n\nLast.\n",
            [(1, 3, None), (5, 7, None), (9, 9, None)],
        ),
        ("a.rs", "", []),
    ],
)
def test_files_are_cut_at_functions_and_paragraphs(name, text, want, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    passages = read_passages(tmp_path / name, lambda text: True)
    assert [(passage.first_line, passage.last_line, passage.function) for passage in passages] == want


@given(st.text(st.sampled_from("ab.。 \n\t"), max_size=200), st.integers(1, 30))
def test_division_keeps_every_character_once_and_in_order(text, most):
    parts = [text[start:stop] for start, stop in divide(text, lambda part: len(part) <= most, 0, len(text))]
    assert all(part.strip() and len(part) <= most for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())


def test_a_repository_is_kept_up_to_date(repository, untrained):
    memory = pt.Memory("memory", untrained("code"))
    assert counts(memory.index(repository)) == (6, 0, 0, 0)
    for query, source in {
        "def volume(self):\n    return self.side**3": f"{repository / 'shapes.py'}:14-15",
        GREET.partition("\n\n")[2].strip(): str(repository / "it's/greet.go:3-5"),
    }.items():
        best = memory.search(query)[0]
        assert (best.source, best.score) == (source, pytest.approx(1))
    assert best.metadata == {
        "file": source[:-4],
        "first_line": 3,
        "last_line": 5,
        "function": "greet",
        "language": "go",
    }
    assert counts(memory.index(repository)) == (0, 0, 0, 6)
    assert counts(memory.index(repository / "it's")) == (0, 0, 0, 2)

    (repository / "shapes.py").write_text("\n" + SHAPES.replace("**3", "**4"))
    shutil.rmtree(repository / "it's")
    memory.add("x = 1", ids="by hand")
    assert counts(memory.index(repository)) == (1, 3, 3, 0)
    fresh = pt.Memory("fresh", memory.run)
    fresh.index(repository)
    kept = [hit for hit in everything(memory) if hit.id != "by hand"]
    assert [(hit.id, hit.source, hit.text) for hit in kept] == [(h.id, h.source, h.text) for h in everything(fresh)]

    memory.update(kept[0].id, "tampered = True")
    assert counts(memory.index(repository.absolute())) == (1, 3, 0, 0)
    assert memory.get(kept[0].id).text == kept[0].text
    (repository / "shapes.py").unlink()
    assert (counts(memory.index(repository)), len(memory)) == ((0, 0, 4, 0), 1)


def test_a_moved_folder_is_reported_and_can_be_forgotten(repository, untrained):
    memory = pt.Memory("memory", untrained("code"))
    memory.index(repository)
    repository.rename("repo2")
    with pytest.raises(FileNotFoundError):
        memory.index(repository)
    with pytest.warns(UserWarning, match="2 other indexed file.* gone"):
        memory.index("repo2")
    assert (memory.forget(repository), len(memory)) == (6, 6)


def test_a_text_model_reads_all_of_a_repository_within_its_limit(repository, untrained):
    (repository / "notes.txt").write_text("Kilns are hot. " * 20 + "x" * 99 + "\nThe end\n")
    (repository / "broken.py").write_bytes(b"\xff\0")
    (repository / "logo.png").touch()
    memory = pt.Memory("memory", untrained("text", limit=24, marks="both"))
    with pytest.warns(UserWarning) as caught:
        assert "broken.py" in memory.index(repository).skipped[0]
    assert [cause in str(warning.message) for cause, warning in zip((".png", "broken.py"), caught, strict=True)] == [
        True
    ] * 2
    hits = everything(memory)
    for hit in hits:
        lines = Path(hit.path).read_text().split("\n")[hit.metadata["first_line"] - 1 : hit.metadata["last_line"]]
        assert hit.text in "\n".join(lines) and hit.text.count("\n") == len(lines) - 1
        assert len(memory.run.tokenize(hit.text)[0]) <= 24
    whole = SHAPES + GREET + (repository / "notes.txt").read_text()
    assert sorted("".join("".join(hit.text for hit in hits).split())) == sorted("".join(whole.split()))


def test_a_picture_folder(untrained, tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(3, 16, 16, 3), dtype=np.uint8)
    for name, picture in zip(("a.png", "b.PNG", "copy of b.png"), pictures[[0, 1, 1]], strict=True):
        Image.fromarray(picture).save(tmp_path / name)
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8")
    memory = pt.Memory(tmp_path / ".memory", untrained("image"))
    with pytest.warns(UserWarning, match=r"left out 1 .*cut\.jpg"):
        assert counts(memory.index(tmp_path)) == (3, 0, 0, 0)
    (tmp_path / "cut.jpg").unlink()
    Image.fromarray(pictures[2]).save(tmp_path / "a.png")
    assert counts(memory.index(tmp_path)) == (1, 0, 1, 2)
    for query in (pictures[2], str(tmp_path / "a.png")):
        best = memory.search(query)[0]
        assert (best.source, best.text, best.score) == (str(tmp_path / "a.png"), None, pytest.approx(1))


def test_a_compound_table_and_a_folder_of_molecule_files(untrained, tmp_path):
    memory, table = pt.Memory(tmp_path / ".memory", untrained("molecule", "smiles")), tmp_path / "stock.csv"
    table.write_text("code,SMILES\n007,CCO\n008,C(\n009,c1ccccc1\n010,CCO\n")
    with pytest.warns(UserWarning, match="left out 1 .*stock.csv, row 2"):
        assert counts(memory.index(table)) == (3, 0, 0, 0)
    best = memory.search("C1=CC=CC=C1")[0]
    assert (best.text, best.metadata) == ("c1ccccc1", {"code": "009", "SMILES": "c1ccccc1"})

    table.write_text("code,structure\n007,CCO\n008,CCN\n009,c1ccccc1\n")
    with pytest.raises(ValueError, match="no column 'smiles'"):
        memory.index(table)
    assert counts(memory.index(table, column="structure")) == (1, 2, 1, 0)
    (tmp_path / "more.smi").write_text("CCCl chloroethane\nCCBr bromoethane\n")
    with pytest.warns(UserWarning, match="other kinds"):
        assert (counts(memory.index(tmp_path)), len(memory)) == ((2, 0, 0, 0), 5)
    assert memory.search("BrCC")[0].metadata["name"] == "bromoethane"


def test_a_contrastive_run_is_filled_from_one_side_and_searched_from_the_other(tmp_path):
    colours = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
    files = [tmp_path / f"{name}.png" for name in colours]
    for file, colour in zip(files, colours.values(), strict=True):
        Image.new("RGB", (16, 16), colour).save(file)
    table, inputs = {"caption": list(colours), "photo": files}, {"caption": "text", "photo": "image"}
    run = pt.fit(table, inputs=inputs, objective="contrastive", steps=1, depth=1, width=32, heads=2, quiet=True)
    pt.Memory(tmp_path / ".memory", run).index(tmp_path, input="image")
    memory = pt.Memory(tmp_path / ".memory")
    cosines = run.embed(files, input="photo") @ run.embed(["red"])[0]
    want = dict(zip(map(str, files), cosines, strict=True))
    assert {hit.source: hit.score for hit in memory.search("red")} == pytest.approx(want, abs=1e-5)
    for query in (files[1], str(files[1]), np.asarray(Image.open(files[1]))):
        best = memory.search(query)[0]
        assert (best.source, best.score) == (str(files[1]), pytest.approx(1))
    assert memory.search(str(files[1]), input="caption")[0].score < 0.99


def test_the_commands(repository, untrained, capsys):
    def polytoken(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return stop.value.code, "".join(capsys.readouterr())

    assert polytoken("search", "x")[0] == 1
    (repository / "alarm.md").write_text("ring \x1b[2J")
    untrained("text").save("run")
    assert polytoken("index", "run", "repo") == (
        0,
        "7 added, 0 updated, 0 removed, 0 unchanged; 7 in .polytoken-memory\n",
    )
    untrained("text", marks="both").save("run", overwrite=True)
    code, said = polytoken("index", "run", "repo")
    assert code == 1 and "another model" in said
    want = f"1.000  {repository / 'alarm.md'}:1-1  ring \\x1b[2J\n"
    assert polytoken("search", "--file", "repo/alarm.md", "-k", "1") == (0, want)
    assert json.loads(polytoken("search", "import math", "--json")[1].split("\n")[0])["text"] == "import math"
    assert polytoken("forget", "repo/shapes.py") == (0, "4 removed\n")


def test_help_imports_neither_torch_nor_the_store():
    code = "import sys; sys.modules.update(torch=None, lancedb=None); from polytoken.cli import main; main(['--help'])"
    assert "search" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_a_column_that_cannot_be_read_removes_nothing(tmp_path):
    run = pt.fit({"smiles": ["CCO", "CCN"], "y": [0, 1]}, inputs={"smiles": "molecule"}, target="y", steps=1, depth=1)
    (tmp_path / "table.csv").write_text("smiles,name\nCCO,ethanol\nCO,methanol\n")
    memory = pt.Memory(tmp_path / "memory", run)
    memory.index(tmp_path / "table.csv")
    with pytest.raises(ValueError, match="nothing in"):
        memory.index(tmp_path / "table.csv", column="name")
    assert len(memory) == 2
