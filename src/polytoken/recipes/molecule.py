"""Properties of molecules."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from polytoken.recipes.recipe import Recipe
from polytoken.registry import Options, try_tokenize
from polytoken.tokenizers.molecule import identity, scaffold
from polytoken.tokenizers.molecule.tables import ENVIRONMENT_RADII
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

_FORGOTTEN_SHARE = 0.3


def _series(x: Any, options: Options) -> str:
    """Held-out scaffolds measure what chemists need: a prediction for a new series."""
    return scaffold(x) or identity(x)


def _coords_if_trained(inputs: Sequence[Any], options: Options) -> Options:
    """With no 3D structure to learn from, ignore them later too: a 3D file then gets its SMILES' answer."""
    # A SMILES has coordinates only in an extension between bars.
    candidates = (x for x in inputs if not isinstance(x, str) or "\n" in x.strip() or "|" in x)
    with warnings.catch_warnings(action="ignore"):  # each row is reported when it is tokenized for training
        placed = (isinstance(t, TokenSet) and t.coords is not None for t in try_tokenize("molecule", candidates, {}))
        return {} if options["conformer"] or any(placed) else {"coords": False}


def _forget_environments(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    """A new series has substructures that never trained, so the model must manage without some."""
    if not options["environments"]:
        return tokens
    ids = np.asarray(tokens.ids).copy()
    ids[:, -ENVIRONMENT_RADII:] *= rng.random((len(ids), ENVIRONMENT_RADII)) >= _FORGOTTEN_SHARE
    return tokens.replace(ids=torch.from_numpy(ids))


RECIPE = Recipe(
    options={"descriptors": True, "environments": True},
    learn_options=_coords_if_trained,
    relearnt=("coords",),
    identity=lambda x, options: identity(x),
    group=_series,
    augment=_forget_environments,
    size={"depth": 2, "hidden": 256},
    pooling="sum",
    references=True,
    schedule=Schedule(token_budget=4_000_000, most_epochs=40, learning_rate=3e-3, averaging=0.1),
)
