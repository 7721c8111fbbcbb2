import os
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import polytoken as pt
from polytoken.datasets import cache, store
from polytoken.datasets.cache import cached_rows
from polytoken.datasets.examples import Reader

SMALL = {"depth": 1, "width": 16, "heads": 2, "steps": 4, "quiet": True, "device": "cpu"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYTOKEN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tokens"


@pytest.fixture
def pictures(tmp_path):
    for index in range(6):
        (place := tmp_path / "pictures" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), (40 * index, 0, 0)).save(place / f"{index}.bmp")
    return tmp_path / "pictures"


def weights(data, **changes):
    return torch.cat([w.flatten() for w in pt.fit(data, domain="image", **SMALL | changes).model.parameters()])


def test_every_domain_comes_back_as_it_went_in(samples, monkeypatch):
    monkeypatch.setattr(store, "_SMALL_BYTES", 0)
    rows = [[pt.tokenize(domain, x)] for domain, inputs in samples.items() for x in inputs]
    rows += ["a cause \ud800", [pt.tokenize("number", [1, None]), *rows[0]]]
    stored = cached_rows("key", lambda: rows, sources=True)
    assert list(stored) == rows and list(stored[-3::2]) == rows[-3::2]
    assert torch.equal(stored[0][0].source, rows[0][0].source)


def test_a_second_run_does_not_tokenize_and_has_the_same_weights(pictures, monkeypatch):
    first = weights(pictures)
    monkeypatch.delattr(Reader, "read")
    monkeypatch.setattr(store, "_SMALL_BYTES", 0)
    assert torch.equal(weights(pictures), first)


def test_a_changed_file_or_option_is_never_served_stale(pictures):
    first, file = weights(pictures), pictures / "a" / "0.bmp"
    before = file.stat()
    Image.new("RGB", (16, 16), "blue").save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    for options in ({}, {"max_patches": 1}):
        assert torch.equal(changed := weights(pictures, **options), weights(pictures, cache=False, **options))
        assert not torch.equal(changed, first)


values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.text("ab", max_size=2), lambda inner: st.lists(inner, max_size=3)
)


@given(values, values)
def test_only_equal_content_has_equal_parts(first, second):
    assert (list(cache._parts(first)) == list(cache._parts(second))) == (repr(first) == repr(second))


def test_warnings_are_repeated_and_a_cut_off_file_is_made_anew(folder):
    def make():
        warnings.warn("read in part", stacklevel=1)
        return ["row"]

    for damage in (None, None, 20, 0):
        if damage is not None:
            os.truncate(next(folder.glob("*.tokens")), damage)
        with pytest.warns(UserWarning, match="read in part"):
            assert list(cached_rows("key", make)) == ["row"]


def test_nothing_is_kept_when_asked_or_when_sameness_cannot_be_proved(pictures, folder):
    weights(pictures, cache=False)
    for recipe in (pictures, object()):
        assert [cached_rows([recipe], lambda row=row: [row])[0] for row in "ab"] == ["a", "b"]
    assert not list(folder.glob("*"))


def test_the_files_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    made = []
    for key in "abacab":
        for path in folder.glob("*.tokens"):
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
        cached_rows(key, lambda key=key: made.append(key) or ["x" * 1000])
    assert made == list("abcb")
    assert os.name != "posix" or folder.stat().st_mode & 0o077 == 0


def test_training_holds_a_fraction_of_a_large_set_in_memory(monkeypatch):
    @pt.register("bulky", feature_shape=(4096,))
    def bulky(seed):
        return pt.TokenSet(domain="bulky", features=np.full((8, 4096), seed / 500, np.float32))

    def fit(rows):
        pt.fit(
            {"x": range(rows), "y": np.arange(rows) / 7},
            inputs={"x": "bulky"},
            target="y",
            batch_size=2,
            workers=1,
            **SMALL,
        )

    monkeypatch.setattr(store, "_SMALL_BYTES", 2**20)
    monkeypatch.setattr("polytoken.training.inference._CPU_BATCH_TOKENS", 64)
    fit(20)  # imports
    tracemalloc.start()
    fit(500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 8 * 4096 * 4 / 8


def test_a_file_that_refers_to_another_is_read_anew(tmp_path):
    import trimesh

    def trained(extents):
        for name, content in trimesh.exchange.gltf.export_gltf(trimesh.creation.box(extents).scene()).items():
            if name.endswith(".bin") or not (tmp_path / name).exists():
                (tmp_path / name).write_bytes(content)
        rows = {"file": [tmp_path / "model.gltf"] * 2, "y": [0.5, 1.5], "split": ["train"] * 2}
        how = {"inputs": {"file": "mesh"}, "target": "y", "split_column": "split", "steps": 2, "depth": 1}
        return pt.fit(rows, **how, out=tmp_path / "run", overwrite=True, quiet=True).report["fingerprint"]

    assert trained((1, 1, 1)) != trained((1, 2, 3))
