"""Dropout that is cheap on a CPU."""

import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """PyTorch's CPU kernel calls the generator for each element. Here one 64-bit draw decides four."""

    def forward(self, x: Tensor) -> Tensor:
        dropped = round(self.p * _LEVELS)
        if not (self.training and x.is_cpu and 0 < dropped < _LEVELS) or torch.compiler.is_compiling():
            return super().forward(x)
        words = x.new_empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None)
        draws = words.view(torch.int16)[: x.numel()].view(x.shape)
        kept = draws.ge_(dropped - _LEVELS // 2).to(x.dtype)  # in place, since a boolean result is not vectorised
        return x * kept.mul_(_LEVELS / (_LEVELS - dropped))
