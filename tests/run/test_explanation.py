from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import polytoken as pt
from polytoken.kernels import attention_reference
from polytoken.models.planning import key_ranges
from polytoken.models.probing import probe

SAVED = Path(__file__).parent / "saved"
QUICK = {"depth": 1, "width": 32, "heads": 2, "hidden": 64, "quiet": True}


def words(explanation, **options):
    return " ".join(node.text or "" for node in ElementTree.fromstring(explanation.plot(**options).svg()).iter())


@pytest.mark.parametrize("shape", [{}, {"kv_heads": 1, "qk_norm": False, "causal": True}])
def test_attention_is_the_plain_references_and_what_the_layer_used(shape, scrambled):
    model = scrambled("molecule", "text", **shape)
    batch = pt.pack([[pt.tokenize("molecule", "CC(=O)Oc1ccccc1", conformer=True), pt.tokenize("text", "a b " * 6)]])
    layer, seen = model.backbone.blocks[1].attention, {}
    layer.qkv.register_forward_hook(lambda _, __, out: seen.update(v=out.unflatten(1, (-1, 16))[:, -layer.key_heads :]))
    layer.out.register_forward_pre_hook(lambda _, arguments: seen.update(mixed=arguments[0]))
    found = probe(model, batch)[1][1]
    weights, s = found.weights(), batch.structure

    arrays = {"coords": s.coords / 1.5, "frames": s.per_token(s.frames), "edges": s.edges, "relations": s.relations}
    structure = {name: torch.from_numpy(array) for name, array in arrays.items()}
    ranges = map(torch.from_numpy, key_ranges(s, model.config.layouts, model.config.causal))
    each_key = torch.eye(len(found.q))[:, None].repeat(1, 2, 1)
    wanted = attention_reference(found.q, found.k, each_key, *ranges, **structure, **found.bias._asdict())
    torch.testing.assert_close(weights, wanted.transpose(0, 1))
    torch.testing.assert_close(found.received([2, 12]), weights[:, [2, 12]].mean(1))
    mixed = torch.einsum("hij,jhk->ihk", weights, seen["v"].expand(-1, 2, -1))
    torch.testing.assert_close(mixed.flatten(1), seen["mixed"])


@pytest.fixture(scope="module")
def planted():
    rng, fillers = np.random.default_rng(0), ["red", "green", "blue", "old", "new", "big"]
    rows = [list(rng.choice(fillers, 6)) for _ in range(80)]
    for row in rows[::2]:
        row[rng.integers(6)] = "fire"
    data = [{"text": " " + " ".join(row), "y": "hot" if "fire" in row else "cold"} for row in rows]
    return pt.fit(data, inputs={"text": "text"}, target="y", steps=40, learning_rate=0.01, **QUICK)


@pytest.mark.parametrize("text", [" fire red old big blue new", " old new green blue fire red"])
def test_attribution_finds_a_planted_word(planted, text):
    found = planted.explain(text)
    start, stop = found.sets[0].source[found.attribution.argmax()]
    assert text[start:stop] == " fire" and found.attribution.max() > 3 * np.sort(abs(found.attribution))[-2]
    assert 1 / (1 + np.exp(-found.value)) == pytest.approx(planted.predict([text])["y_prob"][0])
    np.testing.assert_allclose(planted.explain(text, label="cold").attribution, -found.attribution, atol=1e-6)
    coarse = planted.explain(text, passes=3)
    assert coarse.hidden_together == 2 and "Runs of 2" in words(coarse)
    assert coarse.attribution[found.attribution.argmax()] == coarse.attribution.max()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"label": "warm"}, "choose from"), ({"target": "z"}, "no target 'z'"), ({"token": 0}, "whole sample")],
)
def test_a_question_that_the_run_cannot_answer_is_refused(planted, options, cause):
    with pytest.raises(ValueError, match=cause):
        planted.explain("red", **options)


def test_values_and_biases_are_the_models_own(tmp_path):
    data = [{"smiles": "C" * n + "O" * (n % 2), "y": n + 0.5} for n in range(1, 7)]
    how = {"inputs": {"smiles": "molecule"}, "target": "y", "conformer": True, "pooling": "class", "ensemble": 2}
    run = pt.fit(data, **how, steps=2, **QUICK)
    found = run.explain("CCO")
    assert found.value == pytest.approx(run.predict(["CCO"])["y_pred"][0])
    assert found.rows.tolist() == [-1, 0, 1, 2] and found.distances[8] == 1.5
    np.testing.assert_allclose(found.attended()[0], found.attention(0)[:, 0, 1:], atol=1e-6)
    np.testing.assert_allclose(found.attended(2)[0], found.attention(0)[:, 3, 1:], atol=1e-6)
    np.testing.assert_array_equal(found.relation_bias["molecule"]["single"], run.model.relation_bias[0][..., 1].data)

    # With no content, two keys' weights differ by the distance bias alone.
    blank, places = torch.zeros(2, 2, 1), torch.tensor([[0.0, 0, 0], [2, 0, 0]])
    bias = {"radii": run.model.backbone.radii, "coefficients": run.model.backbone.distance_bias[0].data}
    each_key, ranges = torch.eye(2)[:, None].repeat(1, 2, 1), torch.tensor([[0, 0], [2, 2]])
    near, far = attention_reference(blank, blank, each_key, *ranges, coords=places, **bias)[0].T
    np.testing.assert_allclose(found.distance_bias[0, :, 0] - found.distance_bias[0, :, 16], (near / far).log(), 1e-4)
    assert all(part in words(found, query=1, head=1) for part in ("Distance bias", "Relation bias", "first model"))
    with pytest.raises(ValueError, match="layer must be at most 0"):
        found.plot(layer=1)


def test_every_kind_of_run_is_explained(planted):
    picture = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    writer, tagger = (pt.load(SAVED / "format_1" / name) for name in ("language_model", "tagging_ensemble"))
    aligned, captioner, translator = (pt.load(SAVED / "format_2" / n) for n in ("aligned", "captioner", "translator"))
    inputs = {"image": picture, "text": "a red one", "molecule": "CCO", "points": picture[0] / 2}
    cases = [
        (writer, "to be or", "is next"),
        (tagger, inputs[tagger.reader.inputs[0].domain], "at token"),
        (aligned, {spec.column: inputs[spec.domain] for spec in aligned.sides}, "cosine between"),
        (aligned, {aligned.sides[1].column: inputs[aligned.sides[1].domain]}, "embedding"),
        (captioner, inputs[captioner.reader.inputs[0].domain], "writing"),
        (translator, "red blue", "writing"),
        (replace(planted, targets=()), " red fire", "embedding"),
    ]
    for run, x, subject in cases:
        found = run.explain(x, passes=3)
        assert subject in found.subject and "Attribution" in words(found)
        assert found.attribution.shape == (sum(map(len, found.sets)),) and abs(found.attribution).max() > 0
        np.testing.assert_allclose(found.attention(0).sum(2), 1, 1e-5)
    assert not np.triu(writer.explain("to be or").attention(0), 1).any()
    assert writer.explain("to be", label="zebra").value < writer.explain("to be").value
    assert repr(translator.generate("red blue")) in translator.explain("red blue").subject
    with pytest.raises(ValueError, match="label does not apply"):
        aligned.explain(picture, label="red")
