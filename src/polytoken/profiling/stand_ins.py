"""Random token sets that cost a model what real ones do. They need no tokenizer and no data."""

import math

import numpy as np

from polytoken.registry import Layout
from polytoken.tokens import TokenSet

_UNDECLARED_FEATURES = 16


def stand_in(
    domain: str, layout: Layout, length: int, rng: np.random.Generator, *, degree: int = 0, coords: bool = False
) -> TokenSet:
    """Return `length` tokens that fit `layout`, each with up to `degree` edges, and with places if `coords`."""
    fields: dict[str, np.ndarray] = {}
    if layout.id_sizes:
        fields["ids"] = rng.integers(layout.id_sizes, size=(length, len(layout.id_sizes)))
    if layout.feature_shape is not None and (coords or domain != "molecule"):  # its features come from places
        shape = (length, *(_UNDECLARED_FEATURES if size < 0 else size for size in layout.feature_shape))
        features = rng.random(shape, np.float32)
        fields["features"] = (256 * features).astype(np.uint8) if layout.encoder == "patches" else features
    if layout.axes == 2:
        fields["positions"] = np.stack(np.divmod(np.arange(length), math.isqrt(length)), 1)
    elif layout.axes:
        fields["positions"] = np.arange(length)[:, None].repeat(layout.axes, 1)
    if coords:
        fields["coords"] = 3 * layout.unit * rng.standard_normal((length, 3), np.float32)
    if degree and layout.relations:
        fields["edges"] = _edges(length, degree, rng)
        fields["relations"] = rng.integers(len(layout.relations), size=fields["edges"].shape[1:]).astype(np.uint8)
    return TokenSet(domain=domain, **fields)  # type: ignore[arg-type]


def _edges(length: int, degree: int, rng: np.random.Generator) -> np.ndarray:
    """Return distinct pairs [2, E]: all of them, as hop counts give, or mostly near ones, as a syntax tree does."""
    if degree >= length:
        return np.indices((length, length), np.int32).reshape(2, -1)
    queries = np.arange(length).repeat(degree)
    keys = (queries + 4 * rng.standard_cauchy(len(queries))).clip(0, length - 1).astype(np.int64)
    return np.stack(np.divmod(np.unique(queries * length + keys), length)).astype(np.int32)
