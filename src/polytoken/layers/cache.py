"""The keys and values of the tokens so far, which decoding reads in place of computing them again."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from polytoken.kernels import Plan, attention
from polytoken.layers.config import BackboneConfig


class LayerCache(NamedTuple):
    """One layer's part in one call: it stores T new tokens, and attends for them."""

    keys: Tensor  # [B, Hkv, capacity, K]
    values: Tensor
    rows: Tensor  # [T] each new token's sample
    slots: Tensor  # [T] and its place there
    seen: Plan | Tensor  # the plan of whole prompts; or for one token a sample, a mask [B, 1, 1, capacity]

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.keys[self.rows, :, self.slots], self.values[self.rows, :, self.slots] = k, v
        if isinstance(self.seen, Plan):
            return attention(q, k, v, self.seen)
        # The heads that share keys stand in for several queries, so the cache is read once and never copied.
        grouped = q.unflatten(1, (k.shape[1], -1))
        return scaled_dot_product_attention(grouped, self.keys, self.values, self.seen).flatten(1, 2)


class KVCache:
    def __init__(self, config: BackboneConfig, samples: int, capacity: int, like: Tensor) -> None:
        # Zeros, since a NaN would pass through a mask.
        self.held = like.new_zeros(config.depth, 2, samples, config.key_heads, capacity, config.head_width)
        self.rows = torch.arange(samples, device=like.device)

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
