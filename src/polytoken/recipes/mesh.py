"""Classes and values of meshes, and of their elements."""

import numpy as np

from polytoken.recipes import spatial
from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options
from polytoken.tokenizers.mesh.channels import turned
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule


def _distort(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    """Drop some tokens, and sometimes swap and mirror the axes."""
    return spatial.turned(spatial.thinned(tokens, rng), spatial.random_turn(rng), turned)


RECIPE = Recipe(
    options={"max_tokens": 1024},
    identity=spatial.same_shape,
    augment=_distort,
    size={"depth": 2, "width": 64, "hidden": 128},
    backbone={"rope_base": 100.0},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=3_200_000, most_epochs=40, batch_size=8, learning_rate=2e-3, averaging=0.05),
)
