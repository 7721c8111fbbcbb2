"""Classes and values of pictures."""

from collections.abc import Sequence

import numpy as np
import torch

from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

_SHIFT, _ZOOM, _LIGHT, _MOST_GREYED = 0.1, 0.15, 0.25, 0.2
_ALTERED_SHARE = 0.4  # under half, so that a class that depends on direction or brightness is still the likeliest


def _distort(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    """Reframe, grey out some patches, and sometimes mirror or change the light."""
    if "tiles" in tokens.info or options["class_token"]:  # their tokens are not one grid
        return tokens
    patches = _reframed(np.asarray(tokens.features), tokens.info["grid"], rng)
    if rng.random() < _ALTERED_SHARE:
        contrast, brightness = np.exp(rng.uniform(-_LIGHT, _LIGHT)), 100 * rng.uniform(-_LIGHT, _LIGHT)
        patches = ((np.arange(256) - 128) * contrast + 128 + brightness).clip(0, 255).astype(np.uint8).take(patches)
    patches[rng.random(len(patches)) < rng.uniform(0, _MOST_GREYED)] = 128
    return tokens.replace(features=torch.from_numpy(patches))


def _reframed(patches: np.ndarray, grid: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    (rows, columns), patch = grid, patches.shape[1]
    vertical, horizontal = (_resampled(count * patch, rng) for count in (rows, columns))
    horizontal = horizontal[::-1] if rng.random() < _ALTERED_SHARE else horizontal
    (row, y), (column, x) = (np.divmod(places.reshape(-1, patch), patch) for places in (vertical, horizontal))
    # One gather from patches to patches: a pixel's flat index is the sum of a vertical and a horizontal part.
    down, across = (row * columns * patch + y) * patch, column * patch**2 + x
    return patches.reshape(-1, 3).take(down[:, None, :, None] + across[None, :, None, :], axis=0).reshape(patches.shape)


def _resampled(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the pixel that each of `size` pixels along one axis is taken from."""
    centre = size * (0.5 + rng.uniform(-_SHIFT, _SHIFT))
    places = centre + (np.arange(size) - size / 2) * np.exp(rng.uniform(-_ZOOM, _ZOOM))
    return places.round().astype(int).clip(0, size - 1)


RECIPE = Recipe(
    options={"patch": 8, "max_patches": 64},
    augment=_distort,
    augment_moves_content=True,
    size={"depth": 2, "hidden": 256},
    backbone={"rope_base": 100.0},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=7_000_000, learning_rate=3e-3),
)
