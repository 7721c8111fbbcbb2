"""The encoder of image patches."""

import math

import torch
from torch import Tensor, nn

from polytoken.batch import Content
from polytoken.registry import Layout

_WAVES = 8  # for each axis, with periods from 4 patches to 512


class PatchEncoder(nn.Module):
    frequencies: Tensor

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        assert layout.feature_shape is not None
        self.texture = nn.Linear(math.prod(layout.feature_shape), width, bias=False)
        self.summary = nn.Linear(3 + 4 * _WAVES, width, bias=False)
        self.register_buffer("frequencies", math.pi / 2 ** torch.arange(1, _WAVES + 1), persistent=False)

    def forward(self, content: Content) -> Tensor:
        """uint8 [n, patch, patch, 3] -> [n, D]."""
        assert content.features is not None and content.positions is not None
        pixels = content.features.to(self.texture.weight.dtype) / 127.5 - 1
        colour = pixels.mean((1, 2), keepdim=True)
        # Most of a patch's variance is its mean colour. Taken out, and with contrast evened, edges are learnt first.
        texture = (pixels - colour).flatten(1)
        texture = texture * (texture.square().mean(1, keepdim=True) + 0.01).rsqrt()
        # RoPE gives offsets only; where in the frame a patch lies is known from here.
        angles = (content.positions[..., None] * self.frequencies).flatten(1)
        return self.texture(texture) + self.summary(torch.cat([colour.flatten(1), angles.sin(), angles.cos()], 1))
