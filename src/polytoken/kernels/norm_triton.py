"""Triton kernels of `add_norm`. Each byte is read or written once, and a program takes several narrow rows."""

from functools import cache

import torch
import triton
import triton.language as tl

TILE = 2048  # values that a program holds at once, unless one row is wider


@triton.jit
def _load(BASE, row, stride, column, inside):
    return tl.load(BASE + row[:, None] * stride + column[None, :], inside, 0.0).to(tl.float32)


@triton.jit
def _store(BASE, row, column, inside, value, D: tl.constexpr):
    tl.store(BASE + row[:, None] * D + column[None, :], value.to(BASE.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["rows"])
def _forward(
    X, RESIDUAL, WEIGHT, BIAS, NORMED, SUMMED, STATISTICS, x_stride, residual_stride, rows, eps,
    D: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr, CENTRE: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = tl.arange(0, COLUMNS)
    inside = (row < rows)[:, None] & (column < D)[None, :]
    y = _load(X, row, x_stride, column, inside)
    if RESIDUAL is not None:
        y += _load(RESIDUAL, row, residual_stride, column, inside)
        # The backward pass sees only the rounded sum.
        y = y.to(SUMMED.dtype.element_ty).to(tl.float32)
        _store(SUMMED, row, column, inside, y, D)
    mean = tl.zeros([ROWS], tl.float32)
    if CENTRE:
        mean = tl.sum(y, 1) / D
        y = tl.where(inside, y - mean[:, None], 0.0)
    inverse = tl.rsqrt(tl.sum(y * y, 1) / D + eps)
    tl.store(STATISTICS + row, mean, row < rows)
    tl.store(STATISTICS + rows + row, inverse, row < rows)
    y = y * inverse[:, None] * tl.load(WEIGHT + column, column < D, 0.0).to(tl.float32)[None, :]
    if BIAS is not None:
        y += tl.load(BIAS + column, column < D, 0.0).to(tl.float32)[None, :]
    _store(NORMED, row, column, inside, y, D)


@triton.jit(do_not_specialize=["rows", "steps"])
def _backward(
    D_NORMED, D_SUMMED, SUMMED, STATISTICS, WEIGHT, D_RESIDUAL, D_X, D_WEIGHT, D_BIAS,
    d_normed_stride, d_summed_stride, summed_stride, rows, steps,
    D: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr, CENTRE: tl.constexpr,
):  # fmt: skip
    """A program sums the parameters' gradients over its own rows, so that no atomics are needed."""
    program = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, COLUMNS)
    weight = tl.load(WEIGHT + column, column < D, 0.0).to(tl.float32)[None, :]
    d_weight = tl.zeros([ROWS, COLUMNS], tl.float32)
    d_bias = tl.zeros([ROWS, COLUMNS], tl.float32)
    for step in range(steps):
        row = (program * steps + step) * ROWS + tl.arange(0, ROWS)
        inside = (row < rows)[:, None] & (column < D)[None, :]
        up = _load(D_NORMED, row, d_normed_stride, column, inside)
        y = _load(SUMMED, row, summed_stride, column, inside)
        inverse = tl.load(STATISTICS + rows + row, row < rows, 0.0)[:, None]
        if CENTRE:
            y -= tl.load(STATISTICS + row, row < rows, 0.0)[:, None]
        y *= inverse
        d_weight += up * y
        if D_BIAS is not None:
            d_bias += up
        up *= weight
        total = up - y * (tl.sum(up * y, 1) / D)[:, None]
        if CENTRE:
            total -= (tl.sum(up, 1) / D)[:, None]
        total *= inverse
        if D_SUMMED is not None:
            total += _load(D_SUMMED, row, d_summed_stride, column, inside)
        _store(D_RESIDUAL, row, column, inside, total, D)
        if D_X is not None:
            _store(D_X, row, column, inside, total, D)
    tl.store(D_WEIGHT + program * D + column, tl.sum(d_weight, 0), column < D)
    if D_BIAS is not None:
        tl.store(D_BIAS + program * D + column, tl.sum(d_bias, 0), column < D)


def _matrix(x):
    """Return x as [rows, D] with adjacent columns, and the stride of its rows."""
    if x is None:
        return None, 0
    x = x.reshape(-1, x.shape[-1])
    x = x if x.stride(1) == 1 else x.contiguous()
    return x, x.stride(0)


@cache
def _shape(width):
    columns = triton.next_power_of_2(width)
    rows = max(1, TILE // columns)
    return {"D": width, "COLUMNS": columns, "ROWS": rows, "num_warps": min(16, rows * columns // 512)}


@cache
def _processors(device):
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


def forward(x, residual, weight, bias, eps, centre, normed, summed, statistics):
    """Fill `normed`, `summed` and `statistics`."""
    (x, x_stride), (residual, residual_stride) = _matrix(x), _matrix(residual)
    shape = _shape(x.shape[1])
    if len(x):
        with torch.cuda.device_of(x):
            _forward[(triton.cdiv(len(x), shape["ROWS"]),)](
                x, residual, weight.contiguous(), None if bias is None else bias.contiguous(),
                normed, None if residual is None else summed, statistics,
                x_stride, residual_stride, len(x), eps, CENTRE=centre, **shape,
            )  # fmt: skip


def backward(d_normed, d_summed, summed, statistics, weight, has_bias, centre, x_dtype):
    sums = [summed.new_empty(summed.shape, dtype=dtype) for dtype in dict.fromkeys([summed.dtype, x_dtype])]
    inputs, strides = zip(*map(_matrix, (d_normed, d_summed, summed)), strict=True)
    rows, width = inputs[0].shape
    shape = _shape(width)
    # Sixteen warps a processor are resident at once, and more programs would only mean more partial sums.
    tiles = triton.cdiv(rows, shape["ROWS"])
    steps = max(1, triton.cdiv(tiles, _processors(summed.device) * 16 // shape["num_warps"]))
    programs = triton.cdiv(tiles, steps)
    partials = [statistics.new_empty(programs, width) for _ in range(1 + has_bias)]
    if rows:
        with torch.cuda.device_of(summed):
            _backward[(programs,)](
                *inputs, statistics, weight.contiguous(), sums[0], sums[1] if len(sums) > 1 else None,
                partials[0], partials[1] if has_bias else None, *strides, rows, steps, CENTRE=centre, **shape,
            )  # fmt: skip
    return sums + [partial.sum(0) for partial in partials]
