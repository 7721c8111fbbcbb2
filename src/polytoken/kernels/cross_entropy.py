"""The output projection and cross-entropy, without holding every token's logits at once."""

from typing import Any

import torch
from torch import Tensor

IGNORED = -100

# A CPU is fastest while a chunk's logits stay in cache; a GPU needs large products to be busy.
_CHUNK_LOGITS = {"cpu": 2**20}
_ACCELERATOR_CHUNK_LOGITS = 2**26


def linear_cross_entropy_reference(x: Tensor, weight: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return the summed cross-entropy of the logits `x @ weight.T`. x [T, D]; weight [V, D]; targets [T]."""
    return torch.nn.functional.cross_entropy(
        x @ weight.T, targets, ignore_index=IGNORED, reduction="sum", label_smoothing=smoothing
    )


def linear_cross_entropy(x: Tensor, weight: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """The same in chunks of tokens, in autocast's precision where that is on."""
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    with torch.autocast(device, enabled=False):
        return _Chunked.apply(x, weight, targets, smoothing, dtype, torch.is_grad_enabled())


class _Chunked(torch.autograd.Function):
    """Takes the gradients in the forward pass, while a chunk's logits exist, so that none are computed twice."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, targets: Tensor, smoothing: float, dtype: torch.dtype, training: bool
    ) -> Tensor:
        exact = torch.promote_types(dtype, torch.float32)
        rows = max(256, _CHUNK_LOGITS.get(x.device.type, _ACCELERATOR_CHUNK_LOGITS) // len(weight))
        table, loss = weight.to(dtype), x.new_zeros((), dtype=exact)
        x_grads, weight_grad = [], torch.zeros_like(weight) if training else None
        for part, wanted in zip(x.to(dtype).split(rows), targets[:, None].split(rows), strict=True):
            counted, index = wanted != IGNORED, wanted.clamp_min(0)
            log_chances = (part @ table.T).log_softmax(1, dtype=exact)
            log_right = log_chances.gather(1, index)
            smoothed = log_right.lerp(log_chances.mean(1, keepdim=True), smoothing) if smoothing else log_right
            loss -= (smoothed * counted).sum()
            if weight_grad is not None:
                logit_grad = log_chances.exp_().scatter_(1, index, log_right.expm1() + smoothing)
                logit_grad = (logit_grad.sub_(smoothing / len(table)) if smoothing else logit_grad).to(dtype)
                x_grads.append((logit_grad @ table) * counted)
                weight_grad += logit_grad.T @ (part * counted)
        if training:
            ctx.save_for_backward(torch.cat(x_grads).to(x.dtype), weight_grad)
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x_grad, weight_grad = ctx.saved_tensors
        return x_grad * grad, weight_grad * grad, None, None, None, None
