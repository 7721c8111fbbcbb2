"""Classes and values of shapes."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from polytoken.files import suffix
from polytoken.recipes import spatial
from polytoken.recipes.recipe import Recipe, same_content
from polytoken.registry import Options
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule


def _distort(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    """Drop some groups, stretch each axis, and sometimes swap and mirror the axes."""
    tokens = spatial.thinned(tokens, rng)
    if tokens.positions is None:  # under rigid symmetry the features are lengths, with no axes to change
        return tokens
    assert tokens.features is not None and tokens.coords is not None
    turn = spatial.random_turn(rng)
    change = turn * spatial.random_stretch(rng)
    blocks = [change, change, *[turn] * options["normals"], *[torch.eye(3)] * options["colours"]]
    return tokens.replace(
        features=tokens.features @ torch.block_diag(*blocks),
        positions=tokens.positions @ change,
        coords=tokens.coords @ change,
    )


def _same_cloud(x: Any, options: Options) -> Hashable:
    """An array has one spelling, and a file has one for each format."""
    formatted = isinstance(x, Path) and suffix(x) != ".npy" and not options["normals"]
    return spatial.same_shape(x, options) if formatted else same_content(x)


RECIPE = Recipe(
    options={"neighbours": 16},
    identity=_same_cloud,
    augment=_distort,
    size={"depth": 2, "hidden": 256},
    backbone={"rope_base": 100.0},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=3_200_000, most_epochs=150, batch_size=16, learning_rate=1e-3, averaging=0.05),
)
