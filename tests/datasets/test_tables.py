import csv
import gzip
import io
import json
import random
import subprocess
import sys
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polytoken.datasets import tables
from polytoken.datasets.tables import read_table

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "smiles,y\nCCO,1.5\nCCN,2.5\nCCC,4.25\n"
FRAME = pd.read_csv(io.StringIO(CLEAN))
BLOCK = "methane\n  test\n\n  1  0  0  0  0  0  0  0  0  0999 V2000\n    0.0000    0.0000    0.0000 C   0  0\nM  END\n"
RECORD = BLOCK + "> <y>\n1.5\n\n$$$$\n"
MOL2 = "@<TRIPOS>MOLECULE\nmethane\n1 0\nSMALL\nNO_CHARGES\n\n@<TRIPOS>ATOM\n1 C 0 0 0 C.3\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="a.csv", expect=()):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(folder / name, expect)

    return read


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


ROWS = [["smiles", "y"], *FRAME.to_numpy().tolist()]
SAME_TABLE = {
    "clean.csv": CLEAN,
    "UPPER.CSV.GZ": gzip.compress(CLEAN.encode()),
    "bom.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "double-spaced.csv": CLEAN.replace("\n", "\r\r\n"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "german.csv": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "commas.tsv": CLEAN,
    "pipes.txt": CLEAN.replace(",", "|"),
    "aligned.txt": CLEAN.replace(",", "   "),
    "padded.csv": CLEAN.replace(",", ", "),
    "title.csv": "Assay results,\n,\n" + CLEAN + ",\n  \n\n",
    "comments.csv": "# exported today\n# by the lab\n" + CLEAN,
    "names.csv": CLEAN.replace("smiles,y", "SMILES ,Y "),
    "trailing.csv": CLEAN.replace("5\n", "5,\n"),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "lines.jsonl": FRAME.to_json(orient="records", lines=True) + "\n",
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "array.jsonl": FRAME.to_json(orient="records", indent=2),
    "columns.json": FRAME.to_json(),
    "wrapped.json": json.dumps({"version": 1, "data": FRAME.to_dict("records")}),
    "typed.parquet": FRAME.set_axis([7, 3, 5]).to_parquet(),
    "plain.xlsx": workbook(data=ROWS),
    "offset.xlsx": workbook(data=[["Results"], [], *([None, *row] for row in ROWS)]),
    "header.smi": CLEAN.replace(",", " "),
    "hash.smi": "#" + CLEAN.replace(",", "\t"),
}


@pytest.mark.parametrize("expect", [(), ("smiles",), ("y", "smiles")])
@pytest.mark.parametrize("name", SAME_TABLE)
def test_files_as_people_save_them(read, name, expect):
    if name == "aligned.txt" and not expect:
        assert len(read(SAME_TABLE[name], name).columns) == 1  # without names to look for, spaces are text
        return
    table = read(SAME_TABLE[name], name, expect)
    assert table.column("smiles") == ["CCO", "CCN", "CCC"]
    assert table.numbers("y").values.tolist() == [1.5, 2.5, 4.25]
    assert len(table.columns) == 2 and not table.errors


@given(
    st.lists(st.tuples(st.text(' ,;"\r\n|aé中=0', max_size=12), st.sampled_from(["pos", "NA", "007"])), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_standard_csv_comes_back_exactly(read, rows, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("text", "label"), *rows])
    with warnings.catch_warnings(action="ignore"):
        table = read(text.getvalue().encode("utf-8-sig"), expect=["text"])
    assert list(zip(*table.columns.values(), strict=True)) == rows and not table.errors


def test_a_cell_of_megabytes_and_many_lines(read):
    cell = "text, label\nx = f(a, b)\n" * 50_000
    assert read(f'text,label\n"{cell}",1\nshort,0\n', expect=["text"]).column("text") == [cell, "short"]


def test_rows_are_counted_from_the_header_with_empty_ones(read):
    table = read("Title\n\nsmiles,y\nCCO,1\n\n,\nCCN,2\n", expect=["smiles"])
    assert [table.where(index).rsplit("/")[-1] for index in range(2)] == ["a.csv, row 1", "a.csv, row 4"]


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ("text\na\n\nb\n\n\n", ["a", "", "b"]),
        ('text\na\n""\n', ["a", ""]),
        ("text\r\r\na\r\r\nb\r\r\n", ["a", "b"]),
        ('text\nText, or call\nyes, please\n"no, thanks"\n', ["Text, or call", "yes, please", "no, thanks"]),
    ],
)
def test_one_column(read, content, cells):
    assert read(content, expect=["text"]).columns == {"text": cells}


def test_a_title_that_is_a_column_name(read):
    assert read("SMILES\n\n" + CLEAN, expect=["smiles"]).column("smiles") == ["CCO", "CCN", "CCC"]


