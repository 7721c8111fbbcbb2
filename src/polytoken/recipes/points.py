"""Classes and values of shapes."""

import numpy as np
import torch

from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

_STRETCH = 0.2
_FEWEST_KEPT = 0.6


def _distort(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    """Drop some groups and stretch each axis. No turning: which axis is up, and whether it matters, is unknown."""
    kept = np.flatnonzero(rng.random(len(tokens)) < rng.uniform(_FEWEST_KEPT, 1))
    tokens = tokens.take(torch.from_numpy(kept)) if len(kept) else tokens
    if tokens.positions is None:  # under rigid symmetry the features are lengths, with no axes to stretch
        return tokens
    assert tokens.features is not None and tokens.coords is not None
    stretch = torch.from_numpy(np.exp(rng.uniform(-_STRETCH, _STRETCH, 3)).astype(np.float32))
    by_channel = torch.cat([stretch, stretch, torch.ones(tokens.features.shape[-1] - 6)])  # offset, place, the rest
    return tokens.replace(
        features=tokens.features * by_channel, positions=tokens.positions * stretch, coords=tokens.coords * stretch
    )


RECIPE = Recipe(
    augment=_distort,
    backbone={"rope_base": 100.0},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=2_000_000, most_epochs=100, batch_size=16, learning_rate=1e-3),
)
