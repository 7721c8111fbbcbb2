"""The backbone's linear layer."""

from torch import Tensor, nn

from polytoken.kernels.linear import linear


class Linear(nn.Linear):
    """A linear layer with no bias, on the faster of a CPU's matrix libraries."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)
