"""Self-attention with structural bias, and cross-attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from polytoken.kernels import Plan, attention
from polytoken.layers.cache import LayerCache
from polytoken.layers.config import BackboneConfig
from polytoken.layers.linear import Linear
from polytoken.layers.rope import rotate


class Bias(NamedTuple):
    """The learned structural bias of one layer."""

    radii: Tensor  # [H] in the domain's unit
    coefficients: Tensor  # [H, 4] of the polynomial in closeness
    table: Tensor  # [domains, H, 16] for each kind of relation


class SelfAttention(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.heads, self.key_heads = config.heads, config.key_heads
        self.qkv = Linear(config.width, (self.heads + 2 * self.key_heads) * config.head_width, config.linear_bias)
        self.out = Linear(config.width, config.width, config.linear_bias)
        self.qk_gain = nn.Parameter(torch.ones(config.head_width)) if config.qk_norm else None

    def forward(self, x: Tensor, plan: Plan | LayerCache, turn: Tensor | None, bias: Bias) -> Tensor:
        """[T, D] -> [T, D]."""
        projected = self.qkv(x).unflatten(1, (self.heads + 2 * self.key_heads, -1))
        qk, v = projected.split([self.heads + self.key_heads, self.key_heads], 1)
        if self.qk_gain is not None:
            qk = nn.functional.rms_norm(qk.to(self.qk_gain.dtype), qk.shape[-1:], self.qk_gain, 1e-6).to(v.dtype)
        q, k = rotate(qk, turn).split([self.heads, self.key_heads], 1)
        if isinstance(plan, LayerCache):
            return self.out(plan.attend(q, k, v).flatten(1))
        mixed = attention(q, k, v, plan, radii=bias.radii, coefficients=bias.coefficients, table=bias.table)
        return self.out(mixed.flatten(1))


class CrossAttention(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.q = Linear(config.width, config.width)
        self.kv = Linear(config.width, 2 * config.width)
        self.out = Linear(config.width, config.width)

    def forward(self, x: Tensor, context: Tensor, plan: Plan, context_turn: Tensor | None) -> Tensor:
        """Let `x` [Tq, D] read `context` [Tk, D]. The queries stand at position 0."""
        q = self.q(x).unflatten(1, (self.heads, -1))
        k, v = self.kv(context).unflatten(1, (2, self.heads, -1)).unbind(1)
        return self.out(attention(q, rotate(k, context_turn), v, plan).flatten(1))
