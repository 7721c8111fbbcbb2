"""Properties of proteins and peptides."""

from typing import Any

from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options
from polytoken.tokenizers.protein import protein
from polytoken.training.schedule import Schedule


def _same_protein(x: Any, options: Options) -> tuple[tuple[str, ...], float | None]:
    """Return the sequences that are read and the structure's size, which its format and place do not change."""
    tokens = protein(x, **options)
    size = None if tokens.coords is None else round(float(tokens.coords.var(0, correction=0).sum()), 1)
    return tuple(sorted(set(tokens.info["chains"].values()))), size


def _sequences(x: Any, options: Options) -> tuple[str, ...]:
    """A protein's structures, however many, must not lie on both sides of a split."""
    return _same_protein(x, {**options, "coords": False})[0]


RECIPE = Recipe(
    identity=_same_protein,
    group=_sequences,
    size={"depth": 2, "hidden": 256},
    backbone={"dropout": 0.1},
    masked_weight=0.3,
    schedule=Schedule(token_budget=2_400_000, most_epochs=40, learning_rate=3e-3, averaging=0.1),
)
