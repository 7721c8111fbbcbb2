"""Which implementation a device gets, and how an implementation becomes an operator."""

import os
import shutil
import sysconfig
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

_NO_LAUNCHER = "Triton needs gcc or clang and the Python headers"


def backend(device: torch.device | str) -> str:
    """Return "triton", or "pytorch" followed by the reason why Triton is not used."""
    obstacle = _obstacle(torch.device(device))
    return f"pytorch ({obstacle})" if obstacle else "triton"


def uses_triton(device: torch.device) -> bool:
    return _obstacle(device) is None


# What torch.compiler.assume_constant_result does, without its second-long import of the compiler.
uses_triton._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _obstacle(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"the Triton kernels need a CUDA device, not {device.type}"
    if not torch.cuda.is_available():
        return "no CUDA device is available"
    if torch.version.hip:
        return "the Triton kernels are written for NVIDIA devices"
    if find_spec("triton") is None:
        return "Triton is not installed"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "the Triton kernels need compute capability 8.0 or later"
    # Triton builds its own launcher when first used. Without the means, the PyTorch path still runs on the device.
    has_compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not (has_compiler and Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists()):
        warnings.warn(f"using the slower PyTorch kernels: {_NO_LAUNCHER}", stacklevel=1)
        return _NO_LAUNCHER
    return None


def differentiable(
    name: str,
    forward: Callable[..., Any],
    forward_shapes: Callable[..., Any],
    backward: Callable[..., Any],
    backward_shapes: Callable[..., Any],
    save: Callable[..., None],
    gradients: Callable[..., Any],
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Register the operators polytoken::NAME and polytoken::NAME_backward.

    Return the first, for compiled code, and its twin for eager code, where the dispatcher would cost more than a
    small kernel. `gradients(backward, ctx, *upstream)` calls the given form of `backward` on what `save` kept.
    """
    operator = torch.library.custom_op(f"polytoken::{name}", forward, mutates_args=())
    backward_operator = torch.library.custom_op(f"polytoken::{name}_backward", backward, mutates_args=())
    operator.register_fake(forward_shapes)
    backward_operator.register_fake(backward_shapes)
    operator.register_autograd(partial(gradients, backward_operator), setup_context=save)

    def run(ctx: Any, *inputs: Any) -> Any:
        output = forward(*inputs)
        save(ctx, inputs, output)
        return output

    run_backward = torch.autograd.function.once_differentiable(partial(gradients, backward))
    methods = {"forward": staticmethod(run), "backward": staticmethod(run_backward)}
    twin: Any = type(name, (torch.autograd.Function,), methods)
    return operator, twin.apply
