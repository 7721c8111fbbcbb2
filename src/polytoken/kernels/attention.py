"""Packed attention with a learned distance bias and a learned relation bias: checks, dispatch and the operator.

score[h, i, j] = q_i . k_j / sqrt(K) + sum_n coefficients[h, n] * u**(n + 1) + sum table[domain_i, h, kinds(i, j)]
u = 1 / sqrt(1 + |p_i - p_j|**2 / radii[h]**2)        for lo[i] <= j < hi[i]
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from polytoken.kernels import attention_torch
from polytoken.kernels.dispatch import differentiable
from polytoken.kernels.groups import Groups
from polytoken.kernels.plan import Plain, Plan
from polytoken.kernels.reference import KINDS, POWERS
from polytoken.kernels.tiles import Tiles

WIDEST_HEAD = 256  # of the Triton kernels and of PyTorch's


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    plan: Plan,
    *,
    radii: Tensor | None = None,
    coefficients: Tensor | None = None,
    table: Tensor | None = None,
) -> Tensor:
    """Attend as planned: q [Tq, H, K] and k, v [Tk, Hkv, K] give [Tq, H, K] in v's dtype.

    `radii` [H] and `coefficients` [H, 4] are the distance bias, and `table` [G, H, 16] is the relation bias. A bias
    applies when both the plan and this call have its parts; otherwise its parameter gets no gradient.
    """
    if not plan.has_coords or coefficients is None:
        radii = coefficients = None
    if not plan.has_edges:
        table = None
    _check(q, k, v, plan, radii, coefficients, table)
    q, k = q.to(v.dtype), k.to(v.dtype)  # Under autocast, RoPE or a norm may have left them in float32.
    if plan.plain is not None and _suits_flash(q):
        return _flash(q, k, v, plan.plain)
    inputs = (q, k, v, radii, coefficients, table, list(plan.layout), isinstance(plan.layout, Tiles))
    return (_operator if torch.compiler.is_compiling() else _eager)(*inputs)[0]


def _check(
    q: Tensor, k: Tensor, v: Tensor, plan: Plan, radii: Tensor | None, coefficients: Tensor | None, table: Tensor | None
) -> None:
    if q.ndim != 3 or k.ndim != 3 or k.shape != v.shape or q.shape[2] != k.shape[2] or q.shape[1] % k.shape[1]:
        shapes = ", ".join(str(list(x.shape)) for x in (q, k, v))
        raise ValueError(f"q, k and v must be [Tq, H, K] and twice [Tk, Hkv, K], with Hkv dividing H, not {shapes}")
    if q.shape[0] != plan.queries or k.shape[0] != plan.keys:
        raise ValueError(f"the plan is for {plan.queries} queries and {plan.keys} keys, not {len(q)} and {len(k)}")
    if plan.layout[1].device != q.device:
        raise ValueError(f"the plan is on {plan.layout[1].device}, but q is on {q.device}")
    heads = q.shape[1]
    if coefficients is not None and (radii is None or radii.shape != (heads,) or coefficients.shape != (heads, POWERS)):
        raise ValueError(f"the distance bias needs radii [{heads}] and coefficients [{heads}, {POWERS}]")
    # `domains` varies from batch to batch, and compiled code that read it would be compiled again.
    if table is not None and (
        table.shape[1:] != (heads, KINDS) or (not torch.compiler.is_compiling() and len(table) < plan.domains)
    ):
        raise ValueError(f"table must be [{plan.domains} or more, {heads}, {KINDS}], not {list(table.shape)}")
    if isinstance(plan.layout, Tiles) and (v.dtype == torch.float64 or q.shape[2] > WIDEST_HEAD):
        raise ValueError(f"plan with triton=False for float64, or for heads wider than {WIDEST_HEAD}")


def _suits_flash(q: Tensor) -> bool:
    if q.device.type == "cpu":
        return True
    fits = q.dtype in (torch.float16, torch.bfloat16) and q.shape[2] % 8 == 0 and q.shape[2] <= WIDEST_HEAD
    # On a GPU their backward pass adds floats atomically.
    return fits and not torch.are_deterministic_algorithms_enabled()


def _flash(q: Tensor, k: Tensor, v: Tensor, plain: Plain) -> Tensor:
    offsets, longest, causal = plain
    group = q.shape[1] // k.shape[1]
    if (offsets.shape[0] - 1) * longest == q.shape[0]:
        q, k, v = (x.unflatten(0, (-1, longest)).transpose(1, 2) for x in (q, k, v))
        out = scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=bool(group > 1))
        return out.transpose(1, 2).flatten(0, 1)
    from torch.nn.attention.varlen import varlen_attn

    if group > 1:  # torch 2.11 has no grouped heads here
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    window = (-1, 0) if causal else (-1, -1)
    result = varlen_attn(q, k, v, offsets, offsets, longest, longest, window_size=window)
    assert isinstance(result, Tensor)
    return result


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    radii: Tensor | None,
    coefficients: Tensor | None,
    table: Tensor | None,
    layout: list[Tensor],
    tiled: bool,
) -> tuple[Tensor, Tensor]:
    """Return the output, and what the backward pass needs."""
    if tiled:
        from polytoken.kernels import attention_triton

        return attention_triton.forward(q, k, v, radii, coefficients, table, Tiles(*layout))
    with torch.autocast(q.device.type, enabled=False):
        return attention_torch.forward(q, k, v, radii, coefficients, table, Groups(*layout))


def _forward_shapes(q: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
    *_, layout, tiled = inputs
    if tiled:
        return q.new_empty(q.shape), q.new_empty(q.shape[1], q.shape[0], dtype=torch.float32)
    return q.new_empty(q.shape), attention_torch.new_saved(q, Groups(*layout))


def _backward(
    d_out: Tensor,
    out: Tensor,
    saved: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    radii: Tensor | None,
    coefficients: Tensor | None,
    table: Tensor | None,
    layout: list[Tensor],
    tiled: bool,
) -> list[Tensor]:
    """Return the gradients of q, k and v, and then of the coefficients and the table where those are given."""
    if tiled:
        from polytoken.kernels import attention_triton

        return attention_triton.backward(d_out, out, saved, q, k, v, radii, coefficients, table, Tiles(*layout))
    with torch.autocast(q.device.type, enabled=False):
        return attention_torch.backward(d_out, out, saved, q, k, v, radii, coefficients, table, Groups(*layout))


def _backward_shapes(*inputs: Any) -> list[Tensor]:
    q, k, v, _, coefficients, table = inputs[3:9]
    return [x.new_empty(x.shape) for x in (q, k, v, coefficients, table) if x is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, layout, ctx.tiled = inputs
    ctx.save_for_backward(*output, *tensors, *layout)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(backward: Callable[..., list[Tensor]], ctx: Any, d_out: Tensor | None, _: None) -> tuple[Any, ...]:
    out, saved, q, k, v, radii, coefficients, table, *layout = ctx.saved_tensors
    d_out = torch.zeros_like(out) if d_out is None else d_out
    found = iter(backward(d_out, out, saved, q, k, v, radii, coefficients, table, layout, ctx.tiled))
    gradients = [None if x is None else next(found) for x in (q, k, v, None, coefficients, table)]
    # The operator wants a gradient for each tensor of a list, and autograd.Function one for the list.
    return *gradients, None if backward is _backward else [None] * len(layout), None


_operator, _eager = differentiable(
    "attention", _forward, _forward_shapes, _backward, _backward_shapes, _save, _gradients
)
