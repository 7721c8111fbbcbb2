"""The encoder of point groups."""

import torch
from torch import Tensor, nn

from polytoken.batch import Content
from polytoken.registry import Layout

_HIDDEN = 64
_GROUPS_AT_ONCE = 8192  # bounds the [groups, neighbours, hidden] activations of a large scene


class GroupEncoder(nn.Module):
    """A small PointNet: one network for every point, then pooling, so the order in a group cannot matter."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        assert layout.feature_shape is not None
        self.first = nn.Linear(layout.feature_shape[-1], _HIDDEN)
        self.second = nn.Linear(_HIDDEN, _HIDDEN)
        self.out = nn.Linear(2 * _HIDDEN, width)

    def forward(self, content: Content) -> Tensor:
        """[n, neighbours, channels] -> [n, D]."""
        assert content.features is not None
        return self.out(torch.cat([self._pool(part) for part in content.features.split(_GROUPS_AT_ONCE)]))

    def _pool(self, groups: Tensor) -> Tensor:
        points = self.second(self.first(groups.to(self.first.weight.dtype)).relu_()).relu_()
        return torch.cat([points.amax(1), points.mean(1)], 1)
