"""Text, code, images, 3D shapes and molecules as token sets, read by one Transformer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polytoken import testing
    from polytoken.batch import Batch, pack
    from polytoken.memory import Memory
    from polytoken.models.model import create_model
    from polytoken.recipes import Recipe
    from polytoken.registry import domains, register, tokenize, tokenize_many
    from polytoken.run import Run, VerificationError, fit, fit_joint, load
    from polytoken.tokenizers.robot import Episode, next_actions, read_episodes
    from polytoken.tokenizers.text import Vocabulary, train_vocabulary
    from polytoken.tokens import TokenSet
    from polytoken.training.schedule import Schedule

__all__ = [
    "Batch",
    "Episode",
    "Memory",
    "Recipe",
    "Run",
    "Schedule",
    "TokenSet",
    "VerificationError",
    "Vocabulary",
    "create_model",
    "domains",
    "fit",
    "fit_joint",
    "load",
    "next_actions",
    "pack",
    "read_episodes",
    "register",
    "testing",
    "tokenize",
    "tokenize_many",
    "train_vocabulary",
]

# Importing torch takes seconds, so each name is imported when it is first used.
_HOMES = {
    "batch": ("Batch", "pack"),
    "memory": ("Memory",),
    "models.model": ("create_model",),
    "recipes": ("Recipe",),
    "registry": ("domains", "register", "tokenize", "tokenize_many"),
    "run": ("Run", "VerificationError", "fit", "fit_joint", "load"),
    "tokenizers.robot": ("Episode", "next_actions", "read_episodes"),
    "tokenizers.text": ("Vocabulary", "train_vocabulary"),
    "tokens": ("TokenSet",),
    "training.schedule": ("Schedule",),
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("polytoken.testing")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"polytoken.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'polytoken' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
