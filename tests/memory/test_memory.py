import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch

import polytoken as pt
from polytoken.memory import store
from polytoken.memory.fingerprint import fingerprint
from polytoken.memory.folder import FORMAT_VERSION
from polytoken.models.model import ModelConfig

SAVED = Path(__file__).with_name("saved")
NOTES = ["the kiln is hot", "glaze dries slowly", "我的茶杯"]


@pytest.fixture
def memory(untrained, tmp_path):
    return pt.Memory(tmp_path / "memory", untrained("text"))


def test_entries_are_added_updated_deleted_and_found_after_reopening(memory):
    assert memory.search("anything") == []
    memory.add(NOTES, ids=["a", "b", "c"], sources="diary", metadata=[{"day": np.int64(day)} for day in range(3)])
    reopened = pt.Memory(memory.folder)
    hits = reopened.search(NOTES[1])
    vectors = memory.run.embed(NOTES)
    cosines = vectors @ vectors[1] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[1])
    assert [hit.score for hit in hits] == pytest.approx(sorted(cosines, reverse=True), abs=1e-5)
    assert (hits[0].id, hits[0].source, hits[0].text, hits[0].metadata) == ("b", "diary", NOTES[1], {"day": 1})

    memory.update("b", "the wheel turns")
    memory.update("c", metadata={"day": 9}, source="letter")
    best = reopened.search("the wheel turns", 1)[0]
    assert (best.id, best.text, best.metadata, best.score) == ("b", "the wheel turns", {"day": 1}, pytest.approx(1))
    best = reopened.search(NOTES[2], 1)[0]
    assert (best.id, best.source, best.metadata, best.score) == ("c", "letter", {"day": 9}, pytest.approx(1))
    assert (memory.delete(["a", "absent"]), memory.delete([]), len(reopened)) == (1, 0, 2)
    assert {hit.id for hit in reopened.search(NOTES[0], 10**9)} == {"b", "c"}


@pytest.mark.parametrize("domain", ["code", "image", "points", "molecule"])
def test_every_domain_finds_what_it_stored(domain, untrained, samples, tmp_path):
    memory, inputs = pt.Memory(tmp_path, untrained(domain)), samples[domain][:2]
    ids = memory.add(inputs)
    best = memory.search(inputs[1])[0]
    assert (best.id, best.source, best.text) == (ids[1], ids[1], inputs[1] if isinstance(inputs[1], str) else None)


@pytest.mark.parametrize("text", ["notes.csv", '["a", "b"]', "  spaced\r\n"])
def test_a_text_comes_back_as_it_was_given(text, memory):
    memory.add(text)
    assert [(hit.text, hit.score) for hit in memory.search(text)] == [(text, pytest.approx(1))]


def test_a_language_model_names_the_entries_in_its_prompt(memory):
    memory.add(NOTES[:2], sources=["kiln.md", "glaze.md"])
    writer = pt.fit({"note": NOTES}, inputs={"note": "text"}, objective="next", steps=1, depth=1, width=16, quiet=True)
    answer = writer.generate(NOTES[1], memory=memory, recall=1, max_new_tokens=1)
    assert [hit.source for hit in answer.sources] == ["glaze.md"]


def test_ids_are_never_read_as_sql(memory):
    ids = ["it's", "it''s", "x' OR '1'='1", "\\'", '"', "%", "a\0b", "", "half \ud800", "notes.csv"]
    memory.add([f"about {number}" for number in range(len(ids))], ids=ids, metadata={"it's": "\ud800"})
    for number, id in enumerate(ids):
        memory.update(id, source=id)
        assert (memory.get(id).text, memory.get(id).metadata) == (f"about {number}", {"it's": "\ud800"})
        assert (memory.delete(id), len(memory)) == (1, len(ids) - number - 1)


