"""Choosing a device and a precision, and making a model fast to train on them."""

import copy
import logging
import os
from typing import Any

import torch
from torch import Tensor, nn

from polytoken.kernels import Plan, bucket
from polytoken.kernels.dispatch import uses_triton
from polytoken.models.model import Model
from polytoken.training.distribution import launched

PRECISIONS = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.bfloat16}

# Below this many activations a layer, a GPU finishes each kernel before the host has launched the next.
_LAUNCH_BOUND = 2**23
# Each model size, precision and mix of biases is one compilation. PyTorch stops compiling after 8 in a process.
_MOST_COMPILATIONS = 64


def choose_device(device: str | torch.device | None) -> torch.device:
    if launched() and torch.cuda.is_available() and str(device) in ("None", "cuda"):  # a GPU for each process
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.ones(1, device=device).cpu().to(device).device  # the round trip also refuses "meta"
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0].partition(". ")[0]
        raise ValueError(f"cannot use device {device!r}: {cause}") from error


def choose_precision(precision: str, device: torch.device) -> str:
    """Resolve "auto" to 16 bits where the hardware multiplies them natively, and to float32 elsewhere."""
    if precision in PRECISIONS:
        return precision
    if precision != "auto":
        raise ValueError(f"unknown precision {precision!r}; choose from auto, {', '.join(PRECISIONS)}")
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else "float32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, PRECISIONS[precision], enabled=precision != "float32")


def training_twin(model: Model, precision: str, compile: bool, batch_tokens: int) -> Model:
    """Return a model in training mode that shares its weights with `model`, which stays plain for scoring."""
    twin = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()}).train()
    if compile or precision == "fp8":  # 8-bit products need token counts divisible by 16
        twin.padded_size = lambda count: -(-count // 16) * 16
    if precision == "fp8":
        _multiply_in_fp8(twin.backbone, model.device)
    # Only the Triton plan lies wholly on the device. A CUDA graph of the other would replay one batch's schedule.
    if compile and uses_triton(model.device) and batch_tokens * model.config.backbone.width < _LAUNCH_BOUND:
        twin.padded_size = bucket
        _compile(twin.backbone, "reduce-overhead")  # one CUDA graph for each bucket
        torch._inductor.config.triton.cudagraph_dynamic_shape_warn_limit = None  # it advises what buckets already do
        # Marked at the model, since a large scene calls the backbone again while its first output is in use.
        twin.register_forward_pre_hook(lambda *_: torch.compiler.cudagraph_mark_step_begin())
    elif compile:
        for block in twin.backbone.blocks:  # they share one compilation
            _compile(block)
    return twin


def _compile(module: nn.Module, mode: str | None = None) -> None:
    """Compile a block or the backbone once for batches of every size.

    Left to find out which sizes vary, PyTorch compiles again as each of the plan's first changes.
    """
    compiled = torch.compile(_sized_by_input, mode=mode)
    vary = torch._dynamo.maybe_mark_dynamic

    def forward(*inputs: Any) -> Any:
        *by_token, bias = inputs
        for index, x in enumerate(by_token):
            if isinstance(x, Tensor):
                vary(x, 0)
            elif isinstance(x, Plan):
                for array in x.layout:
                    vary(array, list(range(array.ndim)))
                by_token[index] = x._replace(queries=0, keys=0, domains=0)  # a plain number cannot be marked
        with torch._dynamo.config.patch(recompile_limit=_MOST_COMPILATIONS):
            return compiled(module, *by_token, bias)

    module.forward = forward


def _sized_by_input(module: nn.Module, x: Tensor, *inputs: Any) -> Any:
    sized = [y._replace(queries=x.shape[0], keys=x.shape[0]) if isinstance(y, Plan) else y for y in inputs]
    return type(module).forward(module, x, *sized)


def _multiply_in_fp8(backbone: nn.Module, device: torch.device) -> None:
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)  # torchao's import uses a deprecated call
    try:
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('precision fp8 needs torchao: pip install ".[fp8]"') from error
    native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)
    convert_to_float8_training(backbone, config=Float8LinearConfig(emulate=not native))
