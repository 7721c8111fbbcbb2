import copy

import numpy as np
import pytest
import torch

import polytoken as pt
from polytoken.kernels import bucket
from polytoken.layers.config import PRESETS
from polytoken.models.planning import key_ranges, rope_positions
from polytoken.registry import Layout


@pytest.fixture(scope="module")
def sets(samples):
    return [pt.tokenize(domain, x) for domain, inputs in samples.items() for x in inputs]


def ids(domain, count):
    return pt.TokenSet(domain=domain, ids=torch.arange(count), positions=torch.arange(count))


def test_one_batch_and_one_sample_may_mix_domains(scrambled, sets):
    model = scrambled(outputs={"class": 3, "value": 1})
    out = model(pt.pack([*sets, sets]))
    assert out.tokens.shape == (2 * sum(map(len, sets)), 32)
    assert out.pooled.shape == (16, 32)
    assert {name: answer.shape for name, answer in out.answers.items()} == {"class": (16, 3), "value": (16, 1)}
    assert out.source.tolist() == list(range(len(out.tokens)))
    assert out.tokens.isfinite().all()


def test_linear_layers_see_no_padding_on_a_cpu(scrambled, sets):
    model, rows = scrambled(), set()
    for module in model.backbone.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda module, inputs: rows.add(inputs[0].shape[:-1]))
    model(pt.pack(sets))
    assert rows == {(sum(map(len, sets)),)}


def test_eval_equals_train_without_dropout(scrambled, sets):
    model, batch = scrambled(), pt.pack(sets)
    with torch.no_grad():
        evaluated = model(batch).tokens
    torch.testing.assert_close(model.train()(batch).tokens, evaluated)


