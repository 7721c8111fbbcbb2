"""Text, code, images, 3D shapes and molecules as token sets, read by one Transformer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polytoken.batch import Batch, pack
    from polytoken.models.model import create_model
    from polytoken.registry import domains, register, tokenize, tokenize_many
    from polytoken.run import Run, fit, fit_joint, load
    from polytoken.tokenizers.text import Vocabulary, train_vocabulary
    from polytoken.tokens import TokenSet

__all__ = [
    "Batch",
    "Run",
    "TokenSet",
    "Vocabulary",
    "create_model",
    "domains",
    "fit",
    "fit_joint",
    "load",
    "pack",
    "register",
    "tokenize",
    "tokenize_many",
    "train_vocabulary",
]

# Importing torch takes seconds, so each name is imported when it is first used.
_HOMES = {
    "batch": ("Batch", "pack"),
    "models.model": ("create_model",),
    "registry": ("domains", "register", "tokenize", "tokenize_many"),
    "run": ("Run", "fit", "fit_joint", "load"),
    "tokenizers.text": ("Vocabulary", "train_vocabulary"),
    "tokens": ("TokenSet",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"polytoken.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'polytoken' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
