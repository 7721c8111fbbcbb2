"""The one Transformer block."""

import torch
from torch import Tensor, nn

from polytoken.kernels import Plan, add_norm
from polytoken.layers.attention import Bias, SelfAttention
from polytoken.layers.config import BackboneConfig
from polytoken.layers.dropout import Dropout
from polytoken.layers.linear import Linear


class AddNorm(nn.Module):
    """Adds a branch to the residual stream and RMS-normalises the sum, in one pass over memory."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(
        self, branch: Tensor, residual: Tensor | None, dtype: torch.dtype | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the normalised sum, by default in the precision of the next matrix product, and the sum."""
        if dtype is None:
            device = branch.device.type
            dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.weight.dtype
        return add_norm(branch, residual, self.weight, dtype=dtype)


class SwiGLU(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.gate = Linear(config.width, config.hidden_width)
        self.up = Linear(config.width, config.hidden_width)
        self.out = Linear(config.hidden_width, config.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(nn.functional.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    """Pre-norm attention and feed-forward. The last branch is left for the next norm to add."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.attention_norm = AddNorm(config.width)
        self.attention = SelfAttention(config)
        self.feed_forward_norm = AddNorm(config.width)
        self.feed_forward = SwiGLU(config)
        self.dropout = Dropout(config.dropout)

    def forward(
        self, branch: Tensor, residual: Tensor | None, plan: Plan, turn: Tensor | None, bias: Bias
    ) -> tuple[Tensor, Tensor]:
        x, residual = self.attention_norm(branch, residual)
        x, residual = self.feed_forward_norm(self.dropout(self.attention(x, plan, turn, bias)), residual)
        return self.dropout(self.feed_forward(x)), residual
