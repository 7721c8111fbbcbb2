"""Classes and values of voxel grids, and of their cells."""

from functools import partial

import numpy as np
import torch

from polytoken.recipes import spatial
from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options
from polytoken.tokenizers.voxels import turned
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

_CELLS_KEPT = 0.6


def _distort(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    """Drop some blocks and some cells, and sometimes swap and mirror the axes."""
    tokens, cells = spatial.thinned(tokens, rng), options["block"] ** 3
    assert tokens.features is not None
    weights = np.ones(tokens.features.shape, np.float32)
    # The cells that stay grow, so that a block's expected sum, and with it a volume's density, is kept.
    weights[:, :cells] = (rng.random((len(tokens), cells), np.float32) < _CELLS_KEPT) / _CELLS_KEPT
    tokens = tokens.replace(features=tokens.features * torch.from_numpy(weights))
    return spatial.turned(tokens, spatial.random_turn(rng), partial(turned, block=options["block"]))


RECIPE = Recipe(
    options={"resolution": 16},
    identity=spatial.same_shape,
    augment=_distort,
    size={"depth": 2, "width": 64, "hidden": 128},
    backbone={"rope_base": 100.0},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=3_200_000, most_epochs=90, batch_size=32, learning_rate=3e-3, averaging=0.05),
)