def test_a_value_that_spells_a_name_is_no_header(read):
    with pytest.raises(ValueError, match="its columns are 'sentence', 'label'"):
        read("sentence,label\n" + "hello,1\n" * 9 + "text,0\nbye,1\n", expect=["text"])


def test_full_rows_above_the_header_are_reported(read):
    with pytest.warns(UserWarning, match="header is on line 2"):
        assert len(read("input,output\n" + CLEAN, expect=["smiles", "y"])) == 3


@pytest.mark.parametrize(
    ("content", "index", "cause"),
    [
        (CLEAN.replace("2.5", "2,5"), 1, "3 cells"),
        ("name,y,note\na,1,\nb,c,2,\nd,3,new\n", 1, "4 cells"),
        (CLEAN.replace("CCN", '"CCN'), 1, "quote"),
        ('text,label\n"a","x"\n"say "hi" now","y"\n"c","x"\n', 1, "quote"),
        (CLEAN + CLEAN, 3, "repeats the header"),
        (CLEAN + "Total,8.25\n", 3, "totals"),
        (CLEAN.replace("y\n", "y\n,mg/L\n"), 0, "units"),
    ],
)
def test_a_row_that_is_no_data_keeps_its_place(read, content, index, cause):
    table = read(content)
    assert len(table) == content.count("\n") - 1
    assert list(table.errors) == [index] and cause in table.errors[index]


def test_text_that_reads_total_is_data(read):
    assert not read("text,stars\nbad,1\nfine,3\ngood,5\naverage,3\n").errors


def test_a_file_that_ends_inside_a_row(read):
    with pytest.warns(UserWarning, match="row 3: the file ends inside"):
        read(CLEAN[:-7])


def test_stray_quotes_swallow_no_rows(read):
    assert read('t\tl\n"Hi" he said\t1\n"open\t0\nend\t1\n', "a.tsv").column("t") == ['"Hi" he said', '"open', "end"]
    with pytest.warns(UserWarning, match="row 1: .* read as rows"):
        assert read('t\tl\n"so\t1\nplain\t0\nends"\t1\n', "a.tsv").column("l") == ["1", "0", "1"]
    with pytest.warns(UserWarning, match="row 1: .* read as one cell"):
        read('t,l\n"so,1\nplain,0\nends",1\n')
    assert read('l\tcode\n1\t"def f():\n\treturn 1"\n', "a.tsv").column("code") == ["def f():\n\treturn 1"]
    cells = ["a\nb", "x\t= 1\ny"]
    assert read("code\tl\n" + "".join(f'"{cell}"\t1\n' for cell in cells), "a.tsv").column("code") == cells


def test_column_names(read):
    table = read(",Y,y,id,id,Größe\n0,1,2,3,4,5\n")
    assert list(table.columns) == ["column 1", "Y", "y", "id", "id (5)", "Größe"]
    assert table.column("y") == ["2"] and table.column(" gro\u0308sse") == ["5"] and not table.has("z")
    with pytest.raises(ValueError, match="several columns are named 'id'"):
        table.column("id")
    with pytest.raises(ValueError, match="could be any of"):
        table.column("y ")
    with pytest.raises(ValueError, match=r"a\.csv: no column 'smile' \(did you mean 'smiles'\?\).*'y'"):
        read("Title\n" + CLEAN.replace(",", ";"), expect=["smile", "y"])


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("x;y\na;1,234\n", 1.234),
        ("x;y\n0,5;1.234\n", 1234),
        ("x;y\n0.5;1.234\n", 1.234),
        ('x,y\n"1,2",1.234\n', 1.234),
        ('x,y\na,"1,234"\nb,950\n', 1234),
        ("x\ty\n0,5\t1,234\n", 1.234),
    ],
)
def test_the_table_settles_a_doubtful_mark(read, content, value):
    assert read(content, expect=["y"]).numbers("y").values[0] == value


@pytest.mark.parametrize("content", ["x\ty\na\t1,234\n", "x;y\na;1.234\n", 'x,y\na,"1,234"\n'])
def test_an_unsettled_mark_names_its_row(read, content):
    with pytest.raises(ValueError, match=r"a\.csv, row 1, column 'y': '1.234' could be"):
        read(content, expect=["y"]).numbers("y")


def test_broken_json_lines_keep_their_place(read):
    table = read('{"a": 1}\n\n{"a": \n[1]\n{"a": 1, "a": 2}\n{"b": [2]}\n' + "[" * 10**5, "a.jsonl")
    assert table.columns == {"a": [1, *[None] * 5], "b": [*[None] * 4, [2], None]}
    assert list(table.errors) == [1, 2, 3, 5] and table.where(1).endswith("row 3")
    assert list(table.numbers("a").errors) == [1, 2, 3, 5]


