"""Properties of molecules."""

import warnings
from collections.abc import Sequence
from typing import Any

from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options, try_tokenize
from polytoken.tokenizers.molecule import identity, scaffold
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule


def _series(x: Any) -> str:
    """Held-out scaffolds measure what chemists need: a prediction for a new series."""
    return scaffold(x) or identity(x)


def _coords_if_trained(inputs: Sequence[Any], options: Options) -> Options:
    """With no 3D structure to learn from, ignore them later too: a 3D file then gets its SMILES' answer."""
    # A SMILES has coordinates only in an extension between bars.
    candidates = (x for x in inputs if not isinstance(x, str) or "\n" in x.strip() or "|" in x)
    with warnings.catch_warnings(action="ignore"):  # each row is reported when it is tokenized for training
        placed = (isinstance(t, TokenSet) and t.coords is not None for t in try_tokenize("molecule", candidates, {}))
        return {} if options["conformer"] or any(placed) else {"coords": False}


RECIPE = Recipe(
    options={"descriptors": True},
    learn_options=_coords_if_trained,
    relearnt=("coords",),
    group=_series,
    pooling="sum",
    backbone={"dropout": 0.1},
    schedule=Schedule(token_budget=2_500_000, most_epochs=60, learning_rate=3e-3),
)
