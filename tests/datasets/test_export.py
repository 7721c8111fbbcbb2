import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polytoken.datasets.export import check_output, write_table
from polytoken.datasets.tables import read_table

NAMES = ["out.csv", "out.TSV", "out.csv.gz", "out.jsonl", "out.jsonl.gz", "out.parquet", "out.xlsx"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("ignore:.*look like a row")
@given(texts=st.lists(st.text('a0 ,"\r\n\t\x1b中', min_size=1), min_size=1, max_size=4))
def test_text_and_numbers_come_back(tmp_path_factory, name, texts):
    path = tmp_path_factory.getbasetemp() / name
    write_table(pd.DataFrame({"größe": texts, "y": np.float32(-0.1), "error": None}), path)
    table = read_table(path, ["größe", "y", "error"])
    assert table.column("größe") == texts and set(table.numbers("y").values) == {-0.1}
    assert not any(table.column("error"))


@pytest.mark.parametrize("name", NAMES)
def test_any_cell_can_be_written(tmp_path, name):
    now = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
    cells = [Path("a.png"), np.arange(2), {"k": np.nan}, b"x", "half \ud83d", np.inf, 10**30, now, np.int8(3), pd.NA]
    write_table(pd.DataFrame({"x": pd.Series(cells, dtype=object), "n": range(10)}), tmp_path / name)
    back = [str(cell) for cell in read_table(tmp_path / name).column("x")]
    assert back[:2] == ["a.png", "[0, 1]"] and back[5:9] == ["inf", str(10**30), str(now), "3"]


def test_a_spreadsheet_finds_no_formula(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "+A1", "-A1", "\t=1", "-1.5", "-1,5", "+3", "-", "#N/A!"]
    frame = pd.DataFrame({"=name": cells})
    write_table(frame, tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv").columns == {"'=name": [f"'{cell}" for cell in cells[:5]] + cells[5:]}
    write_table(frame, tmp_path / "out.xlsx")
    column = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in column] == [(cell, "s") for cell in ["=name", *cells]]


def test_excel_gets_a_byte_order_mark_only_where_it_needs_one(tmp_path):
    path = tmp_path / "out.csv"
    write_table(pd.DataFrame({"a, b": ["é"]}), path)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") and list(pd.read_csv(path)) == ["a, b"]
    write_table(pd.DataFrame({"a": ["e"]}), path)
    assert path.read_bytes() == b"a\ne\n"


def test_standard_output(capsys):
    write_table(pd.DataFrame({"text": ["é", "=x"], "y": [1.5, np.nan]}), None)
    assert capsys.readouterr().out == "text,y\né,1.5\n'=x,\n"


def test_a_refused_table_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(ValueError, match="row 2 of 'text'"):
        write_table(pd.DataFrame({"text": ["a", "a" * 40_000]}), path)
    with pytest.raises(ValueError, match="two columns of one name"):
        write_table(pd.DataFrame([[1, 2]], columns=["a", "a"]), tmp_path / "out.jsonl")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize("name", ["out", "out.xls", "out.xlsx.gz", "folder.csv", "file/out.csv"])
def test_a_bad_output_is_refused_beforehand(tmp_path, name):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises((ValueError, OSError), match=name):
        check_output(tmp_path / name)
