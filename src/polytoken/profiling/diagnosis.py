"""What this installation runs on, and why."""

import os
import platform
from importlib import metadata

import numpy as np
import torch

from polytoken.batch import pack
from polytoken.datasets.cache import cache_folder
from polytoken.kernels import backend
from polytoken.layers.config import BackboneConfig
from polytoken.models.model import Model, ModelConfig
from polytoken.profiling.device import describe
from polytoken.profiling.stand_ins import stand_in
from polytoken.registry import BUILT_IN, Layout, domains
from polytoken.training.acceleration import choose_device, choose_precision

_TOLERANCE = 1e-2  # a GPU may multiply float32 with fewer digits
_EXTRAS = {"graph": "torch-geometric", "cad": "cadquery-ocp-novtk", "memory": "lancedb", "fp8": "torchao"}


def diagnose(device: str | None = None) -> dict[str, str]:
    """Return the facts that `polytoken doctor` prints, by name."""
    chosen = choose_device(device)
    libraries = (
        f"{name} {_version(name) or 'is not installed'}" for name in ("polytoken", "torch", "triton", "tokenizers")
    )
    facts = {
        "software": ", ".join([f"Python {platform.python_version()}", *libraries]),
        "device": describe(chosen) + (f" ({_why_no_gpu()})" if device is None and chosen.type == "cpu" else ""),
        "kernels": backend(chosen),
        "precision": choose_precision("auto", chosen),
        "kernel check": _check_kernels(chosen),
        "token cache": str(cache_folder()),
        "plug-ins": ", ".join(name for name in domains() if name not in BUILT_IN) or "none",
    }
    for extra, library in _EXTRAS.items():
        found = _version(library)
        facts[f"extra {extra}"] = f"{library} {found}" if found else f'not installed: pip install ".[{extra}]"'
    return facts


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _why_no_gpu() -> str:
    if torch.backends.mps.is_available():
        return "Apple's GPU is not chosen by default"
    if torch.version.cuda is None:
        return "this build of PyTorch has no CUDA"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    return f"no NVIDIA GPU with a driver for CUDA {torch.version.cuda} was found"


def _check_kernels(device: torch.device) -> str:
    """Compare a small model with both biases on `device` with the same in float64 on the CPU."""
    layout = Layout(id_sizes=(8,), axes=1, relations=("a", "b"))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = Model(ModelConfig(backbone=BackboneConfig(depth=1, width=64, heads=2), layouts={"any": layout}))
    rng = np.random.default_rng(0)
    batch = pack([stand_in("any", layout, length, rng, degree=3, coords=True) for length in (5, 70)])
    try:
        with torch.no_grad():
            got = model.to(device)(batch).tokens.cpu()
            error = float((got - model.to("cpu", torch.float64)(batch).tokens).abs().max())
    except Exception as failure:  # whatever a driver or a compiler raises is the diagnosis
        return f"failed: {type(failure).__name__}: {failure!s:.300}"
    return f"{'passed' if error < _TOLERANCE else 'failed'}: the largest difference from float64 is {error:.0e}"
