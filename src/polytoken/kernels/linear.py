"""A linear layer's products, through the faster of the two matrix libraries that PyTorch ships for a CPU.

PyTorch gives float32 products to MKL, which runs at half of oneDNN's rate on AMD processors with AVX-512. The choice
depends on the processor and the shapes, never on a timing, so results repeat.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

SMALLEST_PRODUCT = 1 << 23  # multiplications; a smaller one does not repay the kernel that each new shape builds
_MOST_SPLIT_ROWS, _SMALLEST_SPLIT_WEIGHT = 32, 1 << 18


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """[..., D] and [E, D] -> [..., E]."""
    if _suits_splitting(x, weight):
        parts = weight.unflatten(0, (math.gcd(torch.get_num_threads(), len(weight)), -1))
        return torch.bmm(x.expand(len(parts), -1, -1), parts.mT).transpose(0, 1).flatten(1)
    if not _suits_onednn(x, weight):
        return torch.nn.functional.linear(x, weight)
    return _OneDNNLinear.apply(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])


@cache
def onednn_is_faster() -> bool:
    """Whether this processor gains from oneDNN in float32, and this build of PyTorch has the private operator."""
    cpu = torch.cpu.get_capabilities()
    built = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return bool(built and "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f"))


def _suits_splitting(x: Tensor, weight: Tensor) -> bool:
    """Whether this is a decoding step. MKL shares so few rows badly among threads, but a batch of products well."""
    if torch.compiler.is_compiling() or not (x.is_cpu and torch.is_inference_mode_enabled()):
        return False
    plain = type(weight) in (Tensor, torch.nn.Parameter) and x.dtype == weight.dtype == torch.float32
    return plain and x.ndim == 2 and len(x) <= _MOST_SPLIT_ROWS and weight.numel() >= _SMALLEST_SPLIT_WEIGHT


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    # Compilers, FLOP counters and quantised weights know only the public operator.
    if torch.compiler.is_compiling() or is_in_torch_dispatch_mode() or type(weight) not in (Tensor, torch.nn.Parameter):
        return False
    in_float32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    large = x.ndim > 1 and x.numel() * len(weight) >= SMALLEST_PRODUCT
    return x.is_cpu and in_float32 and large and bool(torch.backends.mkldnn.enabled) and onednn_is_faster()


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b.T. A transposed `a` is copied first; a transposed `b` is read as it lies."""
    return torch.ops.mkldnn._linear_pointwise.default(a, b, None, "none", [], "")


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, up: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight, up = (tensor.contiguous() for tensor in (*ctx.saved_tensors, up))
        dx = _product(up, weight.T) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return dx, None
        # The narrower of the two is the one copied.
        return dx, _product(up.T, x.T) if up.shape[1] <= x.shape[1] else _product(x.T, up.T).T
