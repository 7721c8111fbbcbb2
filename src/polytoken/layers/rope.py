"""Rotary position encoding over three axes."""

import torch
from torch import Tensor


def rotation(positions: Tensor, head_width: int, base: float) -> Tensor:
    """Return the cosine and sine of each token's angles: [T, 3] -> [T, 1, K / 2, 2].

    The axes take turns through the frequencies, so a token at (t, t, t) gets ordinary 1-D RoPE.
    """
    pairs = torch.arange(head_width // 2, device=positions.device)
    angles = positions[:, pairs % 3] * base ** (pairs * (-2 / head_width))
    return torch.stack([angles.cos(), angles.sin()], -1)[:, None]


def rotate(x: Tensor, turn: Tensor | None) -> Tensor:
    """Turn each pair of neighbouring channels of `x` [T, H, K] by its `rotation`."""
    if turn is None:
        return x
    pairs = x.unflatten(-1, (-1, 2)).to(torch.promote_types(x.dtype, torch.float32))
    if torch.compiler.is_compiling():  # Inductor fuses real arithmetic; eagerly, one complex product is faster
        (a, b), (cos, sin) = pairs.unbind(-1), turn.unbind(-1)
        turned = torch.stack([a * cos - b * sin, a * sin + b * cos], -1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turn))
    return turned.flatten(-2).to(x.dtype)
