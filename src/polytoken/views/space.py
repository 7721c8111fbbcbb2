"""Tokens that have places: groups of points, or one disc each, and the relations between them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polytoken.views.colours import STRONG, Look
from polytoken.views.lettering import cells, shortened
from polytoken.views.picture import WIDTH, Picture, flowed, legend
from polytoken.views.shapes import FAINT, INK, Outline, Shape, Text, dots, segments

MOST_TOKENS, MOST_POINTS, MOST_LINKS = 3000, 16_000, 6000
_MOST_SMALL, _MOST_NAMED = 1200, 48
_LINKS_A_TOKEN = 1.6  # a surface of triangles has 1.5, and more would hide the tokens
_MOST_SPOKED = 256
_SIDE, _THUMBNAIL, _INSET = (WIDTH - 20) / 2, 130, 12
_TURN, _TILT = np.radians([-32, 26])
# From a space with z up to right, down and depth.
_CAMERA = np.array(
    [
        [np.cos(_TURN), -np.sin(_TURN), 0],
        [-np.sin(_TILT) * np.sin(_TURN), -np.sin(_TILT) * np.cos(_TURN), -np.cos(_TILT)],
        [np.cos(_TILT) * np.sin(_TURN), np.cos(_TILT) * np.cos(_TURN), -np.sin(_TILT)],
    ]
)
_VIEWS = {"z up": _CAMERA, "y up": _CAMERA[:, [0, 2, 1]] * (1, 1, -1)}  # files do not say which way is up


def draw_groups(look: Look) -> Picture | None:
    """Draw the points of each group in one colour."""
    tokens = look.tokens
    if tokens.features is None or tokens.positions is None:  # rigid groups hold lengths, not places
        return None
    rows = look.spread(_MOST_SMALL if look.small else MOST_TOKENS)
    members = tokens.features.shape[1]
    kept = min(max((_MOST_SMALL if look.small else MOST_POINTS) // len(rows), 1), members)
    places = tokens.features.numpy()[rows][:, np.linspace(0, members - 1, kept).astype(int), 3:6]
    picture = scene(look, rows, places, look.colours(rows, STRONG))
    notes = [f"Of each group's {members} points, {kept} are shown."] * (kept < members)
    return replace(picture, notes=[*picture.notes, *notes])


def scene(look: Look, rows: np.ndarray, places: np.ndarray, colours: Sequence[str], sampled: bool = False) -> Picture:
    """Draw the tokens `rows`, which may be `sampled` at random, as the points `places` [n, points, 3]."""
    places = np.nan_to_num(places.astype(np.float64), posinf=0, neginf=0)
    varying = np.ptp(places, axis=(0, 1)) > 1e-6 * np.ptp(places, axis=(0, 1)).max()
    views = _VIEWS if varying.all() else {"": np.eye(3)[np.argsort(~varying, kind="stable")] * [[1], [-1], [1]]}
    links, notes = _links(look, rows, sampled)
    line_colours = {
        name: STRONG[turn % len(STRONG)] if look.weights is None else FAINT for turn, name in enumerate(links)
    }
    room = (_THUMBNAIL,) * 2 if look.small else (_SIDE if len(views) > 1 else WIDTH - 120, _SIDE)
    panels = []
    for name, camera in views.items():
        seen = places @ camera.T
        seen -= seen.min((0, 1))
        extent = seen.max((0, 1))[:2]
        scale = ((np.array(room) - 2 * _INSET) / np.maximum(extent, 1e-300)).min() if extent.any() else 0
        heading = np.array([0, 14 * bool(name and not look.small)])
        flat = seen[..., :2] * scale + _INSET + heading
        width, height = extent * scale + 2 * _INSET + heading
        shapes: list[Shape] = [
            Outline(segments(flat[a, 0], flat[b, 0]), stroke=line_colours[kind], width=1.3, opacity=0.7)
            for kind, (a, b) in reversed(links.items())
        ]
        shapes += _discs(look, rows, flat, seen[..., 2].mean(1), colours, (width * height) ** 0.5 / (1 + bool(links)))
        if len(rows) <= _MOST_NAMED and flat.shape[1] == 1 and not look.small:
            names = _names(look, rows, flat[:, 0])
            shapes, width = shapes + names, max([width, *(text.x + 6 * cells(text.text) for text in names)])
        label = [Text(0, 10, name, 11, FAINT)] * (not look.small)
        panels.append(Picture(width, height, [*shapes, *label], [*look.left_out(rows), *notes]))
    keyed = bool(links) and look.weights is None and not look.small
    return flowed([flowed(panels, 1.4 * WIDTH, 20), *[legend(line_colours)] * keyed])


def _discs(
    look: Look, rows: np.ndarray, flat: np.ndarray, depth: np.ndarray, colours: Sequence[str], room: float
) -> list[Shape]:
    size = float(np.clip(0.55 * room / (flat.size / 2) ** 0.5, 2.2, 5 if look.small else 14))
    order, shapes = np.argsort(-depth, kind="stable"), list[Shape]()
    if look.weights is not None:  # the weighty tokens go in front, and a rim keeps the pale ones in sight
        order, size = np.argsort(abs(look.weights[rows]), kind="stable"), 1.2 * size
        shapes.append(dots(flat, "#b8c0c8", size + 1.4))
    fade = 1 - 0.5 * (depth - depth.min()) / (np.ptp(depth) or 1) * (look.weights is None)
    spoked = flat.shape[1] > 1 and len(rows) <= _MOST_SPOKED and not look.small
    for i in order.tolist():
        if spoked:  # groups overlap, so colour alone would not show them; the first point is the centre
            near = flat[i, 1 : 1 + flat.shape[1] // 2]
            shapes.append(
                Outline(segments(np.tile(flat[i, 0], (len(near), 1)), near), None, colours[i], 1, fade[i] / 2)
            )
            shapes.append(dots(flat[i, 0], colours[i], 1.8 * size, fade[i]))
        shapes.append(dots(flat[i], colours[i], size, fade[i], look.tip(rows[i])))
    for index in np.flatnonzero(rows == look.focus).tolist():
        shapes += [dots(flat[index], INK, size + 4), dots(flat[index], colours[index], size)]
    return shapes


def _names(look: Look, rows: np.ndarray, flat: np.ndarray) -> list[Text]:
    """Label each token whose label would cover no other's."""
    texts: list[Text] = []
    for row, (x, y) in zip(rows.tolist(), np.add(flat, (9, 4)).tolist(), strict=True):
        name = shortened(look.label(row), 28)
        if not any(abs(y - t.y) < 12 and -6 * cells(name) - 12 < x - t.x < 6 * cells(t.text) + 12 for t in texts):
            texts.append(Text(x, y, name, 10))
    return texts


