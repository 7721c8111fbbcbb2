"""Encoders turn a token's content into a vector: `encoder(content) -> [n, D]`."""

from collections.abc import Callable

from torch import nn

from polytoken.encoders.grid import GridEncoder
from polytoken.encoders.groups import GroupEncoder
from polytoken.encoders.patches import PatchEncoder
from polytoken.encoders.tables import TableEncoder
from polytoken.registry import Layout, get_domain

_BUILT_IN: dict[str, Callable[[Layout, int], nn.Module]] = {
    "default": TableEncoder,
    "patches": PatchEncoder,
    "grid": GridEncoder,
    "groups": GroupEncoder,
}


def create_encoder(domain: str, layout: Layout, width: int) -> nn.Module:
    build = get_domain(domain).encoder if layout.encoder is None else _BUILT_IN.get(layout.encoder)
    if build is None:
        raise ValueError(
            f"{domain} has no encoder {layout.encoder!r}; give a function or one of {', '.join(_BUILT_IN)}"
        )
    return build(layout, width)
