import csv
import gzip
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url
from hypothesis import example, given
from hypothesis import strategies as st

import polytoken as pt
from polytoken.registry import get_domain
from polytoken.tokenizers.text import load_vocabulary, training, vocabulary
from polytoken.tokenizers.text.spec import WORD_PATTERN

CORPUS = [
    "The quick brown fox jumps over the lazy dog.\n",
    "def get_name(self): return self.name\n",
    "今天天气很好。",
] * 3
TRICKY = st.sampled_from([*"aAb1 _\n\r\t/,，。'中é\u0301😀\0\ufeff\ud83d\ude00İΣ", " the", "  "])
TEXTS = st.text(st.characters(exclude_categories=())) | st.lists(TRICKY, max_size=60).map("".join)


@pytest.fixture(scope="module")
def small():
    return pt.train_vocabulary(CORPUS, size=300)


def spelt(text, **options):
    return [text[start:stop] for start, stop in pt.tokenize("text", text, **options).source.tolist()]


def hub(name):
    try:  # one request, since a download keeps retrying for half a minute
        get_hf_file_metadata(hf_hub_url(name, "tokenizer.json"), timeout=3)
    except Exception as error:
        pytest.skip(f"needs the Hugging Face hub ({type(error).__name__})")
    return load_vocabulary(name)


def foreign(tmp_path, model, specials=(), **parts):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    added = [{"id": index, "content": content, **flags} for index, content in specials]
    path = tmp_path / "foreign.json"
    path.write_text(json.dumps({"version": "1.0", "added_tokens": added, "model": model, **parts}))
    return load_vocabulary(path)


def test_default_ids_never_change():
    vocab = load_vocabulary()
    assert (vocab.size, vocab.start, vocab.end, vocab.mask, vocab.separator) == (16384, 16380, 16381, 16382, 16383)
    pinned = [15625, 44, 32, 3502, 33, 565, 877, 1219, 3936, 3672, 460, 32, 52, 50, 10]
    assert vocab.encode("Hello, 世界! def getName(x): return 42\n").tolist() == pinned


def test_token_set_and_layout(small):
    tokens = pt.tokenize("text", "the people")
    assert tokens.labels == ["the", " people"]
    assert tokens.ids.shape == (2, 1)
    assert tokens.positions.tolist() == [[0], [1]]
    assert tokens.source.tolist() == [[0, 3], [3, 10]]
    assert get_domain("text").layout().sequential
    assert get_domain("text").layout({"vocab": small}).id_sizes == (300,)


def test_empty_text_is_the_start_token():
    tokens = pt.tokenize("text", "")
    assert (tokens.ids.tolist(), tokens.source.tolist()) == ([[load_vocabulary().start]], [[0, 0]])
    assert tokens.labels == ["<start>"]


@given(TEXTS)
@example("half a pair \ud83d, then both halves \ud83d\ude00")
def test_any_string_round_trips(small, text):
    for vocab in (load_vocabulary(), small):
        assert vocab.decode(pt.tokenize("text", text, vocab=vocab).ids) == text
        assert (vocab.encode(text) < vocab.start).all()


@given(TEXTS.filter(bool))
def test_spans_are_the_characters_that_a_piece_touches(text):
    tokens = pt.tokenize("text", text)
    owners = [index for index, character in enumerate(text) for _ in character.encode(errors="surrogatepass")]
    start = 0
    for token, span in zip(tokens.ids[:, 0].tolist(), tokens.source.tolist(), strict=True):
        stop = start + len(load_vocabulary().piece(token))
        assert span == [owners[start], owners[stop - 1] + 1]
        start = stop


@given(TEXTS)
def test_a_long_text_encodes_in_parts_as_it_does_whole(text):
    whole = load_vocabulary().encode(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary, "_PART", 1)
        assert load_vocabulary().encode(text).tolist() == whole.tolist()


def test_encode_many_and_decode(small):
    texts = ["fox", "", "天气"]
    assert [small.decode(ids) for ids in small.encode_many(texts)] == texts
    ids = [small.start, *small.encode("the fox").tolist(), small.mask, small.separator, small.end]
    for form in (ids, np.array(ids), torch.tensor(ids), torch.tensor(ids)[:, None]):
        assert small.decode(form) == "the fox"
    assert (small.decode([]), small.decode([0xE4, 0x61]), small.piece(small.end)) == ("", "\ufffda", b"")
    for bad in ([-1], [small.size], [1.5], [[1, 2]], "text", None):
        with pytest.raises(ValueError, match="ids"):
            small.decode(bad)


def test_training_gives_the_trainers_own_ids(small):
    from rustbpe import Tokenizer

    trainer = Tokenizer()
    trainer.train_from_iterator(iter(CORPUS), small.start, pattern=WORD_PATTERN)
    for text in (*CORPUS, "other foxes return today"):
        assert small.encode(text).tolist() == trainer.encode(text)
    assert pt.train_vocabulary(reversed(CORPUS), size=300) == small