def pairs_among(look: Look, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges [2, E] between different tokens of `rows`, as indices into it, and their kinds."""
    tokens = look.tokens
    if tokens.edges is None or tokens.relations is None:
        return np.empty((2, 0), int), np.empty(0, int)
    index = np.full(len(tokens), -1, np.int32)
    index[rows] = np.arange(len(rows))
    ends = index[tokens.edges.numpy()]
    inside = (ends >= 0).all(0) & (ends[0] != ends[1])
    return ends[:, inside], tokens.relations.numpy()[inside]


def _links(look: Look, rows: np.ndarray, sampled: bool) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the pairs [2, E] of each kind, in the declared order as far as they fit; and what was left out."""
    ends, kinds = pairs_among(look, rows)
    if look.relations is None and kinds.size and sampled:
        return {}, ["Their relations are left out too."]  # those within a sample would be stray bits
    codes = ends.min(0).astype(np.int64) * len(rows) + ends.max(0)
    alike: dict[bytes, list[str]] = {}  # a kind and its reverse are the same lines
    for kind in np.unique(kinds).tolist():
        if look.relations is None or look.names[kind] in look.relations:
            alike.setdefault(np.unique(codes[kinds == kind]).tobytes(), []).append(look.names[kind])
    most = _MOST_SMALL if look.small else MOST_LINKS
    room = most if look.relations is not None else min(int(_LINKS_A_TOKEN * len(rows)) + 16, most)
    links, left_out = dict[str, np.ndarray](), []
    for key in alike:
        pairs, name = np.frombuffer(key, np.int64), " / ".join(alike[key])
        kept = pairs if len(pairs) <= room else pairs[: 0 if links else most]
        if len(kept):
            links[name], room = np.array(np.divmod(kept, len(rows))), room - len(kept)
        if len(kept) < len(pairs):
            left_out.append(f"{name} ({len(pairs) - len(kept):,})")
    return links, [f"Relations left out: {', '.join(left_out)}."] * bool(left_out)
