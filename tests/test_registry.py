import subprocess
import sys
import warnings
from itertools import count, islice

import numpy as np
import pytest
import torch

import polytoken as pt
from polytoken.registry import get_domain, try_tokenize


@pt.register("pulse", feature_shape=lambda options: (options["window"],), axes=1)
def pulse(signal, *, window=50):
    if len(signal) % window:
        warnings.warn("the end is left out", stacklevel=1)
    windows = np.asarray(signal, np.float32)[: len(signal) // window * window].reshape(-1, window)
    return pt.TokenSet(domain="pulse", features=windows, positions=np.arange(len(windows)))


def test_every_domain_places_its_tokens_and_maps_them_back(samples):
    for domain, inputs in samples.items():
        tokens = pt.tokenize(domain, inputs[0])
        assert any(tag is not None for tag in (tokens.positions, tokens.coords, tokens.edges))
        assert len(tokens.source) == len(tokens.labels) == len(tokens)
        assert tokens == pt.tokenize(domain, inputs[0])


def test_unknown_names_list_the_known_ones():
    with pytest.raises(ValueError, match=r"unknown domain 'molecules'.*molecule"):
        pt.tokenize("molecules", "C")
    with pytest.raises(TypeError, match=r"no option 'hydrogen'.*hydrogens"):
        pt.tokenize("molecule", "C", hydrogen=True)


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(ValueError, match="built-in"):
        pt.register("text")(pulse)


def test_many_names_the_bad_input_and_refuses_a_lone_string():
    with pytest.raises(ValueError, match="input 1"):
        pt.tokenize_many("molecule", ["C", "not a molecule"])
    with pytest.raises(ValueError, match="list of inputs"):
        pt.tokenize_many("molecule", "CCO")


def test_workers_give_the_same_results_in_order(samples):
    for domain, inputs in samples.items():
        many = pt.tokenize_many(domain, iter(inputs * 3), workers=2)
        assert many == [pt.tokenize(domain, x) for x in inputs * 3]
        assert list(many[0].labels) == list(pt.tokenize(domain, inputs[0]).labels)


def test_a_declaration_is_enough_to_train_save_and_load(tmp_path):
    rng = np.random.default_rng(0)
    table = {"signal": [rng.normal(level, 1, 60) for level in (0, 2) * 20], "label": ["low", "high"] * 20}
    pt.fit(table, inputs={"signal": "pulse"}, target="label", window=20, steps=30, out=tmp_path, quiet=True)
    assert list(pt.load(tmp_path).predict([np.zeros(40), np.full(80, 2)])["label_pred"]) == ["low", "high"]


def test_a_domain_may_bring_its_own_encoder():
    class Constant(torch.nn.Module):
        def __init__(self, layout, width):
            super().__init__()
            self.vector = torch.nn.Parameter(torch.ones(width))

        def forward(self, content):
            return self.vector * content.features

    pt.register("level", feature_shape=(1,), encoder=Constant)(lambda x: pt.TokenSet(domain="level", features=[[x]]))
    model = pt.create_model("tiny", ["level"])
    model(pt.pack([pt.tokenize("level", 1.0)])).pooled[0, 0].backward()
    assert model.encoders[0].vector.grad.any()


def test_a_plug_in_is_found_through_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "dice.py").write_text(
        "import polytoken as pt\n"
        "pt.register('dice', id_sizes=(7,))(lambda throws: pt.TokenSet(domain='dice', ids=throws))\n"
    )
    (tmp_path / "dice-1.dist-info").mkdir()
    (tmp_path / "dice-1.dist-info/METADATA").write_text("Name: dice\nVersion: 1\n")
    (tmp_path / "dice-1.dist-info/entry_points.txt").write_text("[polytoken.domains]\ndice = dice\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "dice" in pt.domains()
    assert len(pt.tokenize("dice", [1, 6])) == 2


def test_the_core_trains_with_only_torch_and_numpy():
    script = """
import sys
import polytoken as pt, polytoken.cli
assert "torch" not in sys.modules
for name in "rdkit trimesh tree_sitter PIL tokenizers pandas scipy sklearn safetensors chardet joblib".split():
    sys.modules[name] = None
import numpy as np
from polytoken.datasets.examples import Example
from polytoken.datasets.targets import Target
from polytoken.training.loop import Job, train
from polytoken.training.objectives import Supervised
from polytoken.training.schedule import Schedule
model = pt.create_model("tiny", outputs={"y": 1})
example = Example([pt.TokenSet(domain="text", ids=[1, 2])], np.ones(1))
record = train(model, [Job(objective=Supervised([Target("y", None)]), train=[example])], Schedule(steps=5))
assert record["history"][-1]["loss"] < record["history"][0]["loss"]
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_faulty_declaration_or_call_is_a_value_error():
    for call in (
        lambda: pt.register(pulse),
        lambda: pt.register("pulse", feature_size=3),
        lambda: pt.tokenize(["text"], "x"),
        lambda: pt.tokenize_many("text", None),
        lambda: pt.tokenize_many("text", ["x"], workers="2"),
    ):
        with pytest.raises(ValueError, match=r"name|declare|list of inputs|workers"):
            call()


def test_suffixes_may_be_declared_in_any_spelling():
    pt.register("scan", suffixes=["ECG", ".nii.gz"])(pulse)
    assert get_domain("scan").suffixes == (".ecg", ".nii")


def test_workers_read_an_endless_stream_and_stop_without_noise(monkeypatch, recwarn):
    monkeypatch.setattr("polytoken.registry._SHARE_A_WORKER", 4)
    lengths = count(1)
    results = try_tokenize("molecule", ("C" * length for length in lengths), {}, workers=2)
    assert [len(tokens) for tokens in islice(results, 10)] == list(range(1, 11))
    results.close()
    assert next(lengths) <= 33 and not recwarn
