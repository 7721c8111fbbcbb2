"""What the recipes for shapes share: random changes, and telling copies."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytoken.recipes.recipe import same_content
from polytoken.registry import Options
from polytoken.tokens import TokenSet

_STRETCH = 0.1
_FEWEST_KEPT = 0.3
_TURNED_SHARE = 0.4  # under half, so that a class that depends on direction is still the likeliest


def same_shape(x: Any, options: Options) -> Hashable:
    """Return a key that a shape keeps when it is moved or saved in another format."""
    from polytoken.tokenizers.voxels.reading import Volume, read

    shape = read(x, options.get("threshold"))
    if isinstance(shape, Volume) or options.get("colours") or options.get("materials"):
        return same_content(x)
    points = shape.finite()[0].distinct()[0].points
    centred = points - points.mean(0)
    size = float(centred.std()) or 1.0
    # The third moments tell mirror images apart.
    moments = np.stack([(centred / size).T @ (centred / size) ** power for power in (1, 2)]) / len(points)
    return len(points), f"{size:.3g}", *(moments.round(2) + 0.0).ravel().tolist()


def thinned(tokens: TokenSet, rng: np.random.Generator) -> TokenSet:
    kept = np.flatnonzero(rng.random(len(tokens)) < rng.uniform(_FEWEST_KEPT, 1))
    return tokens.take(torch.from_numpy(kept)) if len(kept) else tokens


def random_turn(rng: np.random.Generator) -> Tensor:
    """Return [3, 3]: usually the identity, and sometimes a matrix that swaps and mirrors the axes."""
    if rng.random() >= _TURNED_SHARE:
        return torch.eye(3)
    return torch.eye(3)[rng.permutation(3)] * torch.from_numpy(rng.choice(np.array([-1, 1], np.float32), 3))


def random_stretch(rng: np.random.Generator) -> Tensor:
    """Return [3] factors near 1."""
    return torch.from_numpy(np.exp(rng.uniform(-_STRETCH, _STRETCH, 3)).astype(np.float32))


def turned(tokens: TokenSet, turn: Tensor, turn_features: Callable[[Tensor, Tensor], Tensor]) -> TokenSet:
    if turn.trace() == 3:
        return tokens
    assert tokens.features is not None and tokens.positions is not None and tokens.coords is not None
    return tokens.replace(
        features=turn_features(tokens.features, turn), positions=tokens.positions @ turn, coords=tokens.coords @ turn
    )
