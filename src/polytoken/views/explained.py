"""Numbers laid over the pictures of a sample's sets, and the biases that each head has learnt."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from polytoken import views
from polytoken.tokens import TokenSet
from polytoken.views import charts
from polytoken.views.colours import STRONG, Look, Scale
from polytoken.views.picture import WIDTH, Picture, caption, flowed, framed, legend
from polytoken.views.shapes import INK, Text

MOST_LAYERS = 6  # of the distance bias
_NARROWEST = 425


class Overlay(NamedTuple):
    title: str
    note: str
    weights: np.ndarray  # [N] over all the sets
    counted: np.ndarray  # [N] those that set the scale: a start mark often takes most attention
    focus: int | None = None
    shown: Sequence[bool] | None = None  # by set


def draw(
    title: str,
    sets: Sequence[TokenSet],
    names: Sequence[Sequence[str]],
    overlays: Sequence[Overlay],
    below: Sequence[Picture],
) -> Picture:
    panels = flowed([_panel(sets, names, overlay) for overlay in overlays], 1.1 * WIDTH, 24)
    return framed(flowed([caption(title, 16, INK), panels, *below], gap=20))


def _panel(sets: Sequence[TokenSet], names: Sequence[Sequence[str]], overlay: Overlay) -> Picture:
    scale, start, pictures = (
        Scale.of(overlay.weights[overlay.counted] if overlay.counted.any() else overlay.weights),
        0,
        [],
    )
    for index, tokens in enumerate(sets):
        stop = start + len(tokens)
        focus = overlay.focus - start if overlay.focus is not None and start <= overlay.focus < stop else None
        if overlay.shown is None or overlay.shown[index]:
            kinds = views.relation_names(tokens, names[index])
            pictures.append(views.draw(Look(tokens, kinds, None, overlay.weights[start:stop], scale, focus)))
        start = stop
    key = [scale.bar()] * bool(pictures)
    return _section(overlay.title, overlay.note, [*pictures, *key])


def _section(title: str, note: str, parts: Sequence[Picture]) -> Picture:
    body = flowed(parts)
    words = caption(" ".join([note, *body.notes]), width=max(body.width, _NARROWEST))
    whole = flowed([caption(title, 14, INK), body, words], gap=8)
    return Picture(whole.width, whole.height, whole.shapes)


def biases(
    distances: np.ndarray | None, by_distance: np.ndarray | None, by_relation: Mapping[str, Mapping[str, np.ndarray]]
) -> list[Picture]:
    """Draw `by_distance` [layers, H, n], and each domain's [layers, H] for each relation."""
    parts = [] if distances is None or by_distance is None else [_distance_bias(distances, by_distance)]
    parts += [_relation_bias(domain, table) for domain, table in by_relation.items() if table]
    return parts or [caption("No distance or relation bias applies to this input.")]


def _distance_bias(distances: np.ndarray, bias: np.ndarray) -> Picture:
    depth, heads, _ = bias.shape
    layers, span = np.unique(np.linspace(0, depth - 1, MOST_LAYERS).round().astype(int)), charts.limits(bias)
    colours = [STRONG[head % len(STRONG)] for head in range(heads)]
    plots = [
        charts.lines(f"layer {layer}", "distance", distances, list(zip(colours, bias[layer], strict=True)), span)
        for layer in layers
    ]
    key = legend({f"head {head}": colour for head, colour in enumerate(colours)})
    note = "What a head adds to the score of two tokens, by their distance in the input's units."
    note += f" {depth - len(layers)} layers are left out." * (len(layers) < depth)
    return _section("Distance bias", note, [flowed(plots, WIDTH), key])


def _relation_bias(domain: str, by_name: Mapping[str, np.ndarray]) -> Picture:
    bias = np.stack(list(by_name.values()))  # [relations, layers, H]
    scale, (_, depth, heads) = Scale.of(np.append(bias, 0)), bias.shape
    side, flat = min((WIDTH - 140) / (depth * heads), 40), bias.reshape(len(bias), -1)
    texts = [[f"{value:.1f}" for value in row] for row in flat.round(1) + 0.0]
    table = charts.shaded_table(
        list(by_name), [str(head) for head in range(heads)] * depth, flat / scale.top, texts, side
    )
    left, word = table.width - side * depth * heads, "layer " * (side * heads > 50)
    layers = [
        Text(left + (layer + 0.5) * side * heads, 11, f"{word}{layer}", anchor="middle") for layer in range(depth)
    ]
    grid = flowed([Picture(table.width, 14, layers), table], gap=0)
    note = "What a head, one a column, adds to the score of two tokens so related."
    return _section(f"Relation bias, {domain}", note, [grid, scale.bar()])