@given(st.lists(st.text("ab 中", min_size=1), min_size=1))
def test_a_corpus_too_small_for_the_size(texts):
    vocab = pt.train_vocabulary(texts, size=8192)
    assert vocab.size < 8192
    assert [vocab.decode(ids) for ids in vocab.encode_many(texts)] == texts


def test_training_streams_its_corpus():
    tracemalloc.start()
    vocab = pt.train_vocabulary((f"{index} " + "lorem ipsum " * 1000 for index in range(200)), size=280)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6 and len(vocab.encode(" lorem ipsum")) == 2


def test_training_reads_files_whole_or_as_a_stream(tmp_path, monkeypatch):
    text = "".join(CORPUS)
    expected = pt.train_vocabulary([text], size=300)
    (tmp_path / "a.txt").write_bytes(text.encode("utf-16"))
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    assert all(pt.train_vocabulary([path], size=300) == expected for path in tmp_path.iterdir())
    monkeypatch.setattr(training, "MAX_TEXT_BYTES", 10)
    assert pt.train_vocabulary([tmp_path / "b.txt.gz"], size=300) == expected
    with pytest.raises(ValueError, match=r"a\.txt.*UTF-8"):
        pt.train_vocabulary([tmp_path / "a.txt"])


@pytest.mark.parametrize(
    ("texts", "size", "cause"),
    [([], 300, "no text"), (["a", None], 300, "text 1"), (None, 300, "iterable"), (["a"], 100, "size")],
)
def test_bad_training_input(texts, size, cause):
    with pytest.raises(ValueError, match=cause):
        pt.train_vocabulary(texts, size=size)


def test_lowercase_is_saved_and_keeps_spans(tmp_path):
    pt.train_vocabulary(["Hello WORLD ΟΔΟΣ İzmir"], lowercase=True).save(tmp_path)
    vocab = load_vocabulary(tmp_path)
    assert vocab.decode(vocab.encode("HELLO World")) == "hello world"
    assert spelt("HELLO World ΟΔΟΣ", vocab=vocab) == ["HELLO", " World", " ΟΔΟΣ"]
    assert spelt("HELLO İzmir World", vocab=vocab) == ["HELLO", "İzmir", "World"]  # İ folds to two characters


def test_a_saved_vocabulary_is_a_standard_file(small, tmp_path):
    path = tmp_path / "tokenizer.json"
    small.save(path)
    assert all(load_vocabulary(name) == small for name in (path, tmp_path, str(path), str(tmp_path)))
    plain = tokenizers.Tokenizer.from_file(str(path))
    plain = plain.compile() if hasattr(plain, "compile") else plain
    ids = small.encode("".join(CORPUS)).tolist()
    assert (plain.encode("".join(CORPUS)).ids, plain.decode(ids)) == (ids, "".join(CORPUS))


@pytest.mark.parametrize("modified", [None, 10**9])
def test_a_changed_file_is_read_again(tmp_path, modified):
    path = tmp_path / "tokenizer.json"
    for word in ("ab", "cd"):
        pt.train_vocabulary([word]).save(path)
        if modified:
            os.utime(path, (modified, modified))
        assert load_vocabulary(path).piece(256) == word.encode()
        assert load_vocabulary(path) is load_vocabulary(path)


def test_unpickling_again_costs_nothing(small):
    first, second = (pickle.loads(pickle.dumps(small)) for _ in range(2))
    assert first == small and first is second


def test_the_layout_needs_no_tokenizers_library():
    code = "import sys, polytoken.registry as r; sys.modules['tokenizers'] = None; print(r.get_domain('text').layout())"
    assert "(16384,)" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_special_tokens_of_a_foreign_vocabulary_cannot_be_forged(tmp_path):
    pieces = [["</s>", 0.0], ["<unk>", 0.0], *([character, -5.0] for character in "a<>/s")]
    vocab = foreign(tmp_path, {"type": "Unigram", "unk_id": 1, "vocab": pieces}, [(0, "</s>"), (1, "<unk>")])
    for copy in (vocab, pickle.loads(pickle.dumps(vocab))):
        assert copy.encode("a</s>").tolist() == [2, 3, 5, 6, 4]
    assert vocab.start == 7


def test_a_foreign_vocabulary_neither_cuts_nor_loses_text_in_silence(tmp_path):
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    vocab = foreign(tmp_path, {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}, truncation=cut)
    assert vocab.encode("abab").tolist() == [0, 1, 0, 1]
    with pytest.warns(UserWarning, match="no piece"):
        assert spelt("a中b", vocab=vocab) == ["a", "b"]


def test_gpt2_from_the_hub():
    vocab = hub("openai-community/gpt2")
    assert (vocab.encode("Hello world").tolist(), vocab.start) == ([15496, 995], 50257)
    text = "文 <|endoftext|>"
    assert 50256 not in vocab.encode(text) and vocab.decode(vocab.encode(text)) == text


