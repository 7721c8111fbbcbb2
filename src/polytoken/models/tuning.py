"""Which of a started model's weights go on learning."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from polytoken.layers.linear import Linear
from polytoken.models.model import Model

TUNINGS = ("full", "frozen", "lora")


@contextmanager
def tuning(model: Model, how: str, rank: int, domains: Collection[str]) -> Iterator[None]:
    """Unless `how` is "full", hold the backbone and the encoders of `domains` still. Leaves a plain model."""
    layers = [module for module in model.backbone.modules() if isinstance(module, Linear)]
    if how != "full":
        for weight in model.core_weights(domains):
            weight.requires_grad_(False)
    for layer in layers if how == "lora" else ():
        layer.add_adapter(rank)
    yield
    for layer in layers:
        layer.merge_adapter()
    model.requires_grad_(True)
