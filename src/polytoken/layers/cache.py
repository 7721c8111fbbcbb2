"""The keys and values of the tokens so far, which decoding reads in place of computing them again."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from polytoken.kernels import Plan, attention
from polytoken.layers.config import BackboneConfig


class Context(NamedTuple):
    """Keys and values, and which of them each query sees."""

    keys: Tensor  # packed [Tk, Hkv, K] beside a plan, or [B, Hkv, N, K] beside a mask
    values: Tensor
    seen: Plan | Tensor  # the mask is [B, 1, 1, N], and each sample has as many queries as the others

    def attend(self, q: Tensor) -> Tensor:
        """[Tq, H, K] -> [Tq, H, K]."""
        if isinstance(self.seen, Plan):
            return attention(q, self.keys, self.values, self.seen)
        # The heads that share keys stand in for several queries, so the keys are read once and never copied.
        samples, heads, _, width = self.keys.shape
        grouped = q.reshape(samples, -1, heads, q.shape[1] // heads, width).transpose(1, 2)
        mixed = scaled_dot_product_attention(grouped.flatten(2, 3), self.keys, self.values, self.seen)
        return mixed.reshape(grouped.shape).transpose(1, 2).reshape(q.shape)


class LayerCache(NamedTuple):
    """One layer's part in one call: it stores T new tokens, and attends for them."""

    keys: Tensor  # [B, Hkv, capacity, K]
    values: Tensor
    rows: Tensor  # [T] each new token's sample
    slots: Tensor  # [T] and its place there
    seen: Plan | Tensor  # the plan of whole prompts; or for one token a sample, a mask [B, 1, 1, capacity]

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.keys[self.rows, :, self.slots], self.values[self.rows, :, self.slots] = k, v
        keys, values = (k, v) if isinstance(self.seen, Plan) else (self.keys, self.values)
        return Context(keys, values, self.seen).attend(q)


class KVCache:
    def __init__(self, config: BackboneConfig, samples: int, capacity: int, like: Tensor) -> None:
        # Zeros, since a NaN would pass through a mask.
        depth = config.decoder_depth or config.depth
        self.held = like.new_zeros(depth, 2, samples, config.key_heads, capacity, config.head_width)
        self.rows = torch.arange(samples, device=like.device)

    def reorder(self, rows: Tensor, reach: int) -> None:
        """Give each sample the first `reach` tokens of the sample at `rows`, in place."""
        self.held[..., :reach, :] = self.held[:, :, rows, :, :reach]

    def for_prompts(self, lengths: Tensor, plan: Plan) -> list[LayerCache]:
        """Return each layer's part in reading packed prompts of these lengths, which are on the host."""
        rows = torch.repeat_interleave(lengths)
        slots = torch.arange(len(rows)) - (lengths.cumsum(0) - lengths)[rows]
        places = rows.to(self.held.device), slots.to(self.held.device)
        return [LayerCache(keys, values, *places, plan) for keys, values in self.held]

    def for_step(self, slots: Tensor, reach: int, window: int | None) -> list[LayerCache]:
        """Return each layer's part in reading one more token of each sample, at `slots` [B], all below `reach`."""
        behind = slots[:, None, None, None] - torch.arange(reach, device=slots.device)
        hidden = (behind < 0) | (behind > (window or reach))
        mask = self.held.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return [LayerCache(keys, values, self.rows, slots, mask) for keys, values in self.held[..., :reach, :]]
