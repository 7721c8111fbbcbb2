"""The encoder of image patches: a small convolutional stem, which reads across the patches' borders."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.batch import Content
from polytoken.kernels import bucket
from polytoken.kernels.transfer import upload
from polytoken.registry import Layout

_WAVES = 8  # for each axis, with periods from 4 patches to 512
_CELLS = 4  # on a patch's side after the first convolution


class PatchEncoder(nn.Module):
    frequencies: Tensor

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        assert layout.feature_shape is not None
        stride, channels = -(-layout.feature_shape[0] // _CELLS), min(max(width // 4, 4), 64)
        self.side, reach = stride * _CELLS, max(stride - 1, 1)
        self.first = nn.Conv2d(layout.feature_shape[-1], channels, 2 * reach + 1, stride, reach, bias=False)
        self.down = nn.Conv2d(channels, 2 * channels, 3, 2, 1, bias=False)
        self.mix = nn.Conv2d(2 * channels, 2 * channels, 3, 1, 1, bias=False)
        self.out = nn.Conv2d(2 * channels, width, 3, 2, 1, bias=False)
        for layer in (self.first, self.down, self.mix, self.out):
            nn.init.kaiming_normal_(layer.weight)
        self.place = nn.Linear(4 * _WAVES, width, bias=False)
        self.register_buffer("frequencies", math.pi / 2 ** torch.arange(1, _WAVES + 1), persistent=False)

    def forward(self, content: Content) -> Tensor:
        """uint8 [n, patch, patch, 3] -> [n, D]."""
        assert content.features is not None and content.positions is not None and content.host_positions is not None
        spare = self.side - content.features.shape[1]
        pixels = nn.functional.pad(content.features.to(self.place.weight.dtype) / 64 - 2, (0, 0, 0, spare, 0, spare))
        parts, order = [], []
        for members, rows, columns in _sheets(content.host_positions.astype(np.int64), content.lengths):
            parts.append(self._read_sheet(pixels.index_select(0, upload(members, pixels.device)), rows, columns))
            order.append(members)
        x = torch.cat(parts).index_select(0, upload(np.concatenate(order).argsort(), pixels.device))
        # RoPE gives offsets only; where in the frame a patch lies is known from here.
        angles = (content.positions[..., None] * self.frequencies).flatten(1)
        return x + self.place(torch.cat([angles.sin(), angles.cos()], 1))

    def _read_sheet(self, patches: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        """Lay `patches` out as one picture, convolve it, and return each one's vector."""
        height, across = int(rows.max()) + 1, int(columns.max()) + 1
        height = -(-height // 16) * 16 if patches.is_cpu else bucket(height)  # each new shape costs a new kernel
        places = upload(rows * across + columns, patches.device)
        sheet = patches.new_zeros(height * across, *patches.shape[1:]).index_copy_(0, places, patches)
        x = sheet.unflatten(0, (height, across)).transpose(1, 2).reshape(1, height * self.side, across * self.side, -1)
        filled = patches.new_zeros(height * across).index_fill_(0, places, 1).view(1, 1, height, across)

        def activated(y: Tensor) -> Tensor:  # blank places stay blank, so no picture can tell what lies beside it
            return nn.functional.gelu(y) * nn.functional.interpolate(filled, y.shape[2:]).to(y.dtype)

        x = activated(self.down(activated(self.first(x.permute(0, 3, 1, 2)))))
        return self.out(x + activated(self.mix(x))).permute(0, 2, 3, 1).flatten(0, 2).index_select(0, places)


def _sheets(positions: np.ndarray, lengths: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Stack pictures of like width, a blank row apart. Returns each stack's tokens, and their rows and columns."""
    starts = lengths.cumsum() - lengths
    positions = positions - np.minimum.reduceat(positions, starts).repeat(lengths, 0)
    heights, widths = (np.maximum.reduceat(positions, starts) + 1).T
    kinds, sheets = np.ceil(np.log2(widths)), []
    for kind in np.unique(kinds):
        room = (heights + 1) * (kinds == kind)
        members = np.flatnonzero((kinds == kind).repeat(lengths))
        rows = positions[:, 0] + (room.cumsum() - room).repeat(lengths)
        sheets.append((members, rows[members], positions[members, 1]))
    return sheets
