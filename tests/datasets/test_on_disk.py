"""A table on disk, read in parts, is the table that is read whole."""

import gzip
import json
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polytoken import files
from polytoken.datasets import spool
from polytoken.datasets.tables import read_table

CELLS = ["", "CCO", "1,5", "1.234", "1,234", "12", "2.5", "total", "é", "中文", "a\nb", 'x"y', '"open', "x", "y", " "]
RECORD = "m\n\n\n  1  0  0  0  0  0  0  0  0  0999 V2000\n    0.0000    0.0000    0.0000 C   0  0\nM  END\n"
ROWS = st.lists(st.lists(st.sampled_from(CELLS), max_size=4), max_size=14)
SAVING = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans()
)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def outcome(path, expect, on_disk):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                table = read_table(path, expect, on_disk=on_disk)
                chosen = table.select(table.columns.keys() - table.repeated, expect[1:])
            except ValueError as error:
                return str(error)
        rows, values = [], []
        for part in table.parts(3) if on_disk else [table]:
            cells = enumerate(zip(*part.columns.values(), strict=True))
            rows += [(part.where(row), part.errors.get(row), own) for row, own in cells]
        for part in chosen.parts(2) if on_disk else [table]:
            for numbers in map(part.numbers, expect[1:]):
                values += [(str(value), numbers.errors.get(row)) for row, value in enumerate(numbers.values)]
        return list(table.columns), table.structure, rows, values, [str(warning.message) for warning in caught]

    def check(name, content, saving=("utf-8", "\n", False), expect=()):
        encoding, newline, packed = saving
        data = content if isinstance(content, bytes) else content.replace("\n", newline).encode(encoding)
        path = folder / (name + ".gz" * packed)
        path.write_bytes(gzip.compress(data) if packed else data)
        whole = outcome(path, expect, on_disk=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(spool, "BLOCK", 2)
            patch.setattr(files, "_CHUNK_BYTES", 64)
            assert outcome(path, expect, on_disk=True) == whole
        return whole

    return check


@given(ROWS, SAVING, st.sampled_from(",;\t"), st.sampled_from(["", "Run 4\n\n", "```\n"]), st.booleans(), st.data())
def test_delimited_text(check, rows, saving, separator, title, quoted, data):
    header = data.draw(st.sampled_from([["x"], ["x", "y"], ["x", "y", ""], ["z", "x", "y"]]))
    quote = (lambda cell: '"' + cell.replace('"', '""') + '"') if quoted else str
    text = title + "\n".join(separator.join(map(quote, row)) for row in [header, *rows])
    check("a.csv", text + data.draw(st.sampled_from(["", "\n"])), saving, [n for n in "xy" if n in header])


@given(ROWS, SAVING, st.sampled_from(["", "#SMILES name\n", "smiles\tx\ty\n", "# a remark\n"]), st.sampled_from(" \t"))
def test_smiles(check, rows, saving, header, separator):
    check("a.smi", header + "".join(separator.join(row) + "\n" for row in rows), saving)


@given(st.lists(st.dictionaries(st.sampled_from("xyz"), st.sampled_from([*CELLS, 1, 2.5, None])) | st.none()), SAVING)
def test_json_lines(check, records, saving):
    lines = ['{"cut' if record is None else json.dumps(record, ensure_ascii=False) for record in records]
    check("a.jsonl", "\n".join(lines), saving, ["x", "y"])


@given(st.lists(st.sampled_from([RECORD, "> <y>\n1,5\n\n", "> <x>\né\n\n", "$$$$\n", "\n"]), max_size=20), SAVING)
def test_sdf(check, pieces, saving):
    check("a.sdf", "".join(pieces), saving)


def test_parquet(check):
    frame = pd.DataFrame({"x": list("abcdefg"), "y": [1.5, None, *range(5)]}, index=range(7, 0, -1)).iloc[[0, 1, 3, 6]]
    assert [row[2] for row in check("a.parquet", frame.to_parquet(row_group_size=3))[2]][:2] == [
        ("a", 1.5),
        ("b", None),
    ]


def test_the_last_rows_decide_for_the_first(check):
    rows = "".join(f"r{number}\t1,234\t\n" for number in range(9))
    names, _, _, values, _ = check("a.tsv", f"x\ty\t\n{rows}last\t2,5\tnote\n", expect=["x", "y"])
    assert names == ["x", "y", "column 3"] and values[0] == ("1.234", None)
    rows = "".join(f"r{number};{number},5\n" for number in range(9))
    assert "totals" in check("a.csv", f"x;y\n{rows}total;40,5\n", expect=["x", "y"])[2][-1][1]


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "Müller café"), ("utf-8", "é"), ("gbk", "今天天气很好"), ("utf-16", "é")]
)
def test_the_first_byte_past_ascii_may_come_late(tmp_path, encoding, word):
    text = "x,y\n" + f"{'C' * 200},1\n" * 6000 + f"{word},2\n"
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert files.read_text(path) == "".join(files.read_lines(path)) == text


def test_a_long_text_in_two_bytes_a_character_is_judged_by_a_sample():
    text = "".join(f"{number},今天天气很好，我们去图书馆看书\n" for number in range(8000))
    assert files.decode(text.encode("gbk"), "a.csv") == text


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 2**12)

    def peak(count):
        (path := tmp_path / "a.csv").write_text("x,y\n" + "".join(f'"{n:0200}\n.",{n}\n' for n in range(count)))
        tracemalloc.start()
        try:
            assert sum(map(len, read_table(path, ["x"], on_disk=True).parts(100))) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) < 1.3 * peak(1000)


@given(st.integers(0, 20), st.slices(22))
def test_a_spool_is_a_list(count, chosen):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "BLOCK", 3)
        items, held = list(range(count)), spool.Spool(range(count // 2))
        for item in items[count // 2 :]:
            held.append(item)
        assert (list(held), held[chosen], list(reversed(held))) == (items, items[chosen], items[::-1])
        assert np.array_equal([held[-place] for place in range(1, count + 1)], items[::-1])
        with pytest.raises(IndexError):
            held[count]
