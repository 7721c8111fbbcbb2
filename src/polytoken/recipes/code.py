"""Classes and values of source files or functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polytoken.recipes.recipe import Recipe, crop
from polytoken.recipes.text import vocabulary_option
from polytoken.registry import Options
from polytoken.tokenizers.code import words
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

_LONGEST = 512
_INPUTS_FOR_VOCABULARY = 5000


def _vocabulary(inputs: Sequence[Any], options: Options) -> Options:
    some = inputs[:: max(1, len(inputs) // _INPUTS_FOR_VOCABULARY)]
    return vocabulary_option(options, lambda x: words(x, options["language"]), some)


def _crop(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    return crop(tokens, _LONGEST, rng)


RECIPE = Recipe(
    learn_options=_vocabulary,
    augment=_crop,
    window=_LONGEST // 2,
    size={"depth": 2, "hidden": 256},
    label_smoothing=0.1,
    schedule=Schedule(token_budget=2_000_000, most_epochs=50, batch_tokens=4096),
)
