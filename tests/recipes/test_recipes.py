import numpy as np
import pytest
import torch

import polytoken as pt
from polytoken.recipes import get_recipe
from polytoken.registry import get_domain
from polytoken.tokenizers.image import unpatchify
from polytoken.tokenizers.text import load_vocabulary


def augmented(tokens, seed):
    return get_recipe(tokens.domain).augment(tokens, np.random.default_rng(seed), get_domain(tokens.domain).defaults)


@pytest.mark.parametrize("domain", ["text", "code", "image", "points", "molecule"])
def test_augmentation_is_seeded_and_leaves_its_input_alone(domain, samples, scrambled):
    for x in samples[domain]:
        tokens = pt.tokenize(domain, x)
        copies = [augmented(tokens, seed) for seed in range(10)]
        assert copies[3] == augmented(tokens, 3)
        assert tokens == pt.tokenize(domain, x)
        assert scrambled(domain)(pt.pack(copies)).pooled.isfinite().all()


def test_a_reframed_picture_is_the_same_picture_a_little_moved(monkeypatch):
    for name in ("_ALTERED_SHARE", "_MOST_GREYED"):
        monkeypatch.setattr(f"polytoken.recipes.image.{name}", 0)
    down, across = np.mgrid[:48, :80]
    tokens = pt.tokenize("image", np.stack([down, across, down], -1).astype(np.uint8), patch=8)
    for seed in range(10):
        pixels = unpatchify(augmented(tokens, seed)).int()
        rows, columns = pixels[:, :1, 0], pixels[:1, :, 1]
        assert torch.equal(pixels[..., 0], rows.expand(48, 80)) and torch.equal(pixels[..., 1], columns.expand(48, 80))
        for places in (rows.flatten(), columns.flatten()):
            assert (places.diff() >= 0).all()
            assert 0 < (places - torch.arange(len(places))).abs().max() < 0.2 * len(places)


def test_rigid_features_are_never_stretched(samples):
    tokens = pt.tokenize("points", samples["points"][0], symmetry="rigid")
    assert all(any(torch.equal(group, own) for own in tokens.features) for group in augmented(tokens, 0).features)


def test_a_long_file_is_cropped_with_its_edges():
    cropped = augmented(pt.tokenize("code", "x = x + 1\n" * 500), 0)
    assert len(cropped) == 512 and cropped.edges.max() == 511


@pytest.mark.parametrize("make", [str, np.array, list, torch.tensor])
def test_copies_of_an_input_share_a_group(make):
    first, copy, other = (get_recipe("graph").identity(make(values), {}) for values in ([1, 2], [1, 2], [2, 1]))
    assert first == copy != other


def test_split_tokens_spell_the_same_text():
    text = "Internationalisation of 你好世界 tokenizers " * 5
    tokens = pt.tokenize("text", text)
    for seed in range(5):
        pieces = augmented(tokens, seed)
        assert len(pieces) > len(tokens) and load_vocabulary().decode(pieces.ids) == text


def test_shapes_that_differ_only_in_direction_are_still_told_apart():
    rng = np.random.default_rng(0)
    cones = [np.c_[rng.normal(size=(96, 2)) * (h := rng.random((96, 1))), 4 * h] * [1, 1, up] for up in (1, -1) * 16]
    small = {"depth": 1, "width": 32, "heads": 2, "groups": 12, "steps": 100, "learning_rate": 0.01, "quiet": True}
    run = pt.fit({"x": cones[:24], "y": ["up", "down"] * 12}, inputs={"x": "points"}, target="y", **small)
    assert run.predict(cones[24:])["y_pred"].tolist() == ["up", "down"] * 4


def test_mirror_images_are_still_told_apart():
    rng, slope = np.random.default_rng(0), np.arange(16) * 12
    pictures = [(slope[::way] + rng.integers(40, size=(16, 16))).astype(np.uint8) for way in (1, -1) * 16]
    small = {"depth": 1, "width": 32, "heads": 2, "steps": 120, "quiet": True}
    run = pt.fit({"x": pictures[:24], "y": ["right", "left"] * 12}, inputs={"x": "image"}, target="y", **small)
    assert run.predict(pictures[24:])["y_pred"].tolist() == ["right", "left"] * 4
