"""From token vectors to answers."""

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.kernels.transfer import upload

POOLINGS = ("mean", "sum", "first", "class", "mixed")
_TYPICAL_TOKENS = 16  # keeps a sum near the size of a mean


def run_sums(x: Tensor, lengths: np.ndarray) -> Tensor:
    """Sum consecutive rows of `x` in runs of the given lengths, in a fixed order on every device."""
    if x.device.type == "cuda":  # there `index_add` uses atomics
        return torch.segment_reduce(x, "sum", lengths=upload(lengths, x.device), unsafe=True)
    runs = upload(np.arange(len(lengths)).repeat(lengths), x.device)
    return x.new_zeros(len(lengths), x.shape[1]).index_add(0, runs, x)


def pool(tokens: Tensor, lengths: np.ndarray, pooling: str = "mean") -> Tensor:
    """[T, D] -> [B, D]. A sum suits quantities that grow with the sample, as most of a molecule's do."""
    if pooling == "first":  # the tokenizer's own class token
        return tokens.index_select(0, upload(lengths.cumsum() - lengths, tokens.device))
    sums = run_sums(tokens, lengths)
    return sums / (_TYPICAL_TOKENS if pooling == "sum" else upload(lengths, tokens.device)[:, None])


class SampleHead(nn.Linear):
    """Class scores or standardised values for each sample: [B, D] -> [B, outputs]."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)  # the first answer is the mean, or every class alike
        nn.init.zeros_(self.bias)

    def forward(self, pooled: Tensor) -> Tensor:
        # In bfloat16 a value would keep under three digits.
        with torch.autocast(pooled.device.type, enabled=False):
            return super().forward(pooled)
