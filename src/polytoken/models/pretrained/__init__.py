"""Public pretrained models, loaded into the one backbone."""

from collections.abc import Callable
from pathlib import Path

import torch

from polytoken.models.model import Model
from polytoken.models.pretrained import bert, llama, vit
from polytoken.models.pretrained.checkpoint import CONFIG, Checkpoint, Imported

__all__ = ["CONFIG", "Checkpoint", "import_model"]

_FAMILIES: dict[str, Callable[[Checkpoint], Imported]] = {
    **dict.fromkeys(("llama", "mistral", "qwen2"), llama.convert),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), bert.convert),
    "dinov2": vit.convert_dinov2,
}


def import_model(name: str, fetch: Callable[[str], Path]) -> tuple[Model, Imported]:
    """`fetch` returns the path of one of the model's files, or raises `FileNotFoundError`."""
    try:
        checkpoint = Checkpoint(fetch)
        kind = checkpoint.config.get("model_type")
        convert = vit.convert_timm if "pretrained_cfg" in checkpoint.config else _FAMILIES.get(str(kind))
        if convert is None:
            raise ValueError(f"its architecture {kind!r} is not one of {', '.join(_FAMILIES)} or timm's ViT")
        imported = convert(checkpoint)
        checkpoint.check_all_used()
        with torch.random.fork_rng(devices=[]):
            model = Model(imported.config)
        missing = model.load_state_dict(imported.weights, strict=False, assign=True).missing_keys
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"cannot import {name}: its files do not fit its configuration ({error!r:.200})") from error
    except ValueError as error:
        raise ValueError(f"cannot import {name}: {error}") from error
    for key, weight in model.named_parameters():
        if key in missing and key.endswith(("bias", "bias.0")):  # the structural ones, and any that it has none of
            weight.data.zero_()
    return model.eval(), imported
