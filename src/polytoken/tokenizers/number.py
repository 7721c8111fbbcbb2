"""Plain numbers, such as a temperature or a dose: one token for all of a sample's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from polytoken.registry import register
from polytoken.tokenizers.arrays import squashed
from polytoken.tokens import TokenSet


@register("number", feature_shape=lambda options: (2 * len(options["centres"]) if options["centres"] else -1,))
def number(x: Any, *, centres: Sequence[float] | None = None, spreads: Sequence[float] | None = None) -> TokenSet:
    """Tokenize a number, or a list or dict of them. None and NaN are unknown values, which a model is told of.

    Args:
        centres, spreads: Each number's typical value and its typical distance from that. By default 0 and 1.
    """
    x = x.tolist() if hasattr(x, "tolist") else x
    named = x if isinstance(x, Mapping) else dict(enumerate(x if isinstance(x, list | tuple) else [x]))
    for name, value in named.items():
        if not (value is None or (isinstance(value, int | float | np.number) and _is_moderate(value))):
            raise ValueError(f"{name + ': ' if isinstance(name, str) else ''}{value!r:.60} is not a finite number")
    values = np.array(list(named.values()), np.float64)
    if not len(values):
        raise ValueError("there are no numbers")
    for scale in (centres, spreads):
        if scale is not None and len(scale) != len(values):
            raise ValueError(f"expected {len(scale)} numbers, not {len(values)}")
    if spreads is not None and not min(spreads) > 0:
        raise ValueError("spreads must be positive")
    scaled = (values - (0 if centres is None else centres)) / (1 if spreads is None else spreads)
    unknown = np.isnan(scaled)
    features = np.concatenate([squashed(np.nan_to_num(scaled)), unknown], dtype=np.float32)
    return TokenSet(
        domain="number", features=torch.from_numpy(features[None]), labels=[", ".join(f"{v:g}" for v in values)]
    )


def _is_moderate(value: Any) -> bool:
    return not abs(value) > 1e300  # also true of NaN
