"""What a recipe may choose."""

import hashlib
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from polytoken.files import read_bytes
from polytoken.registry import Options
from polytoken.tokens import TokenSet
from polytoken.training.schedule import Schedule

Key = Callable[[Any, Options], Hashable]  # of an input, under the tokenizer's options


def same_content(x: Any, options: Options | None = None) -> Hashable:
    """Return a key that copies of one input share."""
    if isinstance(x, str):
        return " ".join(x.casefold().split())
    if isinstance(x, Path):
        return hashlib.sha256(read_bytes(x)).digest()
    return hashlib.sha256(_content(x)).digest()


def _content(x: Any) -> bytes:
    if hasattr(x, "edge_index"):  # a graph
        return b"".join(_content(part) for part in (x.x, x.edge_index, getattr(x, "pos", None)))
    if isinstance(x, Tensor):  # its pickle holds its address
        x = x.detach().cpu().double().numpy()
    try:
        return x.tobytes() if hasattr(x, "tobytes") else pickle.dumps(x)
    except (pickle.PicklingError, TypeError, AttributeError):
        return str(id(x)).encode()


def crop(tokens: TokenSet, length: int, rng: np.random.Generator) -> TokenSet:
    """Return a random run of `length` tokens, so that a long input costs a step no more than a short one."""
    if len(tokens) <= length:
        return tokens
    start = int(rng.integers(len(tokens) - length + 1))
    return tokens.take(slice(start, start + length))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    options: Options = field(default_factory=dict)  # for the tokenizer
    # Returns the options that it settles from the training inputs and the other options, such as a vocabulary.
    learn_options: Callable[[Sequence[Any], Options], Options] = lambda inputs, options: {}
    relearnt: tuple[str, ...] = ()  # options that belong to the data, so that `init` does not pass them on
    identity: Key = same_content  # inputs with one key are copies, which no drawn split parts
    group: Key | None = None  # a coarser key, for inputs that the default split keeps together
    augment: Callable[[TokenSet, np.random.Generator, Options], TokenSet] = lambda tokens, rng, options: tokens
    augment_moves_content: bool = False  # from token to token, so that tokens' own labels would no longer fit
    window: int | None = None  # in place of the domain's
    size: Mapping[str, Any] = field(default_factory=dict)  # changes to `tiny`, when no preset is named
    backbone: Mapping[str, Any] = field(default_factory=dict)  # changes to any preset
    pooling: str = "mean"
    bias: bool = True
    references: bool = False  # where a value is nearly a sum over the kinds of token, learn only the rest
    balance: bool = False
    label_smoothing: float = 0.0
    masked_weight: float = 0.0  # of a second loss beside the targets', for guessing hidden ids
    schedule: Schedule = field(default_factory=Schedule)
