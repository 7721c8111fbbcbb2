"""What `profile` and `trace` look at: a preset or a run."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from polytoken.layers.config import PRESETS

if TYPE_CHECKING:
    from polytoken.run import Run

Subject: TypeAlias = "str | os.PathLike[str] | Run"


def as_run(model: Subject) -> "Run | None":
    """Return None for a preset's name."""
    if isinstance(model, str) and model in PRESETS:
        return None

    from polytoken.run import Run, load
    from polytoken.run.hub import is_hub_name

    if isinstance(model, str | os.PathLike) and (Path(model).is_dir() or is_hub_name(model)):
        return load(model, device="cpu")
    if not isinstance(model, Run):
        raise ValueError(f"{model} is neither a preset ({', '.join(PRESETS)}) nor the folder of a run")
    return model


def positive(name: str, value: int | None, default: int) -> int:
    if value is not None and not (isinstance(value, int) and value > 0):
        raise ValueError(f"{name} must be a positive whole number, not {value!r}")
    return value or default
