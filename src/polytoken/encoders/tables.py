"""The default encoder: a table for each categorical field and a linear layer for the features."""

import math
from itertools import accumulate

import torch
from torch import Tensor, nn

from polytoken.batch import Content
from polytoken.registry import Layout

# Adam moves every weight at one pace, so entries that start small take their meaning quickly.
_STARTING_SPREAD = 0.1


class TableEncoder(nn.Module):
    offsets: Tensor
    piece_weights: Tensor

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.plain_fields = len(layout.id_sizes) - layout.pieces
        self.table = None
        if layout.id_sizes:
            sizes = layout.id_sizes[: self.plain_fields + 1]
            starts = [0, *accumulate(sizes)]
            self.table = nn.Parameter(torch.randn(starts[-1], width) * _STARTING_SPREAD / math.sqrt(len(sizes)))
            offsets = starts[: self.plain_fields] + [starts[self.plain_fields]] * layout.pieces
            self.register_buffer("offsets", torch.tensor(offsets), persistent=False)
            # A word's pieces share a table, so only unequal weights tell `to_from` from `from_to`.
            self.register_buffer("piece_weights", 0.85 ** torch.arange(layout.pieces), persistent=False)
        self.places = nn.Parameter(torch.zeros(layout.places, width)) if layout.places else None
        # `pack` gives zeros to a set with no features. Beside ids they must add nothing, whatever the batch holds.
        bias = self.table is None
        self.linear: nn.Linear | None = None
        if layout.feature_shape == (-1,):
            self.linear = nn.LazyLinear(width, bias)
        elif layout.feature_shape is not None:
            self.linear = nn.Linear(math.prod(layout.feature_shape), width, bias)

    def forward(self, content: Content) -> Tensor:
        ids, features = content.ids, content.features
        parts = []
        if self.table is not None and ids is not None:
            weights = None
            if len(self.piece_weights):
                written = (ids[:, self.plain_fields :] > 0) * self.piece_weights
                weights = nn.functional.pad(written, (self.plain_fields, 0), value=1.0)
            parts.append(
                nn.functional.embedding_bag(ids + self.offsets, self.table, mode="sum", per_sample_weights=weights)
            )
        if self.linear is not None and features is not None:
            parts.append(self.linear(features.flatten(1).to(self.linear.weight.dtype)))
        if self.places is not None:
            parts.append(self.placed(content))
        return sum(parts[1:], parts[0])

    def placed(self, content: Content) -> Tensor:
        """Return each token's learned position."""
        assert self.places is not None and content.positions is not None
        return nn.functional.embedding(content.positions[:, 0].long(), self.places)