def test_a_refused_write_stores_nothing(memory):
    memory.add("notes.csv", ids="a")
    own = {"model": memory.fingerprint}
    for cause, call in {
        "input 1: .*empty": lambda: memory.add(["fine", " "]),
        "entry 'a' already": lambda: memory.add(["x", "y"], ids=["b", "a"]),
        "'b' is given twice": lambda: memory.add(["x", "y"], ids=["b", "b"]),
        "ids must have one item for each of the 2": lambda: memory.add(["x", "y"], ids="b"),
        "metadata is a dict": lambda: memory.add("x", metadata="y"),
        "no entry 'b'": lambda: memory.update("b", "x"),
        "no input 'image'": lambda: memory.add("x", input="image"),
        r"shape \[rows, 32\]": lambda: memory.add_vectors(np.ones((2, 8)), **own),
        "vector 1 is zero or not finite": lambda: memory.add_vectors([[1] * 32, [np.nan] * 32], **own),
        "k must be at least 1": lambda: memory.search("x", 0),
    }.items():
        with pytest.raises(ValueError, match=cause):
            call()
    assert [hit.text for hit in memory.search("x")] == ["notes.csv"]


def test_a_text_past_the_models_limit_counts_to_its_end(untrained, tmp_path):
    memory = pt.Memory(tmp_path, untrained("text", limit=16, marks="both", truncate=True))
    texts = ["the same beginning, " * 3 + ending for ending in ("and 12345", "or XYZ?!")]
    memory.add(texts)
    best, other = memory.search(texts[1])
    assert best.text == texts[1] and other.score < best.score - 1e-3


def test_another_model_is_refused(memory, untrained):
    retrained = untrained("text")
    assert pt.Memory(memory.folder, retrained).fingerprint == memory.fingerprint
    with torch.no_grad():
        retrained.model.backbone.norm.weight[0] += 1e-3
    repooled = untrained("text")
    repooled.model.config = replace(repooled.model.config, pooling="first")
    own = memory.run.reader
    vocabulary = {"text": {**own.options["text"], "vocab": pt.train_vocabulary(["some other words"], size=270)}}
    respelt = replace(memory.run, reader=replace(own, options=vocabulary))
    for other in (retrained, repooled, respelt, untrained("text", marks="both")):
        with pytest.raises(ValueError, match="another model"):
            pt.Memory(memory.folder, other)
        with pytest.raises(ValueError, match="another model"):
            memory.add_vectors(np.ones((1, 32)), model=other)
        with pytest.raises(ValueError, match="another model"):
            memory.search_vector(np.ones(32), model=other)
    retrained.save(memory.folder / "run", overwrite=True)
    with pytest.raises(ValueError, match="another model"):
        pt.Memory(memory.folder).search("x")


def test_the_fingerprint_outlasts_saving_and_new_fields(tmp_path):
    table = {"smiles": ["CCO", "CCN"], "note": ["a b", "b c"], "heat": [1.5, 2], "y": [0, 1]}
    inputs = {"smiles": "molecule", "note": "text", "heat": "number"}
    run = pt.fit(table, inputs=inputs, target="y", steps=1, depth=1, width=16, heads=2, quiet=True)
    memory = pt.Memory(tmp_path, run)
    memory.add(table, ids=["a", "b"])
    assert pt.Memory(tmp_path).search({"smiles": "NCC", "note": "b c", "heat": 2})[0].id == "b"

    @dataclass(frozen=True, kw_only=True)
    class Later(ModelConfig):
        novelty: tuple[int, ...] = (1, 2)

    run.model.config = Later(**vars(run.model.config), novelty=[1, 2])
    assert fingerprint(run) == memory.fingerprint
    run.model.config = replace(run.model.config, novelty=(3,))
    assert fingerprint(run) != memory.fingerprint


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_memory_saved_by_a_released_version_opens(version, tmp_path):
    """The saved folders must never be made anew: they hold the fingerprint still, too."""
    folder = shutil.copytree(SAVED / f"format_{version}", tmp_path / "memory")
    memory = pt.Memory(folder, folder / "run")
    best = memory.search(NOTES[2])[0]
    assert (best.id, best.source, best.text, best.metadata) == ("c", "diary", NOTES[2], {"day": 2})
    assert best.score == pytest.approx(1, abs=1e-4)
    memory.add("one more")
    assert len(memory) == 4


