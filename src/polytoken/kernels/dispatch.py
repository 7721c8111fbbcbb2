"""Which implementation a device gets."""

from functools import cache
from importlib.util import find_spec

import torch


def backend(device: torch.device | str) -> str:
    """Return "triton", or "pytorch" followed by the reason why Triton is not used."""
    obstacle = _obstacle(torch.device(device))
    return f"pytorch ({obstacle})" if obstacle else "triton"


@torch.compiler.assume_constant_result
def uses_triton(device: torch.device) -> bool:
    return _obstacle(device) is None


@cache
def _obstacle(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"the Triton kernels need a CUDA device, not {device.type}"
    if not torch.cuda.is_available():
        return "no CUDA device is available"
    if find_spec("triton") is None:
        return "Triton is not installed"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "the Triton kernels need compute capability 8.0 or later"
    return None
