"""Properties of proteins and peptides."""

from typing import Any

from polytoken.recipes.recipe import Recipe
from polytoken.tokenizers.protein.reading import read
from polytoken.training.schedule import Schedule


def _sequences(x: Any) -> tuple[str, ...]:
    """A protein's structures, however many and in whatever format, must not lie on both sides of a split."""
    return tuple(sorted(set(read(x)[0].sequences().values())))


RECIPE = Recipe(
    group=_sequences,
    size={"depth": 2, "hidden": 256},
    backbone={"dropout": 0.1},
    masked_weight=0.3,
    schedule=Schedule(token_budget=2_400_000, most_epochs=40, learning_rate=3e-3, averaging=0.1),
)
