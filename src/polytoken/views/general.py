"""A picture of any domain, from whatever its tokens have: places, relations, features and labels."""

from dataclasses import replace

import numpy as np

from polytoken.views import space
from polytoken.views.colours import PALE, STRONG, Look
from polytoken.views.lettering import shortened
from polytoken.views.picture import WIDTH, Picture, flowed
from polytoken.views.shapes import Outline, Shape, box, polyline
from polytoken.views.text import chips

MOST_NODES = 400  # laying a graph out takes their square
_MOST_LABELS, _LABELS_BELOW, _LETTERS_BELOW = 600, 40, 260
_MOST_VALUES, _TRACE_HEIGHT = 4000, 130
_LAYOUT_ROUNDS, _NEARBY = 60, 8


def draw(look: Look) -> Picture:
    figure = _placed(look) or _linked(look) or _traced(look)
    if figure and look.small:
        return figure
    rows = look.stretch(_LABELS_BELOW if figure or look.small else _MOST_LABELS)
    labels = [([row], shortened(look.label(row), 40)) for row in rows.tolist()]
    if figure and len(rows) < len(look.tokens):  # they are only a sample, and long ones would dwarf the figure
        rows = look.stretch(min(len(rows), _LETTERS_BELOW // max(len(label) + 1 for _, label in labels)))
        labels = [([row], shortened(look.label(row), 40)) for row in rows.tolist()]
    listed, _ = chips(look, labels, look.colours(rows, PALE, _kinds(look, rows)))
    notes = look.left_out(rows)
    if figure and notes:
        notes = [f"The labels are those of tokens {rows[0]:,} to {rows[-1]:,}."]
    return flowed([*filter(None, [figure]), replace(listed, notes=notes)])


def _kinds(look: Look, rows: np.ndarray) -> np.ndarray | None:
    ids = look.tokens.ids
    return None if ids is None or not ids.shape[1] else ids.numpy()[rows, 0].astype(np.int64)


def _scene(look: Look, rows: np.ndarray, places: np.ndarray, sampled: bool = False) -> Picture:
    places = np.pad(places, ((0, 0), (0, 3 - places.shape[1])))
    related = look.tokens.edges is not None  # then colour is kept for the relations
    colours = look.colours(rows, ["#52606d"] if related else STRONG, _kinds(look, rows))
    return space.scene(look, rows, places[:, None], colours, sampled)


def _placed(look: Look) -> Picture | None:
    tokens, rows = look.tokens, look.spread(space.MOST_TOKENS // (1 + 4 * look.small))
    if tokens.coords is not None and np.ptp(tokens.coords.numpy(), axis=0).any():
        return _scene(look, rows, tokens.coords.numpy()[rows], len(rows) < len(tokens))
    if tokens.positions is not None and tokens.positions.shape[1] > 1 and len(tokens) > 1:
        places = tokens.positions.numpy()[rows].astype(np.float64)
        places = places[:, ::-1] * (1, -1) if places.shape[1] == 2 else places  # rows go down
        return _scene(look, rows, places, len(rows) < len(tokens))
    return None


def _linked(look: Look) -> Picture | None:
    """Lay the graph out so that distances in the plane are near to those along its edges."""
    if look.tokens.edges is None:
        return None
    rows = _neighbourhood(look, MOST_NODES // (1 + 3 * look.small))
    ends, _ = space.pairs_among(look, rows)
    ordered = look.tokens.positions is not None and look.relations is None
    if not ends.size or (ordered and abs(ends[0] - ends[1]).max() <= _NEARBY):  # the labels show such a chain better
        return None
    hops = np.full((len(rows),) * 2, np.inf, np.float32)
    hops[ends, ends[::-1]] = 1
    np.fill_diagonal(hops, 0)
    for via in range(len(rows)):
        np.minimum(hops, hops[:, via, None] + hops[via], out=hops)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    centred = hops**2 - (hops**2).mean(0)
    sizes, axes = np.linalg.eigh((centred.mean(1, keepdims=True) - centred) / 2)
    places = (axes[:, -2:] * sizes[-2:].clip(0) ** 0.5) @ (1j, 1)
    places = places + np.random.default_rng(0).normal(0, 0.05, (len(rows), 2)) @ (1, 1j)  # parts the leaves of one node
    pull = np.where(hops > 0, hops.clip(1) ** -2, 0)
    for _ in range(_LAYOUT_ROUNDS):
        apart = places[:, None] - places
        wanted = places + apart * (hops / abs(apart).clip(1e-9))
        places = (places + 3 * (pull * wanted).sum(1) / pull.sum(1)) / 4
    return _scene(look, rows, np.column_stack([places.real, places.imag]))


def _neighbourhood(look: Look, most: int) -> np.ndarray:
    """Return `most` tokens that are joined if they can be: in a large graph, the first few hundred seldom are."""
    if len(look.tokens) <= most:
        return np.arange(len(look.tokens))
    edges, found = np.asarray(look.tokens.edges), np.zeros(len(look.tokens), bool)
    found[look.stretch(1)] = True
    for _ in range(12):
        near = np.concatenate([edges[0, found[edges[1]]], edges[1, found[edges[0]]]])
        found[np.unique(near[~found[near]])[: most - found.sum()]] = True
        if found.sum() == most:
            return np.flatnonzero(found)
    return np.union1d(np.flatnonzero(found), look.stretch(most - int(found.sum())))


def _traced(look: Look) -> Picture | None:
    """Draw the features of ordered tokens as one line, which for the windows of a signal is the signal."""
    features = look.tokens.features
    if features is None or look.tokens.positions is None or not features.numel():
        return None
    rows = look.stretch(200)
    values = features[rows].flatten(1).double().nan_to_num(0, 0, 0).numpy()
    step = -(-values.size // _MOST_VALUES)
    values = values[:, ::step]
    width, height = (260, 60) if look.small else (WIDTH, _TRACE_HEIGHT)
    band, heights = width / len(rows), (height - 12) * (values.max() - values.ravel()) / (np.ptp(values) or 1) + 6
    shapes: list[Shape] = [
        Outline(box(place * band, 0, band, height), colour, tip=look.tip(rows[place]))
        for place, colour in enumerate(look.colours(rows, PALE, _kinds(look, rows)))
    ]
    line = np.column_stack([(np.arange(values.size) + 0.5) * width / values.size, heights])
    note = f"The line is each token's features in turn, from {values.min():.3g} to {values.max():.3g}"
    notes = [note + f", one value in {step}" * (step > 1) + ".", *look.left_out(rows)]
    return Picture(width, height, [*shapes, Outline(polyline(line), stroke=STRONG[0], width=1.2)], notes)
