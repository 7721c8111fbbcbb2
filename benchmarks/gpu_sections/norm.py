"""Residual add + norm + cast beside PyTorch, `torch.compile`, Liger and a plain copy."""

from functools import partial
from importlib.util import find_spec

import torch

from gpu_sections.harness import (
    DEVICE,
    DTYPE,
    NONE,
    TOY,
    Section,
    attempt,
    compiled,
    ms,
    ran,
    require_close,
    seconds,
    times,
    verdict,
)
from polytoken.kernels import add_norm
from polytoken.profiling.device import device_seconds
from polytoken.profiling.operations import norm_work, unfused_add_norm

SIZES = [(1024, 128), (65536, 128), (16384, 512), (2048, 4096), (16384, 4096), (8192, 8192)]
FLOAT32_STREAM_SIZES = [(1024, 128), (16384, 768), (16384, 4096)]


def is_large(rows, width):
    return rows * width >= 2048 * 4096


def liger(x, residual, weight):
    from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction

    return LigerFusedAddRMSNormFunction.apply(x, residual, weight, 1e-6)


def time_norm(norm, x, residual):
    """Return the seconds on the device, and with launching."""
    weight = residual.new_ones(x.shape[1])
    run = norm_work(norm, x, residual).run
    leaves = [tensor.detach().requires_grad_() for tensor in (x, residual, weight)]
    require_close(norm(*leaves)[0], add_norm(x, residual, weight)[0])
    return seconds(run, timer=device_seconds), seconds(run)


def compare(rows, width, float32_stream):
    stream = torch.float32 if float32_stream else DTYPE
    x, residual = (torch.randn(2 if TOY else rows, width, device=DEVICE, dtype=dtype) for dtype in (DTYPE, stream))
    ours = time_norm(add_norm, x, residual)
    peers = [attempt(time_norm, norm, x, residual) for norm in (unfused_add_norm, compiled(unfused_add_norm))]
    if float32_stream or TOY:  # Liger's kernel does not run in the interpreter
        peers.append(NONE)
    else:
        peers.append(attempt(time_norm, liger, x, residual) if find_spec("liger_kernel") else "not installed")
    # With one dtype, the gradients of x and of the residual are one tensor.
    moved = norm_work(add_norm, x, residual).bytes - x.nbytes * (x.dtype == stream)
    source, copy = torch.zeros(2, int(moved) // 8, device=DEVICE)
    share = seconds(lambda: copy.copy_(source), timer=device_seconds) / ours[0]
    speed_ups = [min((peer[n] / ours[n] for peer in peers if ran(peer)), default=None) for n in (0, 1)]
    met = verdict(*(ratio and ratio >= 1 for ratio in speed_ups), share >= 0.85 or not is_large(rows, width))
    cells = [" / ".join(map(ms, way)) if ran(way) else way for way in (ours, *peers)]
    return [*cells, " / ".join(map(times, speed_ups)), f"{share:.0%}", met]


def row(rows, width, float32_stream=False):
    name = f"{rows:,} × {width:,}" + ", float32 stream" * float32_stream
    target = "≥ 1x" + "; ≥ 85% of a copy" * is_large(rows, width)
    return name, (target, partial(compare, rows, width, float32_stream))


SECTIONS = {
    "norm": Section(
        "Residual add + norm + cast",
        "A cell is the time on the device from a cold cache / the time of calls in a row, launching included. The "
        "copy moves the bytes that the two passes must. Liger runs if `liger-kernel` is installed, and has no float32 "
        "stream under a bf16 branch, which is what the model uses.",
        ["polytoken", "PyTorch", "`torch.compile`", "Liger", "speed-up", "share of a copy's bandwidth", "met"],
        dict([row(*size) for size in SIZES] + [row(*size, True) for size in FLOAT32_STREAM_SIZES]),
    )
}
