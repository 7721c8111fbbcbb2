"""Classes and values of source files or functions."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from polytoken.recipes.recipe import Recipe, crop
from polytoken.recipes.text import small_vocabulary
from polytoken.registry import Options
from polytoken.tokenizers.code import words
from polytoken.tokenizers.text import Vocabulary
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

_LONGEST = 512
_INPUTS_FOR_VOCABULARY = 5000


def _vocabulary(inputs: Sequence[Any], options: Options) -> Vocabulary:
    found: list[str] = []
    for x in inputs[:: max(1, len(inputs) // _INPUTS_FOR_VOCABULARY)]:
        with suppress(ValueError, OSError):  # reported with its row when it is tokenized
            found += words(x, options["language"])
    return small_vocabulary(found)


def _crop(tokens: TokenSet, rng: np.random.Generator) -> TokenSet:
    return crop(tokens, _LONGEST, rng)


RECIPE = Recipe(
    vocabulary=_vocabulary,
    augment=_crop,
    window=_LONGEST // 2,
    size={"depth": 2},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=2_000_000, most_epochs=50, batch_tokens=4096),
)
