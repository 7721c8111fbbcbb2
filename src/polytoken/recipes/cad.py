"""Classes and values of CAD parts."""

from typing import Any

from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options
from polytoken.tokenizers.cad import cad, to_text
from polytoken.training.schedule import Schedule


def _same_part(x: Any, options: Options) -> str:
    """Copies of a part differ in their entities' names, and often in their place."""
    return to_text(cad(x, **options))


RECIPE = Recipe(
    identity=_same_part,
    size={"depth": 3, "width": 64, "hidden": 128},
    pooling="sum",
    schedule=Schedule(token_budget=1_000_000, most_epochs=100, learning_rate=3e-3, averaging=0.1),
)