def test_python_objects_keep_their_values_and_rows():
    cloud = np.zeros((4, 3))
    frame = pd.DataFrame({"x": [cloud, b"raw", None], 7: [1.5, 2, np.nan]})
    for source in (frame, frame.to_dict("list"), frame.to_dict("records")):
        table = read_table(source, ["x"])
        assert table.column("x")[0] is cloud and table.column("x")[1:] == [b"raw", None]
        assert table.column("7") == [1.5, 2, None] and table.where(2) == "table, row 3"
    assert read_table(FRAME.set_index("smiles")).columns == FRAME.to_dict("list")
    assert read_table({"x": np.zeros((2, 4, 3))}).column("x")[1].shape == (4, 3)


@pytest.mark.parametrize("source", [None, 3, [], {}, ["CCO"], {"a": "CCO"}, {"a": [1], "b": []}, np.zeros(3), __file__])
def test_what_is_no_table(source):
    with pytest.raises(ValueError, match="table"):
        read_table(source)


def test_the_sheet_with_the_columns_is_read(read):
    notes = [["column", "meaning"], ["smiles", "the structure"], ["y", "the target"]]
    table = read(workbook(notes=notes, data=ROWS), "a.xlsx", ["smiles"])
    assert len(table) == 3 and table.where(0).endswith("a.xlsx, sheet 'data', row 1")
    with pytest.raises(ValueError, match="sheets 'train', 'test' all have"):
        read(workbook(train=ROWS, test=ROWS), "a.xlsx", ["smiles"])


def test_a_formula_without_a_result_is_no_blank(read):
    table = read(workbook(data=[["smiles", "y"], ["CCO", "=1+1", None, "a note"]]), "a.xlsx")
    assert table.numbers("y").errors == {0: "'=1+1' is not a number"} and table.column("column 4") == ["a note"]


@pytest.mark.parametrize(
    "content",
    [
        RECORD * 2,
        (RECORD * 2).replace("\n", "\r\n").rstrip(),
        (RECORD + "\n") * 2,
        RECORD + RECORD.removesuffix("$$$$\n"),
        RECORD + RECORD.replace("> <y>", ">  25  <y>  (2) "),
    ],
)
def test_sdf(read, content):
    table = read(content, "a.sdf")
    assert table.columns == {"title": ["methane"] * 2, "molecule": [BLOCK] * 2, "y": ["1.5"] * 2}
    assert table.structure == "molecule" and table.where(1).endswith("record 2") and not table.errors


def test_sdf_fields_and_joined_mol_files(read):
    table = read(BLOCK + "> <ic50>\n>10000\n\n> <molecule>\nm1\nm2\n\n$$$$\n" + BLOCK * 2, "a.sdf")
    assert table.column("molecule") == [BLOCK] * 3 and table.column("ic50") == [">10000", None, None]
    assert table.column("molecule (field)")[0] == "m1\nm2"
    untitled = BLOCK.removeprefix("methane")
    assert read(untitled.lstrip("\n"), "a.mol").column("molecule") == [untitled]


@pytest.mark.parametrize(
    "second",
    [BLOCK[:60], RECORD[:-8], RECORD.replace("M  END\n", "") + RECORD, RECORD.removesuffix("$$$$\n") + RECORD],
)
def test_a_broken_sdf_record_is_an_error(read, second):
    assert list(read(RECORD + second, "a.sdf").errors) == [1]


def test_mol2(read):
    table = read("# a comment\n" + MOL2 * 2 + MOL2[:30], "a.mol2")
    assert table.column("molecule")[:2] == [MOL2] * 2 and table.column("title")[0] == "methane"
    assert list(table.errors) == [2]


def test_smiles_without_a_header(read):
    table = read("# three\nCCO ethyl alcohol\nC[CH2] |^1:1| radical\nN#CC\n", "a.smi")
    assert table.columns == {"smiles": ["CCO", "C[CH2] |^1:1|", "N#CC"], "name": ["ethyl alcohol", "radical", ""]}
    assert table.structure == "smiles"
    assert read("CCO\tm1\t1.5\n", "a.smi").columns == {"smiles": ["CCO"], "name": ["m1"], "column 3": ["1.5"]}
    assert read("id SMILES y\nm1 CCO 1\n", "a.smi").structure == "SMILES"


def test_limits(read, monkeypatch):
    with pytest.raises(ValueError, match=r"limit of .* cells"):
        read(",".join(map(str, range(20_000))) + "\n" + "1\n" * 20_000, expect=["0"])
    with pytest.raises(ValueError, match="too many quotes"):
        read("a,b\n" + 'a","b\n' * 20_000)
    monkeypatch.setattr(tables.workbook, "MAX_SHEET_ROWS", 3)
    with pytest.raises(ValueError, match="limit of 3 rows"):
        read(workbook(data=ROWS), "a.xlsx")
    monkeypatch.setattr(tables, "MAX_LINES", 3)
    with pytest.raises(ValueError, match="limit of 3 lines"):
        read(CLEAN)


