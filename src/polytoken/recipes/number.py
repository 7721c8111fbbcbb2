"""Columns of plain numbers, alone or beside other inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options
from polytoken.training.schedule import Schedule


def _scales(rows: Sequence[Any], options: Options) -> Options:
    scales = [_scale(column) for column in zip(*(row.values() for row in rows), strict=True)]
    learnt = dict(zip(("centres", "spreads"), map(list, zip(*scales, strict=True)), strict=False))
    return {name: values for name, values in learnt.items() if options[name] is None}


def _scale(cells: Sequence[Any]) -> tuple[float, float]:
    values = np.array([cell for cell in cells if isinstance(cell, float)] or [0.0]).clip(-1e150, 1e150)
    # Untrimmed, one typing error would flatten a whole column.
    trimmed = values.clip(*np.quantile(values, [0.02, 0.98], method="nearest"))
    return float(trimmed.mean()), float(trimmed.std() if np.ptp(trimmed) else np.ptp(values)) or 1.0


RECIPE = Recipe(
    learn_options=_scales,
    relearnt=("centres", "spreads"),
    size={"depth": 2},
    backbone={"dropout": 0.1},
    schedule=Schedule(token_budget=200_000, most_epochs=40, batch_size=64),
)
