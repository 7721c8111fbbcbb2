"""The cad domain's own encoder."""

from typing import Any

from torch import Tensor, nn

from polytoken.registry import Layout


class OperationEncoder(nn.Module):
    """Reads parameters as magnitudes, from the features: with a vector for each value, a model memorises parts."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        assert layout.feature_shape is not None
        self.kinds = nn.Embedding(layout.id_sizes[0], width)
        self.measures = nn.Linear(layout.feature_shape[0], width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)

    def forward(self, content: Any) -> Tensor:
        x = self.kinds(content.ids[:, 0]) + self.measures(content.features.to(self.measures.weight.dtype))
        return self.mix(nn.functional.gelu(x))  # so that a number can mean something else for each kind
