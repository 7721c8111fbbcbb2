"""The backbone's linear layer, and its low-rank adapter."""

import torch
from torch import Tensor, nn

from polytoken.kernels.linear import linear


class Linear(nn.Linear):
    """A linear layer on the faster of a CPU's matrix libraries."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(inputs, outputs, bias)
        self.down: nn.Parameter | None = None
        self.up: nn.Parameter | None = None

    def forward(self, x: Tensor) -> Tensor:
        y = linear(x, self.weight)
        if self.down is not None and self.up is not None:
            y = y + x @ self.down.T @ self.up.T
        return y if self.bias is None else y + self.bias.to(y.dtype)

    def add_adapter(self, rank: int) -> None:
        """Learn a change of that rank (LoRA), which starts at zero."""
        self.down = nn.Parameter(self.weight.new_empty(rank, self.in_features).normal_(0, self.in_features**-0.5))
        self.up = nn.Parameter(self.weight.new_zeros(self.out_features, rank))

    @torch.no_grad()
    def merge_adapter(self) -> None:
        if self.down is not None and self.up is not None:
            self.weight.addmm_(self.up, self.down)
            self.down = self.up = None
