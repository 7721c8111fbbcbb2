"""Files of many records, and files that could be taken for tables, in training and in queries."""

from dataclasses import replace

import numpy as np
import pytest

import polytoken as pt
from polytoken.datasets.examples import Input, Reader
from polytoken.run.queries import open_query
from polytoken.run.sources import open_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

QUICK = {"quiet": True, "depth": 1, "width": 32, "steps": 2, "cache": False}
SEQUENCES = ["GASK", "KKLW", "DDEG", "WWKR"]
FASTA = "".join(f">p{n} toy y={n}.5\n{sequence}\n" for n, sequence in enumerate(SEQUENCES))


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_a_fasta_file_is_a_table_in_every_command(write):
    path = write("a.fasta", FASTA)
    run = pt.fit(path, domain="protein", target="y", **QUICK)
    frame = run.predict(str(write("new.FA", ">a one\nGASK\n>b\n>c\nGA5K\n")))
    assert list(frame) == ["id", "description", "sequence", "y_pred", "error"]
    assert frame["description"][0] == "one" and frame["error"].notna().tolist() == [False, True, True]
    np.testing.assert_array_equal(run.embed(path), run.embed(SEQUENCES))
    assert run.evaluate(path)["examples"] == len(open_source(path, domain="protein", labelled=False).table) == 4


def test_every_record_of_a_folders_files_counts(write, tmp_path):
    write("sets/active/all.fasta", FASTA), write("sets/idle/one.fa", ">q label=other\nPPGG\n")
    source = open_source(tmp_path / "sets", domain="protein")
    assert source.table.column("label") == ["active"] * 4 + ["idle"]
    assert source.table.where(1).endswith("all.fasta, record 2")

    run = pt.fit(tmp_path / "sets", domain="protein", **QUICK)
    frame = run.predict(tmp_path / "sets")
    assert frame["id"].tolist() == ["p0", "p1", "p2", "p3", "q"] and frame["file"][4].endswith("one.fa")
    tables = [write(f"{column}.csv", f"{column}\nsets/idle/one.fa\n") for column in ("file", "path")]
    for x in (*tables, {"Sequence": ["PPGG"]}):
        np.testing.assert_array_equal(run.embed(x), run.embed(["PPGG"]))


def test_any_domain_may_declare_records(write):
    def bases(x):
        return pt.TokenSet(domain="bases", ids=list(map("ACGT".index, x)))

    path = write("genes.fa", ">a\nACGT\n>b\nGG\n")
    reader = Reader((Input("file", "bases", files=True),), {"bases": {}})
    for records, cells in ((["sequence"], ["ACGT", "GG"]), ([], [path])):
        pt.register("bases", id_sizes=(4,), suffixes=[".fa"], records=records)(bases)
        table, found = open_query(reader, path)
        source = open_source(path, domain="bases", labelled=False)
        assert found.inputs[0].cells(table) == source.inputs[0].cells(source.table) == cells


def test_records_of_another_domain_are_not_taken_for_this_ones(write):
    with pytest.raises(ValueError, match="is a table"):
        open_source(write("a.fasta", FASTA), domain="molecule", targets=["y"])


def test_a_public_text_model_reads_a_txt_as_one_document_unless_it_has_a_header(write):
    vocabulary = replace(pt.train_vocabulary(["some text"], size=300), controls=(0, 1, 2, 1))
    public = Reader((Input("text", "text", files=False),), {"text": {"vocab": vocabulary}})
    for prose in ("Text, code and pictures\nare sets.\n", "Notes\n\ntext\nand more\n"):
        path = write("notes.txt", prose)
        assert open_query(public, path)[0].column("file") == [path]
    assert open_query(public, write("rows.txt", "id\tText\n1\tone\n2\ttwo\n"))[0].column("text") == ["one", "two"]


def test_a_run_trained_from_a_table_still_reads_a_txt_as_a_table(write):
    run = pt.fit({"text": ["one", "two"], "y": [0, 1]}, inputs={"text": "text"}, target="y", **QUICK)
    assert len(run.embed(write("rows.txt", "Export\n\ntext\none\ntwo\n"))) == 2
    assert run.predict("see a.fa")["error"].tolist() == [None]
    with pytest.raises(ValueError, match="no column 'text'"):
        run.embed(write("notes.txt", "one\ntwo\n"))
