"""Residual add, RMSNorm or LayerNorm, and cast, as one operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from polytoken.kernels.dispatch import differentiable, uses_triton

WIDEST_ROW = 16384  # that the Triton kernels hold in registers


def add_norm_reference(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-6,
    centre: bool = False,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """The specification of `add_norm`."""
    summed = x if residual is None else (x + residual).to(residual.dtype)
    y = summed.to(_exact(summed))
    if centre:
        y = y - y.mean(-1, keepdim=True)
    y = y * (y.square().mean(-1, keepdim=True) + eps).rsqrt() * weight
    return (y if bias is None else y + bias).to(dtype or x.dtype), summed


def add_norm(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-6,
    centre: bool = False,
    dtype: torch.dtype | None = None,
    triton: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """Return (normed, summed), both [..., D].

    `summed` is x + residual in the residual's dtype, or x itself without one. `normed` is its RMSNorm, or its
    LayerNorm with `centre`, in `dtype`, by default that of x. `triton` forces or forbids the Triton kernels.
    """
    if residual is not None and residual.shape != x.shape:
        raise ValueError(f"the residual is {list(residual.shape)}, but x is {list(x.shape)}")
    if weight.ndim != 1 or weight.shape != x.shape[-1:] or (bias is not None and bias.shape != weight.shape):
        raise ValueError(f"weight and bias must be {list(x.shape[-1:])}, like a row of x")
    if triton is None:
        doubles = x.dtype == torch.float64 or (residual is not None and residual.dtype == torch.float64)
        triton = not doubles and uses_triton(x.device) and bool(x.shape[-1] <= WIDEST_ROW)
    run = _operator if torch.compiler.is_compiling() else _eager
    normed, summed, _ = run(x, residual, weight, bias, eps, centre, dtype or x.dtype, triton)
    return normed, x if residual is None else summed


def _exact(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def _forward(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    centre: bool,
    dtype: torch.dtype,
    triton: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return normed; summed, which is empty without a residual; and each row's mean and inverse scale, [2, ..., 1]."""
    if triton:
        from polytoken.kernels import norm_triton

        outputs = _forward_shapes(x, residual, weight, bias, eps, centre, dtype, triton)
        norm_triton.forward(x, residual, weight, bias, eps, centre, *outputs)
        return outputs
    summed = x.new_empty(0) if residual is None else (x + residual).to(residual.dtype).contiguous()
    y = x.contiguous() if residual is None else summed
    y = y.to(_exact(y))
    weight, bias = weight.to(y.dtype), None if bias is None else bias.to(y.dtype)
    if centre:
        normed, mean, inverse = torch.native_layer_norm(y, y.shape[-1:], weight, bias, eps)
        return normed.to(dtype), summed, torch.stack([mean, inverse])
    statistics = y.new_zeros(2, *y.shape[:-1], 1)
    length = torch.linalg.vector_norm(y, dim=-1, keepdim=True)
    inverse = statistics[1].fill_(eps).addcmul_(length, length, value=1 / y.shape[-1]).rsqrt_()
    normed = (y * inverse).mul_(weight)
    return (normed if bias is None else normed.add_(bias)).to(dtype), summed, statistics


def _forward_shapes(x: Tensor, residual: Tensor | None, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    *_, dtype, _ = inputs
    summed = x.new_empty(0) if residual is None else residual.new_empty(x.shape)
    return x.new_empty(x.shape, dtype=dtype), summed, x.new_empty(2, *x.shape[:-1], 1, dtype=_exact(summed))


def _backward(
    d_normed: Tensor,
    d_summed: Tensor | None,
    summed: Tensor,
    statistics: Tensor,
    weight: Tensor,
    has_bias: bool,
    centre: bool,
    x_dtype: torch.dtype,
    triton: bool,
) -> list[Tensor]:
    """Return the gradient of the sum, then again in x's dtype if that differs, and last those of weight and bias."""
    if triton:
        from polytoken.kernels import norm_triton

        return norm_triton.backward(d_normed, d_summed, summed, statistics, weight, has_bias, centre, x_dtype)
    up, y, weight = (x.to(statistics.dtype).contiguous() for x in (d_normed, summed, weight))
    mean, inverse = statistics.unbind()
    total, d_weight, d_bias = torch.ops.aten.native_layer_norm_backward.default(
        up, y, y.shape[-1:], mean, inverse, weight, weight if has_bias else None, [True, True, has_bias]
    )
    if not centre:
        # A CPU has a fused backward pass only for LayerNorm. With a mean of zero, RMSNorm's differs by this term.
        shift = torch.mv(up.view(-1, len(weight)), weight, out=up.new_empty(inverse.numel()))
        total.add_(shift.view(inverse.shape).mul_(inverse), alpha=1 / len(weight))
    if d_summed is not None:
        total.add_(d_summed)
    sums = [total.to(dtype) for dtype in dict.fromkeys([summed.dtype, x_dtype])]
    return [*sums, d_weight, d_bias] if has_bias else [*sums, d_weight]


def _backward_shapes(*inputs: Any) -> list[Tensor]:
    _, _, summed, statistics, weight, has_bias, _, x_dtype, _ = inputs
    sums = [summed.new_empty(summed.shape, dtype=dtype) for dtype in dict.fromkeys([summed.dtype, x_dtype])]
    return sums + [statistics.new_empty(weight.shape) for _ in range(1 + has_bias)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    x, residual, weight, bias, _, centre, _, triton = inputs
    _, summed, statistics = output
    ctx.save_for_backward(x if residual is None else summed, statistics, weight)
    ctx.has_residual, ctx.has_bias = residual is not None, bias is not None
    ctx.options = centre, x.dtype, triton
    ctx.mark_non_differentiable(statistics, *([] if ctx.has_residual else [summed]))
    ctx.set_materialize_grads(False)


def _gradients(
    backward: Callable[..., list[Tensor]], ctx: Any, d_normed: Tensor | None, d_summed: Tensor | None, _: None
) -> tuple[Tensor | None, ...]:
    d_summed = d_summed if ctx.has_residual else None
    if d_normed is None:
        return d_summed, d_summed, *[None] * 6
    found = list(backward(d_normed, d_summed, *ctx.saved_tensors, ctx.has_bias, *ctx.options))
    d_bias = found.pop() if ctx.has_bias else None
    d_weight = found.pop()
    return found[-1], found[0] if ctx.has_residual else None, d_weight, d_bias, *[None] * 4


_operator, _eager = differentiable(
    "add_norm", _forward, _forward_shapes, _backward, _backward_shapes, _save, _gradients
)