def test_bert_from_the_hub():
    vocab = hub("google-bert/bert-base-uncased")
    assert vocab.encode("Hello [SEP]").tolist() == [7592, 1031, 19802, 1033]
    assert vocab.decode(vocab.encode("Tokenizers  Café")) == "tokenizers cafe"
    with pytest.warns(UserWarning, match="no piece"):
        assert spelt("Tokenizers  Café ☃ 中文", vocab=vocab) == ["Token", "izer", "s", "Café", " ☃ ", "中", "文"]
    assert pt.tokenize("text", " \n", vocab=vocab).ids.tolist() == [[vocab.start]]


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"model": {"vocab": {}}}', '{"model": {"vocab": {"a": 1e3}}}'])
def test_a_bad_vocabulary_file_is_named(tmp_path, content):
    (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(ValueError, match=f"{tmp_path.name}.*not a tokenizer"):
        pt.tokenize("text", "a", vocab=tmp_path)


@given(st.data())
def test_a_damaged_vocabulary_gives_ids_or_a_value_error(small, data):
    spec = part = json.loads(small.tokenizer_json)
    while True:
        key = data.draw(st.sampled_from(list(part) if isinstance(part, dict) else range(len(part))))
        if not (isinstance(part[key], dict | list) and part[key] and data.draw(st.booleans())):
            break
        part = part[key]
    part[key] = data.draw(st.sampled_from([None, -1, 2**40, 1.5, "x", [], {}, [{}]]))
    try:
        vocab = pt.Vocabulary(json.dumps(spec).encode())
        assert pt.tokenize("text", "the fox", vocab=vocab).ids.max() < vocab.size
    except ValueError as error:
        assert "tokenizer.json" in str(error)


def test_bad_input(tmp_path, monkeypatch):
    for x in (None, 7, float("nan"), b"bytes", ["a", "b"]):
        with pytest.raises(ValueError, match="as a str"):
            pt.tokenize("text", x)
    for vocab in (7, "", ["a"]):
        with pytest.raises(ValueError, match="vocab must be"):
            pt.tokenize("text", "a", vocab=vocab)
    with pytest.raises(FileNotFoundError):
        pt.tokenize("text", "a", vocab="missing.json")
    with pytest.raises(FileNotFoundError):
        pt.tokenize("text", tmp_path / "missing.txt")
    monkeypatch.setattr(vocabulary, "MAX_TEXT_BYTES", 2**20)
    with pytest.raises(ValueError, match="limit of 1 MiB"):
        pt.tokenize("text", "中" * 2**19)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding, ending):
    text = "“Quoted” words\nat the café\n"
    (tmp_path / "note.txt").write_bytes(text.replace("\n", ending).encode(encoding))
    assert pt.tokenize("text", tmp_path / "note.txt") == pt.tokenize("text", text)


def test_awkward_files(shared, monkeypatch):
    monkeypatch.chdir(shared / "awkward/text")

    def back(x):
        return load_vocabulary().decode(pt.tokenize("text", x).ids)

    for name, length in {"special_token_text": 53, "scripts": 23, "whitespace": 50, "nul": 12, "empty": 0}.items():
        text = Path(f"{name}.txt").read_bytes().decode()
        assert back(text) == text and len(text) == length
        assert back(Path(f"{name}.txt")) == Path(f"{name}.txt").read_text("utf-8")
    assert back(Path("bom.txt")) == back(Path("utf16.txt")) == "hello world"
    assert back(Path("cp1252.txt")) == "“quoted” café"
    lines = Path("lone_surrogate.jsonl").read_bytes() + Path("line_separators.jsonl").read_bytes()
    cells = csv.DictReader(Path("names_a_file.csv").read_text("utf-8").splitlines())
    for row in (*map(json.loads, lines.splitlines()), *cells):
        assert back(row["text"]) == row["text"]


def test_the_default_vocabulary_serves_english_chinese_and_code():
    samples = {
        "Why was my card declined when I tried to pay for the train this morning?": 3.5,
        "我想知道为什么今天早上我的银行卡不能用了。": 3.5,
        "我想知道為什麼今天早上我的銀行卡不能用了。": 3.5,
        "def total(items):\n    return sum(item.price for item in items if item is not None)\n": 3.3,
    }
    for text, bytes_a_token in samples.items():
        assert len(text.encode()) / len(pt.tokenize("text", text)) > bytes_a_token


@pytest.mark.parametrize(
    "texts", [[], [""], ["total_price", "", "größe 你好"], ["a", "half \ud83d"], ["long " * 2**16]]
)
def test_encode_flat_is_encode_end_to_end(texts):
    vocab = load_vocabulary()
    ids, lengths = vocab.encode_flat(texts)
    assert ids.tolist() == [id for text in texts for id in vocab.encode(text).tolist()]
    assert lengths.tolist() == [len(vocab.encode(text)) for text in texts]


@pytest.mark.parametrize("texts", ["one", [None], [b"bytes"], [["a", "b"]]])
def test_encode_flat_takes_only_a_list_of_texts(texts):
    with pytest.raises(ValueError, match="expected"):
        load_vocabulary().encode_flat(texts)
