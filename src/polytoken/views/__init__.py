"""Pictures of token sets. A view draws shapes once, and a `Picture` shows them in a notebook, a page or a file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from polytoken.registry import domains, get_domain
from polytoken.tokens import MAX_RELATIONS, TokenSet
from polytoken.views import code, general, image, molecule, space, text
from polytoken.views.colours import Look, Scale
from polytoken.views.picture import Picture, caption, flowed, framed
from polytoken.views.shapes import INK

__all__ = ["Look", "Picture", "draw", "plot", "relation_names"]

# Each returns None for tokens that lack what it needs.
_VIEWS = {
    "text": text.draw,
    "code": code.draw,
    "image": image.draw,
    "points": space.draw_groups,
    "molecule": molecule.draw,
}


def draw(look: Look) -> Picture:
    """Return the tokens in their domain's own form, with no title."""
    view = _VIEWS.get(look.tokens.domain)
    return (view(look) if view else None) or general.draw(look)


def plot(
    tokens: TokenSet, weights: Any = None, relations: Sequence[str] | None = None, names: Sequence[str] | None = None
) -> Picture:
    """See `TokenSet.plot`. `names` are those of the kinds of relation, where the caller knows the options."""
    names = relation_names(tokens, names)
    relations = [relations] if isinstance(relations, str) else relations
    if unknown := [name for name in relations or () if name not in names]:
        held = [] if tokens.relations is None else [names[kind] for kind in tokens.relations.unique().tolist()]
        raise ValueError(f"there is no relation {unknown[0]!r}; these tokens have: {', '.join(held) or 'none'}")
    scale, key = Scale(), []
    if weights is not None:
        weights = np.asarray(weights.detach().cpu().double() if torch.is_tensor(weights) else weights, np.float64)
        if weights.shape != (len(tokens),) or not np.isfinite(weights).all():
            raise ValueError(f"weights must be {len(tokens):,} finite numbers, one a token")
        scale = Scale.of(weights)
        key = [scale.bar()]
    title = f"{tokens.domain}: {len(tokens):,} token{'s' * (len(tokens) > 1)}"
    return framed(flowed([caption(title, 14, INK), draw(Look(tokens, names, relations, weights, scale)), *key]))


def relation_names(tokens: TokenSet, declared: Sequence[str] | None = None) -> list[str]:
    """Return a name for every kind. Tokens do not know their options, so the default names hold only if those fit."""
    if declared is None and tokens.relations is not None and tokens.domain in domains():
        domain = get_domain(tokens.domain)
        declared = domain.declared.get("relations", ())
        if callable(declared):
            declared = ()
            if set(domain.option_names) <= set(domain.defaults):
                layout = domain.layout()
                fits = len(layout.id_sizes) == (0 if tokens.ids is None else tokens.ids.shape[1])
                declared = layout.relations if fits else ()
    declared = declared or ()
    return [*declared, *(f"relation {kind}" for kind in range(len(declared), MAX_RELATIONS))]
