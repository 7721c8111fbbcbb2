"""The resampler: learned queries that read a set of any size into a fixed number of tokens."""

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.layers.attention import CrossAttention, plan_across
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
        plan = plan_across(len(self.queries), lengths, x.device)
        queries = self.queries.repeat(len(lengths), 1)
        turn = rotation(positions, self.config.head_width, self.config.rope_base)
        context = self.attention.context(self.context_norm(x, None)[0], plan, turn)
        normed, latents = self.feed_forward_norm(self.attention(queries, context), queries)
        return latents + self.feed_forward(normed)
