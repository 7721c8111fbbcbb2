"""Self-attention with structural bias, and cross-attention."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.kernels import Plan, attention, plan_attention
from polytoken.layers.cache import Context, LayerCache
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

    def project(self, x: Tensor, turn: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries [T, H, K], and the keys and values [T, Hkv, K]."""
        projected = self.qkv(x).unflatten(1, (self.heads + 2 * self.key_heads, -1))
        qk, v = projected.split([self.heads + self.key_heads, self.key_heads], 1)
        if self.qk_gain is not None:
            qk = nn.functional.rms_norm(qk.to(self.qk_gain.dtype), qk.shape[-1:], self.qk_gain, 1e-6).to(v.dtype)
        q, k = rotate(qk, turn).split([self.heads, self.key_heads], 1)
        return q, k, v

    def forward(self, x: Tensor, plan: Plan | LayerCache, turn: Tensor | None, bias: Bias | None) -> Tensor:
        """[T, D] -> [T, D]."""
        q, k, v = self.project(x, turn)
        if isinstance(plan, LayerCache):
            mixed = plan.attend(q, k, v)
        elif bias is None:
            mixed = attention(q, k, v, plan)
        else:
            mixed = attention(q, k, v, plan, radii=bias.radii, coefficients=bias.coefficients, table=bias.table)
        return self.out(mixed.flatten(1))


def plan_across(queries: np.ndarray | int, keys: np.ndarray, device: torch.device) -> Plan:
    """Let each sample's queries see all its keys. The counts are by sample."""
    hi = torch.from_numpy(keys.cumsum().repeat(queries))
    return plan_attention(hi - torch.from_numpy(keys.repeat(queries)), hi, int(keys.sum()), device=device)


class CrossAttention(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.q = Linear(config.width, config.width, config.linear_bias)
        self.kv = Linear(config.width, 2 * config.width, config.linear_bias)
        self.out = Linear(config.width, config.width, config.linear_bias)

    def context(self, tokens: Tensor, seen: Plan | Tensor, turn: Tensor | None = None) -> Context:
        """Return `tokens` as queries at position 0 read them: packed [Tk, D] with a plan, or [B, N, D] with a mask."""
        k, v = self.kv(tokens.flatten(0, -2)).view(*tokens.shape[:-1], 2, self.heads, -1).unbind(-3)
        if isinstance(seen, Plan):
            return Context(rotate(k, turn), v, seen)
        return Context(k.transpose(1, 2).contiguous(), v.transpose(1, 2).contiguous(), seen)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        """[Tq, D] -> [Tq, D]."""
        return self.out(context.attend(self.q(x).unflatten(1, (self.heads, -1))).flatten(1))
