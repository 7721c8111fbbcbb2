"""The one Transformer that reads every domain."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from polytoken.kernels import Plan
from polytoken.layers.attention import Bias, CrossAttention
from polytoken.layers.block import AddNorm, Block
from polytoken.layers.cache import Context, LayerCache
from polytoken.layers.config import BackboneConfig
from polytoken.layers.rope import rotation


def locality(heads: int) -> Tensor:
    """Return how strongly each head starts out favouring what is near, [H]: from sharply to not at all."""
    return torch.linspace(4, 0, heads)


class Stack(nn.Module):
    """Blocks, and the norm after them."""

    def __init__(self, config: BackboneConfig, depth: int, crossing: bool) -> None:
        super().__init__()
        self.config = config
        self.blocks = nn.ModuleList(Block(config, not layer, crossing) for layer in range(depth))
        self.norm = AddNorm(config)
        self.output_norm = None if config.input_norm else AddNorm(config)
        with torch.no_grad():
            for name, weight in self.blocks.named_parameters():
                if name.endswith("out.weight"):  # keeps the stream's size at the start independent of depth
                    weight.div_(math.sqrt(2 * depth))

    def mix(
        self, x: Tensor, plan: Plan | list[LayerCache], positions: Tensor | None, by_layer: Sequence[Bias | Context]
    ) -> Tensor:
        """Mix tokens as `plan`, or each layer's cache, allows: [T, D] -> [T, D].

        `positions` is [T, 3], or None if all are 0.
        """
        config = self.config
        turn = (
            None if positions is None or not config.rope else rotation(positions, config.head_width, config.rope_base)
        )
        residual, plans = None, plan if isinstance(plan, list) else [plan] * len(self.blocks)
        for block, seen, own in zip(self.blocks, plans, by_layer, strict=True):
            if config.checkpointing and torch.is_grad_enabled():
                x, residual = checkpoint(block, x, residual, seen, turn, own, use_reentrant=False)
            else:
                x, residual = block(x, residual, seen, turn, own)
        x = self.norm(x, residual, self.norm.weight.dtype)[0]
        return x if self.output_norm is None else self.output_norm(x, None, x.dtype)[0]


class Backbone(Stack):
    radii: Tensor

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config, config.depth, crossing=False)
        self.register_buffer("radii", 2 ** torch.linspace(0, 3, config.heads))
        self.distance_bias = nn.Parameter(torch.zeros(config.depth, config.heads, 4))
        self.distance_bias.data[..., 0] = locality(config.heads)

    def forward(
        self, x: Tensor, plan: Plan | list[LayerCache], positions: Tensor | None, relation_bias: Tensor
    ) -> Tensor:
        """`mix` with the structural biases. `relation_bias` is [depth, domains, H, 16]."""
        layers = zip(self.distance_bias, relation_bias, strict=True)
        return self.mix(x, plan, positions, [Bias(self.radii, coefficients, table) for coefficients, table in layers])


class TextDecoder(Stack):
    """The same blocks with cross-attention, for text that answers what the backbone has read."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config, config.decoder_depth, crossing=True)

    def contexts(self, tokens: Tensor, seen: Plan | Tensor) -> list[Context]:
        """Return each layer's view of the backbone's output; see `CrossAttention.context`."""
        return [layer.context(tokens, seen) for layer in self.modules() if isinstance(layer, CrossAttention)]