def test_only_a_memory_or_an_empty_folder_is_used(memory, tmp_path, monkeypatch):
    with pytest.raises(FileExistsError, match="other files"):
        pt.Memory(tmp_path, memory.run)
    with pytest.raises(FileNotFoundError, match="not a memory"):
        pt.Memory(tmp_path / "absent")
    with pytest.raises(ValueError, match="on this machine"):
        pt.Memory("memory://notes")
    for manifest, cause in ((json.dumps({"format_version": FORMAT_VERSION + 1}), "upgrade"), ("{", "damaged")):
        (memory.folder / "memory.json").write_text(manifest)
        with pytest.raises(ValueError, match=cause):
            pt.Memory(memory.folder, memory.run)

    (memory.folder / "memory.json").rename(memory.folder / ".memory.json")  # as a kill while it is made leaves it
    assert len(pt.Memory(memory.folder, memory.run)) == 0
    monkeypatch.setitem(sys.modules, "lancedb", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[memory\]"):
        pt.Memory(memory.folder)


def test_the_index_finds_what_exact_search_does_through_every_change(untrained, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_UNINDEXED", 300)
    monkeypatch.setattr(store, "_MOST_IN_A_FILTER", 500)
    memory, rng = pt.Memory(tmp_path, untrained("text", width=20)), np.random.default_rng(0)
    # Tight families, as a classifier's vectors form: the index's codes cannot tell their members apart.
    vectors = rng.normal(size=(4, 20))[rng.integers(4, size=2100)] + 0.02 * rng.normal(size=(2100, 20))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    own = {"model": memory.fingerprint}
    for start, stop in ((0, 1100), (1100, 2000), (2000, 2100)):
        memory.add_vectors(vectors[start:stop], ids=list(map(str, range(start, stop))), **own)
    assert memory._store._table.index_stats("vector_idx").num_indexed_rows == 2000
    with pytest.raises(ValueError, match="already"):
        memory.add_vectors(vectors[:600], ids=list(map(str, range(2099, 2699))), **own)
    memory.delete(list(map(str, range(500))))
    memory.update("700", "changed")
    memory.update("701", source="renamed")
    vectors[700] = (changed := memory.run.embed(["changed"])[0]) / np.linalg.norm(changed)
    for query in vectors[[0, 1, 700, 701, 1500, 2050]]:
        exact = 500 + np.argsort(-vectors[500:] @ query)[:10]
        assert [int(hit.id) for hit in memory.search_vector(query, **own)] == exact.tolist()


def test_writers_take_turns_and_small_files_are_merged(memory, monkeypatch):
    monkeypatch.setattr(store, "_MOST_SMALL_FILES", 4)

    def write(_):
        own = pt.Memory(memory.folder, memory.run)
        for id in "abcdefgh":
            try:
                yield own.add_vectors(np.ones(32), ids=id, model=own.fingerprint)
            except ValueError as error:
                assert "already" in str(error)

    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(lambda number: len(list(write(number))), range(2))) == len(memory) == 8
    assert memory._store._table.stats()["fragment_stats"]["num_fragments"] <= 4


WRITER = """
import itertools, sys
import numpy as np
import polytoken as pt
from polytoken.memory import store

store.MOST_UNINDEXED, store._MOST_SMALL_FILES = 500, 2
memory = pt.Memory(sys.argv[1])
for batch in itertools.count():
    vectors = np.random.default_rng(batch).normal(size=(400, 32))
    memory.add_vectors(vectors, sources=str(batch), model=memory.fingerprint)
    print(batch, flush=True)
"""


def test_a_kill_during_a_write_loses_only_that_write(memory):
    data = memory.folder / "store/entries.lance/data"
    with subprocess.Popen([sys.executable, "-c", WRITER, memory.folder], stdout=subprocess.PIPE, text=True) as writer:
        try:
            assert [writer.stdout.readline() for _ in range(3)] == ["0\n", "1\n", "2\n"]
            before = set(data.iterdir())
            while set(data.iterdir()) == before and writer.poll() is None:  # until the next write has begun
                time.sleep(0)
        finally:
            writer.kill()
        confirmed = 3 + len(writer.stdout.readlines())
    reopened = pt.Memory(memory.folder)
    assert len(reopened) in (400 * confirmed, 400 * (confirmed + 1))
    for batch in range(len(reopened) // 400):
        best = reopened.search_vector(np.random.default_rng(batch).normal(size=(400, 32))[-1], model=memory.run)[0]
        assert (best.source, best.score) == (str(batch), pytest.approx(1))
    reopened.add("written after the kill", ids="after")
    assert memory.search("written after the kill")[0].id == "after"
