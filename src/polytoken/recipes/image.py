"""Classes and values of pictures."""

import numpy as np
import torch

from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

_SHIFT, _ZOOM = 0.1, 0.15


def _reframe(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    """Shift and stretch a little. No mirroring: left and right may be the very classes."""
    assert tokens.features is not None
    if "tiles" in tokens.info:  # tiles and their thumbnail would have to move as one
        return tokens
    (rows, columns), patch = tokens.info["grid"], tokens.features.shape[1]
    (row, y), (column, x) = (
        np.divmod(_resampled(count * patch, rng).reshape(-1, patch), patch) for count in (rows, columns)
    )
    # One gather from patches to patches: a pixel's flat index is the sum of a vertical and a horizontal part.
    down, across = (row * columns * patch + y) * patch, column * patch**2 + x
    pixels = tokens.features.numpy().reshape(-1, 3).take(down[:, None, :, None] + across[None, :, None, :], axis=0)
    return tokens.replace(features=torch.from_numpy(pixels).flatten(0, 1))


def _resampled(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the pixel that each of `size` pixels along one axis is taken from."""
    centre = size * (0.5 + rng.uniform(-_SHIFT, _SHIFT))
    places = centre + (np.arange(size) - size / 2) * np.exp(rng.uniform(-_ZOOM, _ZOOM))
    return places.round().astype(int).clip(0, size - 1)


RECIPE = Recipe(
    options={"patch": 8, "max_patches": 64},
    augment=_reframe,
    augment_moves_content=True,
    size={"depth": 2, "hidden": 256},
    backbone={"rope_base": 100.0},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=4_000_000, learning_rate=3e-3),
)
