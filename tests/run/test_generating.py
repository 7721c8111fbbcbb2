"""`generate` with beams, a check or a memory."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import polytoken as pt


@pytest.fixture(scope="module")
def run():
    """It continues "CC(" with a valid end or, more often, an invalid one."""
    rows = {"smiles": ["CC(C)O", "CC((", "CC(("] * 4, "split": ["train"] * 12}
    shape = {"depth": 1, "width": 16, "heads": 2, "dropout": 0, "augment": False, "learning_rate": 0.03}
    vocab = pt.train_vocabulary(["x"], size=260)
    return pt.fit(
        rows, inputs={"smiles": "text"}, split_column="split", objective="next", vocab=vocab, steps=80, **shape
    )


def test_a_named_check_reads_the_prompt_too(run):
    assert run.generate("CC(", temperature=0) == run.generate("CC(", beams=1) == "("
    assert run.generate(["CC("] * 6, verify="smiles", attempts=64, seed=0) == ["C)O"] * 6


def test_a_function_gets_what_would_be_returned_and_failure_is_said(run):
    seen = []
    assert run.generate("CC(", verify=lambda text: seen.append(text) or len(seen) == 5, seed=0) == seen[4]
    assert len(seen) == 5
    with pytest.raises(pt.VerificationError, match=r"none of 7 attempts .* 1 of 2 prompts") as caught:
        run.generate(["CC(C", "))"], verify="smiles", attempts=7, seed=0)
    assert caught.value.results == [")O", None]
    with pytest.raises(pt.VerificationError, match="no attempt"):
        run.generate("CC(", verify="smiles", temperature=0)


def test_beams_find_the_likeliest_text_by_the_token(run):
    assert run.generate(["CC(C", "CC(C)"], beams=3, max_new_tokens=9) == [")O", "O"]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"beams": 2, "temperature": 1}, "no temperature"),
        ({"beams": 2, "max_new_tokens": 999}, "must fit"),
        ({"verify": "smiles", "stream": True}, "stream"),
        ({"verify": "prose"}, "one of"),
        ({"memory": Path("index")}, "must be a Memory"),
    ],
)
def test_arguments_that_do_not_go_together_are_refused(run, how, cause):
    with pytest.raises(ValueError, match=cause):
        run.generate("C", **how)


def test_what_a_memory_finds_goes_whole_before_the_prompt(run, monkeypatch):
    found = [("best", {"y": 1}), ("too long " * 99, {}), (None, {})]
    hits = [SimpleNamespace(text=text, source="cat.jpg", metadata=metadata) for text, metadata in found]
    asked, memory = [], SimpleNamespace(search=lambda query, k: hits[:k])
    monkeypatch.setattr("polytoken.run.generation.Writer.texts", lambda _, prompts: asked.extend(prompts) or ["new"])
    assert run.generate("CC(", memory=memory) == ("new", [hits[0], hits[2]])
    assert run.reader.options["text"]["vocab"].decode(asked[0].ids) == "cat.jpg\n\nbest\ny: 1\n\nCC("
    with pytest.raises(ValueError, match="nothing that the memory found fits"):
        run.generate("C" * 200, memory=memory)
