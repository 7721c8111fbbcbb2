"""Classes and values of texts, and language modelling."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from polytoken.recipes.recipe import Recipe, crop
from polytoken.registry import Options
from polytoken.tokenizers.text import load_vocabulary, train_vocabulary
from polytoken.tokenizers.text.tokenizer import read_text_file
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

CONTEXT = 256  # the tokens that a language model reads at once
HIDDEN_SHARE = 0.1  # of them, in training from nothing
_LONGEST = 512
_FEWEST_PIECES, _MOST_PIECES = 512, 16_384
_SPLIT_SHARE = 0.1


def vocabulary_option(options: Options, read: Callable[[Any], list[str]], inputs: Sequence[Any]) -> Options:
    """Return the vocabulary that `options` names, or else one learnt from the texts that `read` finds in `inputs`."""
    if options["vocab"] is not None:
        return {"vocab": load_vocabulary(options["vocab"])}
    texts, characters = [], 0
    for index in np.random.default_rng(0).permutation(len(inputs)).tolist():
        with suppress(ValueError, OSError):  # reported with its row when it is tokenized
            found = read(inputs[index])
            texts += found
            characters += sum(map(len, found))
        if characters > (_MOST_PIECES / 2) ** 2:  # enough for the largest vocabulary
            break
    # Few enough pieces that each is seen often: their count grows with the root of the corpus.
    size = int(np.clip(2 * characters**0.5, _FEWEST_PIECES, _MOST_PIECES))
    return {"vocab": train_vocabulary([*texts, " "], size)}


def _vocabulary(inputs: Sequence[Any], options: Options) -> Options:
    def read(x: Any) -> list[str]:
        return [read_text_file(x)] if isinstance(x, Path) else [x] if isinstance(x, str) else []

    return vocabulary_option(options, read, inputs)


def _crop_and_split(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    return _split_tokens(crop(tokens, _LONGEST, rng), rng, options)


def _split_tokens(tokens: TokenSet, rng: np.random.Generator, options: Options) -> TokenSet:
    """Undo some merges, so that the model can also read a word in the pieces of a typing error or a rare form."""
    halves = load_vocabulary(options["vocab"]).halves
    ids, origins = [], []
    for origin, id in enumerate(np.asarray(tokens.ids)[:, 0].tolist()):
        waiting = [id]
        while waiting:
            if rng.random() < _SPLIT_SHARE and halves[waiting[-1], 0] >= 0:
                waiting += halves[waiting.pop(), ::-1].tolist()
            else:
                ids.append(waiting.pop())
                origins.append(origin)
    if len(ids) == len(tokens):
        return tokens
    return tokens.replace(
        ids=np.array(ids),
        positions=np.arange(len(ids)),
        source=lambda: None if tokens.source is None else tokens.source[origins],
        labels=None,
    )


RECIPE = Recipe(
    learn_options=_vocabulary,
    augment=_crop_and_split,
    window=_LONGEST // 2,
    size={"depth": 2, "hidden": 256},
    backbone={"dropout": 0.1},
    label_smoothing=0.1,
    masked_weight=0.3,
    schedule=Schedule(token_budget=4_500_000, most_epochs=40, batch_size=64, learning_rate=6e-3),
)

NEXT_TOKEN_RECIPE = Recipe(
    learn_options=_vocabulary,
    size={"depth": 3, "hidden": 256},
    backbone={"dropout": 0.1},
    schedule=Schedule(
        token_budget=2_500_000, most_epochs=30, batch_size=256, batch_tokens=2048, learning_rate=8e-3, weight_decay=0.3
    ),
)

SEQ2SEQ_RECIPE = Recipe(
    learn_options=_vocabulary,
    augment=_split_tokens,
    size={"depth": 2, "hidden": 256},
    backbone={"dropout": 0.1},
    schedule=Schedule(token_budget=3_500_000, most_epochs=40, batch_size=128, batch_tokens=4096, learning_rate=6e-3),
)
