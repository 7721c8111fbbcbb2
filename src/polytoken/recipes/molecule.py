"""Properties of molecules."""

from typing import Any

from polytoken.recipes.recipe import Recipe
from polytoken.tokenizers.molecule import identity, scaffold
from polytoken.training.schedule import Schedule


def _series(x: Any) -> str:
    """Held-out scaffolds measure what chemists need: a prediction for a new series."""
    return scaffold(x) or identity(x)


RECIPE = Recipe(
    group=_series,
    pooling="sum",
    backbone={"dropout": 0.1},
    schedule=Schedule(token_budget=2_500_000, most_epochs=60, learning_rate=3e-3),
)
