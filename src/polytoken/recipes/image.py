"""Classes and values of pictures."""

import numpy as np
import torch

from polytoken.recipes.recipe import Recipe
from polytoken.tokenizers.image import patchify, unpatchify
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

_SHIFT, _ZOOM = 0.1, 0.15


def _reframe(tokens: TokenSet, rng: np.random.Generator) -> TokenSet:
    """Shift and stretch a little. No mirroring: left and right may be the very classes."""
    assert tokens.features is not None
    if len(tokens) != np.prod(tokens.info["grid"]):  # tiles and their thumbnail would have to move as one
        return tokens
    pixels = unpatchify(tokens).numpy()
    for axis, size in enumerate(pixels.shape[:2]):
        places = (np.arange(size) - size / 2) * np.exp(rng.uniform(-_ZOOM, _ZOOM)) + size * (
            0.5 + rng.uniform(-_SHIFT, _SHIFT)
        )
        pixels = pixels.take(places.round().astype(int), axis, mode="clip")
    return patchify(torch.from_numpy(pixels), tokens.features.shape[1])


RECIPE = Recipe(
    options={"patch": 8, "max_patches": 64},
    augment=_reframe,
    backbone={"rope_base": 100.0},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=3_000_000, learning_rate=3e-3),
)
