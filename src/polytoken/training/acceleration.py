"""Choosing a device and a precision, and making a model fast to train on them."""

import copy

import torch
from torch import nn

from polytoken.models.model import Model

PRECISIONS = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.bfloat16}

# Below this many activations a layer, a GPU finishes each kernel before the host has launched the next.
_LAUNCH_BOUND = 2**23


def choose_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"cannot use device {device!r}: {str(error).splitlines()[0]}") from error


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
    twin.bucketed = compile or precision == "fp8"  # 8-bit products need token counts divisible by 16
    if precision == "fp8":
        _multiply_in_fp8(twin.backbone, model.device)
    if compile and model.device.type == "cuda" and batch_tokens * model.config.backbone.width < _LAUNCH_BOUND:
        twin.backbone.compile(mode="reduce-overhead")  # one CUDA graph for each bucket
    elif compile:
        for block in twin.backbone.blocks:  # they share one compilation
            block.compile()
    return twin


def _multiply_in_fp8(backbone: nn.Module, device: torch.device) -> None:
    try:
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('precision fp8 needs torchao: pip install ".[fp8]"') from error
    native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)
    convert_to_float8_training(backbone, config=Float8LinearConfig(emulate=not native))
