"""Classes and values of shapes."""

import numpy as np
import torch

from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

_STRETCH = 0.1
_FEWEST_KEPT = 0.3
_TURNED_SHARE = 0.4  # under half, so that a class that depends on direction is still the likeliest


def _distort(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    """Drop some groups, stretch each axis, and sometimes swap and mirror the axes."""
    kept = np.flatnonzero(rng.random(len(tokens)) < rng.uniform(_FEWEST_KEPT, 1))
    tokens = tokens.take(torch.from_numpy(kept)) if len(kept) else tokens
    if tokens.positions is None:  # under rigid symmetry the features are lengths, with no axes to change
        return tokens
    assert tokens.features is not None and tokens.coords is not None
    turn = torch.eye(3)
    if rng.random() < _TURNED_SHARE:
        turn = turn[rng.permutation(3)] * torch.from_numpy(rng.choice(np.array([-1, 1], np.float32), 3))
    change = turn * torch.from_numpy(np.exp(rng.uniform(-_STRETCH, _STRETCH, 3)).astype(np.float32))
    blocks = [change, change, *[turn] * options["normals"], *[torch.eye(3)] * options["colours"]]
    return tokens.replace(
        features=tokens.features @ torch.block_diag(*blocks),
        positions=tokens.positions @ change,
        coords=tokens.coords @ change,
    )


RECIPE = Recipe(
    options={"neighbours": 16},
    augment=_distort,
    size={"depth": 2, "hidden": 256},
    backbone={"rope_base": 100.0},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=3_200_000, most_epochs=150, batch_size=16, learning_rate=1e-3, averaging=0.05),
)
