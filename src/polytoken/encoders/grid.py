"""The encoder of a pretrained vision Transformer: patches on a fixed square grid, after a class token."""

import math

import torch
from torch import Tensor, nn

from polytoken.batch import Content
from polytoken.registry import Layout


class GridEncoder(nn.Module):
    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        assert layout.feature_shape is not None
        self.side = math.isqrt(layout.places - 1)
        self.linear = nn.Linear(math.prod(layout.feature_shape), width)
        self.places = nn.Parameter(torch.randn(layout.places, width) * 0.02)  # the first is the class token

    def forward(self, content: Content) -> Tensor:
        """uint8 [n, patch, patch, 3] -> [n, D]. The class token is alone in row 0."""
        assert content.features is not None and content.positions is not None
        x = self.linear(content.features.flatten(1).to(self.places.dtype) / 64 - 2)
        return x * (content.positions[:, :1] > 0) + self.placed(content)

    def placed(self, content: Content) -> Tensor:
        """Return each token's learned position."""
        assert content.positions is not None
        row, column = content.positions.long().unbind(1)
        return nn.functional.embedding(((row - 1) * self.side + column + 1).clamp(0), self.places)
