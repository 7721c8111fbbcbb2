"""The one Transformer block."""

import torch
from torch import Tensor, nn

from polytoken.kernels import Plan, add_norm
from polytoken.layers.attention import Bias, CrossAttention, SelfAttention
from polytoken.layers.cache import Context, LayerCache
from polytoken.layers.config import ACTIVATIONS, BackboneConfig
from polytoken.layers.dropout import Dropout
from polytoken.layers.linear import Linear


class AddNorm(nn.Module):
    """Adds a branch to the residual stream and normalises the sum, in one pass over memory."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.eps, self.centre, self.post = config.norm_eps, config.norm == "layer", config.post_norm
        self.weight = nn.Parameter(torch.ones(config.width))
        self.bias = nn.Parameter(torch.zeros(config.width)) if self.centre else None

    def forward(
        self, branch: Tensor, residual: Tensor | None, dtype: torch.dtype | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the normalised sum, by default in the precision of the next matrix product, and the stream."""
        if dtype is None:
            device = branch.device.type
            lower = torch.is_autocast_enabled(device) and not self.post
            dtype = torch.get_autocast_dtype(device) if lower else self.weight.dtype
        normed, total = add_norm(
            branch, residual, self.weight, self.bias, eps=self.eps, centre=self.centre, dtype=dtype
        )
        return normed, normed if self.post else total


class FeedForward(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.activation = config.activation
        widths = config.width, config.hidden_width
        self.gate = Linear(*widths, config.linear_bias) if config.activation == "swiglu" else None
        self.up = Linear(*widths, config.linear_bias)
        self.out = Linear(*widths[::-1], config.linear_bias)

    def forward(self, x: Tensor) -> Tensor:
        activate = ACTIVATIONS[self.activation]
        return self.out(activate(self.up(x)) if self.gate is None else activate(self.gate(x)) * self.up(x))


class Block(nn.Module):
    """Attention, in a decoder cross-attention, and feed-forward, each after a norm.

    The last branch is left for the next norm to add.
    """

    def __init__(self, config: BackboneConfig, first: bool = False, crossing: bool = False) -> None:
        super().__init__()
        self.attention_norm = AddNorm(config) if config.input_norm or not first else None
        self.attention = SelfAttention(config)
        self.cross_norm = AddNorm(config) if crossing else None
        self.cross_attention = CrossAttention(config) if crossing else None
        self.feed_forward_norm = AddNorm(config)
        self.feed_forward = FeedForward(config)
        self.scales = nn.Parameter(torch.ones(2, config.width)) if config.layer_scale else None
        self.dropout = Dropout(config.dropout)

    def forward(
        self, branch: Tensor, residual: Tensor | None, plan: Plan | LayerCache, turn: Tensor | None, own: Bias | Context
    ) -> tuple[Tensor, Tensor]:
        """`own` is this layer's structural bias; or in a decoder, whose text has none, what it attends across to."""
        x, residual = (branch, branch) if self.attention_norm is None else self.attention_norm(branch, residual)
        branch = self._finish(self.attention(x, plan, turn, own if isinstance(own, Bias) else None), 0)
        if self.cross_norm is not None and self.cross_attention is not None:
            x, residual = self.cross_norm(branch, residual)
            branch = self._finish(self.cross_attention(x, own), 0)
        x, residual = self.feed_forward_norm(branch, residual)
        return self._finish(self.feed_forward(x), 1), residual

    def _finish(self, branch: Tensor, index: int) -> Tensor:
        branch = branch if self.scales is None else branch * self.scales[index].to(branch.dtype)
        return self.dropout(branch) if self.training else branch