FUZZED = {**SAME_TABLE, "a.sdf": RECORD * 2, "a.mol2": MOL2 * 2, "a.smi": "CCO a\nCCN b\n"}


@pytest.mark.parametrize("name", FUZZED)
def test_damaged_files_give_a_table_or_a_value_error(read, name):
    warnings.simplefilter("ignore", UserWarning)
    generator = random.Random(name)
    pieces = [b"", b'"', b",", b"\n", b"\r", b"\t", b" ", b"\0", b"\xff", b"{", b"]", b"#", b"$$$$\n", b"```\n"]
    for _ in range(40):
        data = bytearray(FUZZED[name].encode() if isinstance(FUZZED[name], str) else FUZZED[name])
        for _ in range(generator.randint(1, 4)):
            start = generator.randint(0, len(data))
            data[start : start + generator.choice([0, 1, 1, 5, 10**6])] = generator.choice(pieces)
        try:
            table = read(bytes(data), name, generator.choice([(), ("y",)]))
        except ValueError as error:
            assert name in str(error)
        else:
            assert {len(cells) for cells in table.columns.values()} == {len(table)}
            assert all(name in table.where(index) for index in [*table.errors, *range(len(table))])


def test_reading_and_writing_need_no_torch():
    code = "import sys, polytoken.datasets.folders, polytoken.datasets.export; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("file", "column", "cells"),
    [
        ("table/excel_bom.csv", "smiles", ["CCO", "CCN"]),
        ("table/semicolons.csv", "y", ["1,5", "2,5"]),
        ("table/trailing_commas.csv", "smiles", ["CCO", "CCN"]),
        ("table/na_words.csv", "text", ["None", "NA", "null", "007"]),
        ("table/numeric_text.csv", "label", ["01", "1", "02"]),
        ("table/missing_targets.csv", "a", ["1.0", "", "3.0"]),
        ("table/censored_targets.csv", "ic50", ["12.5", ">10000", "3"]),
        ("table/multiline_text.csv", "text", ['first line\r\nsecond, with "quotes"', "plain"]),
        ("table/stray_quote.tsv", "label", ["1", "0", "1"]),
        ("text/line_separators.jsonl", "text", ["one\u2028two\x85three", "four"]),
        ("text/lone_surrogate.jsonl", "text", ["cut emoji \ud83d here", "whole emoji 😀"]),
        ("molecule/no_header.smi", "smiles", ["CCO", "CCN", "N#CC"]),
        ("molecule/three_records_crlf.sdf", "y", ["1.5", "2.5", "3.5"]),
        ("molecule/record_without_m_end.sdf", "y", ["1.5", "2.5", "3.5"]),
        ("molecule/blank_title.sdf", "y", ["1.5"]),
        ("molecule/latin1_name.sdf", "title", ["éthanol"]),
    ],
)
def test_awkward_files(shared, file, column, cells):
    warnings.filterwarnings("ignore", ".*stray_quote")
    assert read_table(shared / "awkward" / file, [column]).column(column) == cells


@pytest.mark.parametrize(
    ("file", "rows"),
    [("molecules/qm7.sdf.gz", 7074), ("text/banking77.csv", 13083), ("text/tatoeba_en_zh.tsv.gz", 29155)],
)
def test_real_files(shared, file, rows):
    table = read_table(shared / "data" / file, ["split"])
    assert len(table) == rows and not table.errors


def test_a_fasta_record_is_a_row_with_the_fields_of_its_header(read):
    table = read(
        ";a comment\r\n>sp|P1|A_HUMAN Kinase 1 OS=Homo sapiens OX=9606\r\nGA-SK\r\n vl*\r\n\r\n"
        "\ufeff>b|y=1.5|id=7\n>c [gene=lacI] [y=2] partial\nMK",
        "a.FASTA",
    )
    assert table.columns == {
        "id": ["sp|P1|A_HUMAN", "b|y=1.5|id=7", "c"],
        "description": ["Kinase 1 OS=Homo sapiens OX=9606", "", "[gene=lacI] [y=2] partial"],
        "sequence": ["GASKvl*", "", "MK"],
        "OS": ["Homo sapiens", None, None],
        "OX": ["9606", None, None],
        "y": [None, "1.5", "2"],
        "gene": [None, None, "lacI"],
    }
    assert (table.where(1).endswith("record 2"), table.errors) == (True, {1: "has a header and no sequence"})


@pytest.mark.parametrize(("content", "cause"), [("\n", "holds no sequences"), ("GASK\n>b\nMK\n", "is not FASTA")])
def test_a_file_that_is_no_fasta_is_refused(content, cause, read):
    with pytest.raises(ValueError, match=f"a.fa: {cause}"):
        read(content, "a.fa")
