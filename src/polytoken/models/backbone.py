"""The one Transformer that reads every domain."""

import math

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from polytoken.kernels import Plan
from polytoken.layers.attention import Bias
from polytoken.layers.block import AddNorm, Block
from polytoken.layers.cache import LayerCache
from polytoken.layers.config import BackboneConfig
from polytoken.layers.rope import rotation


def locality(heads: int) -> Tensor:
    """Return how strongly each head starts out favouring what is near, [H]: from sharply to not at all."""
    return torch.linspace(4, 0, heads)


class Backbone(nn.Module):
    radii: Tensor

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.norm = AddNorm(config)
        self.register_buffer("radii", 2 ** torch.linspace(0, 3, config.heads))
        self.distance_bias = nn.Parameter(torch.zeros(config.depth, config.heads, 4))
        with torch.no_grad():
            self.distance_bias[..., 0] = locality(config.heads)
            for name, weight in self.blocks.named_parameters():
                if name.endswith("out.weight"):  # keeps the stream's size at the start independent of depth
                    weight.div_(math.sqrt(2 * config.depth))

    def forward(
        self, x: Tensor, plan: Plan | list[LayerCache], positions: Tensor | None, relation_bias: Tensor
    ) -> Tensor:
        """Mix tokens as `plan`, or each layer's cache, allows: [T, D] -> [T, D].

        `positions` is [T, 3], or None if all are 0; `relation_bias` is [depth, domains, H, 16].
        """
        config = self.config
        turn = (
            None if positions is None or not config.rope else rotation(positions, config.head_width, config.rope_base)
        )
        residual, plans = None, plan if isinstance(plan, list) else [plan] * config.depth
        for block, own, coefficients, table in zip(self.blocks, plans, self.distance_bias, relation_bias, strict=True):
            inputs = (x, residual, own, turn, Bias(self.radii, coefficients, table))
            if config.checkpointing and torch.is_grad_enabled():
                x, residual = checkpoint(block, *inputs, use_reentrant=False)
            else:
                x, residual = block(*inputs)
        return self.norm(x, residual, self.norm.weight.dtype)[0]
