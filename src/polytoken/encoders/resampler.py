"""The resampler: learned queries that read a set of any size into a fixed number of tokens."""

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.kernels import plan_attention
from polytoken.layers.attention import CrossAttention
from polytoken.layers.block import AddNorm, FeedForward
from polytoken.layers.config import BackboneConfig
from polytoken.layers.rope import rotation


class Resampler(nn.Module):
    """It sees each token's content and position; relations and distances stop here."""

    def __init__(self, config: BackboneConfig, latents: int) -> None:
        super().__init__()
        self.config = config
        self.queries = nn.Parameter(torch.randn(latents, config.width))
        self.context_norm = AddNorm(config)
        self.attention = CrossAttention(config)
        self.feed_forward_norm = AddNorm(config)
        self.feed_forward = FeedForward(config)

    def forward(self, x: Tensor, lengths: np.ndarray, positions: Tensor) -> Tensor:
        """Read sets of the given lengths, `x` [n, D] at `positions` [n, 3], into [sets * latents, D]."""
        hi = torch.from_numpy(lengths.cumsum().repeat(len(self.queries)))
        lo = hi - torch.from_numpy(lengths.repeat(len(self.queries)))
        plan = plan_attention(lo, hi, len(x), device=x.device)
        queries = self.queries.repeat(len(lengths), 1)
        context, _ = self.context_norm(x, None)
        turn = rotation(positions, self.config.head_width, self.config.rope_base)
        normed, latents = self.feed_forward_norm(self.attention(queries, context, plan, turn), queries)
        return latents + self.feed_forward(normed)
