"""Residual add, RMSNorm or LayerNorm, and cast."""

import torch
from torch import Tensor


def add_norm_reference(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-6,
    centre: bool = False,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    summed = x if residual is None else (x + residual).to(residual.dtype)
    y = summed.to(torch.promote_types(summed.dtype, torch.float32))
    if centre:
        y = y - y.mean(-1, keepdim=True)
    y = y * (y.square().mean(-1, keepdim=True) + eps).rsqrt() * weight
    return (y if bias is None else y + bias).to(dtype or x.dtype), summed


add_norm = add_norm_reference
