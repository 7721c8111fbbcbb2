"""Muon for the backbone's matrices and for convolutions, and AdamW for every other weight."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from polytoken.models.model import Model
from polytoken.training.schedule import Schedule

_BIAS_PACE = 20  # a bias must move by whole units to change attention, a weight by hundredths
_MOMENTUM = 0.95
# Keller Jordan's quintic, which pushes each singular value near to 1 in five rounds.
_LINEAR, _CUBIC, _QUINTIC, _ROUNDS = 3.4445, -4.7750, 2.0315, 5


def create_optimizers(model: Model, schedule: Schedule, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """`dtype` is the one in which this device multiplies matrices fastest."""
    rate, decay = schedule.learning_rate, schedule.weight_decay
    blocks = nn.ModuleList(stack.blocks for stack in (model.backbone, model.decoder) if stack is not None)
    matrices: list[Tensor] = [weight for name, weight in blocks.named_parameters() if name.endswith("weight")]
    # Not the convolution that reads pixels: it is an embedding, whose rare directions should stay small.
    matrices += [m.weight for m in model.encoders.modules() if isinstance(m, nn.Conv2d) and m.in_channels > 3]
    # Weights that AdamW trained elsewhere go on with AdamW. Adapters are new, and take the full rate.
    core = [] if schedule.core_rate is None else model.core_weights(model.config.pretrained)
    adapters = {w for name, w in model.backbone.named_parameters() if name.endswith((".down", ".up"))}
    core = [weight for weight in core if weight.requires_grad and weight not in adapters]
    biases = [model.backbone.distance_bias, *model.relation_bias]
    taken = {*core, *biases}
    matrices = [weight for weight in matrices if weight.ndim > 1 and weight.requires_grad and weight not in taken]
    taken |= {*matrices}
    others = [weight for weight in model.parameters() if weight.requires_grad and weight not in taken]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in others if weight.ndim > 1], "weight_decay": decay},
        {"params": [weight for weight in others if weight.ndim <= 1]},
        {"params": biases, "lr": _BIAS_PACE * rate},
        {"params": core, "lr": schedule.core_rate or rate},
    ]
    adam = torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), weight_decay=0, fused=True)
    return [Muon(matrices, rate, decay, dtype), adam] if matrices else [adam]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, with updates the size of AdamW's.

    `torch.optim.Muon` takes one matrix at a time and always in bfloat16, which most CPUs only emulate. Here all
    matrices of a shape go through one batched product.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape if matrix.ndim == 2 else id(matrix)].append(matrix)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            if matrices[0].grad is None:  # an encoder of a domain that the batch lacks
                continue
            gradients = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            ahead = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM)
            updates = orthogonalise(ahead.flatten(2), self.dtype)
            size = 0.2 * math.sqrt(max(updates.shape[1:]))  # gives entries a root mean square of 0.2
            torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
            torch._foreach_add_(matrices, ahead.copy_(updates.view(ahead.shape)).unbind(), alpha=-rate * size)


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Return, for each of [n, rows, columns], about the nearest matrix whose singular values are all 1."""
    x = (matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    tall = x.shape[1] > x.shape[2]
    for _ in range(_ROUNDS):
        gram = x.mT @ x if tall else x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        x = torch.baddbmm(x, *((x, factor) if tall else (factor, x)), beta=_LINEAR)
    return x