@pytest.mark.parametrize("change", ["checkpointing", "bucketed"])
def test_checkpointing_and_bucket_padding_change_no_gradient(scrambled, sets, change):
    def gradients(on):
        model = scrambled(checkpointing=on and change == "checkpointing", qk_norm=True, kv_heads=1).train()
        model.padded_size = bucket if on and change == "bucketed" else None
        model(pt.pack(sets)).pooled.square().sum().backward()
        return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}

    torch.testing.assert_close(gradients(True), gradients(False), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("field", ["coords", "edges"])
def test_each_bias_reaches_the_output_and_learns(scrambled, field):
    model, tokens = scrambled("molecule"), pt.tokenize("molecule", "CCCO", conformer=True)
    without = tokens.replace(**{field: None} | ({"relations": None} if field == "edges" else {}))
    out = model(pt.pack([tokens, without]))
    assert not torch.allclose(*out.pooled, atol=1e-3)
    out.pooled[0, 0].backward()
    assert (model.backbone.distance_bias if field == "coords" else model.relation_bias[0]).grad.any()


def test_a_grid_of_2_by_8_is_not_one_of_4_by_4(scrambled):
    wide = pt.tokenize("image", np.random.default_rng(0).integers(256, size=(32, 128, 3), dtype=np.uint8))
    square = wide.replace(positions=torch.cartesian_prod(torch.arange(4), torch.arange(4)))
    assert not torch.allclose(*scrambled("image")(pt.pack([wide, square])).pooled, atol=1e-3)


def test_attention_tells_above_from_below(scrambled):
    tokens = pt.tokenize("points", np.random.default_rng(0).normal(size=(200, 3)))
    flip = torch.tensor([1, 1, -1])
    mirrored = tokens.replace(positions=tokens.positions * flip, coords=tokens.coords * flip)  # the same features
    assert not torch.allclose(*scrambled("points")(pt.pack([tokens, mirrored])).pooled, atol=1e-3)


def test_causal_text_sees_no_later_token_and_a_picture_in_it_whole(scrambled, samples):
    model, picture = scrambled("text", "image", causal=True), pt.tokenize("image", samples["image"][1])
    text = ids("text", 4)
    first = model(pt.pack([[text, picture, text]])).tokens
    later_text = model(pt.pack([[text, picture, text.replace(ids=[0, 1, 2, 9])]])).tokens
    torch.testing.assert_close(later_text[:-1], first[:-1])
    last_patch = picture.replace(features=torch.cat([picture.features[:-1], picture.features[:1]]))
    changed = (model(pt.pack([[text, last_patch, text]])).tokens - first).abs().amax(1) > 1e-5
    assert changed.tolist() == [False] * 4 + [True] * 20


def test_each_set_starts_after_the_last_ones_maximum():
    grid = pt.TokenSet(domain="b", ids=[0, 0], positions=[[0, 0], [1, 2]])
    batch = pt.pack([[ids("a", 2), grid, pt.TokenSet(domain="c", ids=[0, 0]), ids("a", 1)], ids("a", 1)])
    want = [[0, 0, 0], [1, 1, 1], [2, 2, 2], [2, 3, 4], [5, 5, 5], [5, 5, 5], [6, 6, 6], [0, 0, 0]]
    assert rope_positions(batch.structure).tolist() == want


@pytest.mark.parametrize("seed", range(20))
def test_key_ranges_never_decrease_or_leave_the_sample(seed):
    rng = np.random.default_rng(seed)
    layouts = {"a": Layout(id_sizes=(99,), axes=1, window=3), "b": Layout(id_sizes=(99,)), "c": Layout(window=5)}
    batch = pt.pack(
        [[ids(rng.choice(list(layouts)), rng.integers(1, 15)) for _ in range(rng.integers(1, 4))] for _ in range(4)]
    )
    lo, hi = key_ranges(batch.structure, layouts, causal=bool(seed % 2))
    sample, row = batch.structure.per_token(batch.structure.samples), np.arange(len(lo))
    assert (np.diff(lo) >= 0).all() and (np.diff(hi) >= 0).all()
    assert ((lo <= row) & (row < hi) & (sample[lo] == sample) & (sample[hi - 1] == sample)).all()


def test_the_resampler_gives_a_fixed_count_and_keeps_the_rest_in_place(scrambled, samples):
    model = scrambled("image", "molecule", latents={"image": 3})
    pictures, ethanol = pt.tokenize_many("image", samples["image"]), pt.tokenize("molecule", "CCO")
    out = model(pt.pack([[pictures[0], ethanol], pictures[2], ethanol]))
    assert out.source.tolist() == [-1] * 3 + [16, 17, 18] + [-1] * 3 + [20, 21, 22]
    torch.testing.assert_close(out.pooled[1:], torch.cat([model(pt.pack([t])).pooled for t in (pictures[2], ethanol)]))
    out.pooled[0, 0].backward()
    assert model.resamplers[0].queries.grad.any() and model.encoders[0].first.weight.grad.any()


def test_a_large_scene_is_seen_whole_through_coarser_levels(scrambled):
    rng = np.random.default_rng(0)
    options = {"neighbours": 4}
    scene = pt.tokenize("points", rng.uniform(size=(4000, 3)) * [50, 50, 1], **options)
    model = scrambled({"points": options}, depth=1)
    edited = scene.replace(features=torch.cat([scene.features[:-16], 5 + scene.features[-16:]]))
    small = pt.tokenize("points", rng.normal(size=(50, 3)), **options)
    out = model(pt.pack([small, scene, edited]))
    assert len(scene) > 2 * model.config.layouts["points"].window + 16
    assert not torch.allclose(out.select(1, 2).tokens[0], out.select(2, 3).tokens[0], atol=1e-5)
    torch.testing.assert_close(out.select(1, 2).tokens, model(pt.pack([scene])).tokens, atol=1e-4, rtol=1e-4)


def test_tokens_that_a_model_cannot_read_are_refused(scrambled, samples):
    model = scrambled("text", "image")
    with pytest.raises(ValueError, match="no encoder for 'molecule'"):
        model(pt.pack([pt.tokenize("molecule", "C")]))
    with pytest.raises(ValueError, match="options that the model was made for"):
        model(pt.pack([pt.tokenize("image", samples["image"][0], patch=8)]))
    with pytest.raises(ValueError, match="ids run from"):
        model(pt.pack([pt.TokenSet(domain="text", ids=[10**6])]))


def test_presets_have_no_linear_bias_and_copy_like_any_module():
    for preset in sorted(PRESETS.keys() - {"classic"}):
        with torch.device("meta"):
            backbone = copy.deepcopy(pt.create_model(preset, ["molecule"])).backbone
        assert len(backbone.blocks) == PRESETS[preset].depth
        assert all(module.bias is None for module in backbone.modules() if isinstance(module, torch.nn.Linear))
    with pytest.raises(ValueError, match="tiny, small, base"):
        pt.create_model("tin")


@pytest.mark.gpu
def test_a_mixed_batch_in_bf16_on_a_gpu_matches_the_cpu(scrambled, sets):
    model, batch = scrambled(), pt.pack([*sets, sets])
    want = model(batch).pooled
    with torch.autocast("cuda", torch.bfloat16):
        got = model.cuda()(batch).pooled
    assert (got.cpu() - want).norm() < 0.05 * want.norm()
    got.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.backbone.parameters())


@pytest.mark.parametrize("patch", [3, 8, 16])
def test_a_picture_is_read_across_its_patches_and_apart_from_other_pictures(patch, scrambled):
    rng, encoder = np.random.default_rng(0), scrambled({"image": {"patch": patch}}).encoders[0]
    shapes = [(3, 4), (1, 9), (2, 3), (7, 1), (3, 4)]
    sets = [
        pt.tokenize("image", rng.integers(256, size=(h * patch, w * patch, 3), dtype=np.uint8), patch=patch)
        for h, w in shapes
    ]
    together = encoder(pt.pack(sets).contents["image"])
    torch.testing.assert_close(
        together, torch.cat([encoder(pt.pack([t]).contents["image"]) for t in sets]), atol=1e-3, rtol=1e-4
    )
    assert not torch.allclose(encoder(pt.pack([sets[0].take(slice(0, 11))]).contents["image"])[10], together[10])
