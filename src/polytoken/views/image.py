"""A picture as the model is given it, under the grid of its patches."""

import numpy as np

from polytoken.tokenizers.image.patches import unpatchify
from polytoken.views.colours import COOL, WARM, Look
from polytoken.views.picture import WIDTH, Picture
from polytoken.views.shapes import INK, Bitmap, Outline, Shape, box, segments

_TALLEST, _THUMBNAIL, _LARGEST_PATCH = 440, 112, 64
_FINEST_GRID, _MOST_TIPS = 5, 1024


def draw(look: Look) -> Picture | None:
    tokens = look.tokens
    if tokens.features is None or tokens.positions is None:
        return None
    places = tokens.positions.numpy().astype(np.int64)
    rows, columns = places.max(0) + 1
    room = (2 * _THUMBNAIL, _THUMBNAIL) if look.small else (WIDTH, _TALLEST * (1 + ("tiles" in tokens.info)))
    side = min(room[0] / columns, room[1] / rows, _LARGEST_PATCH)
    width, height = max(columns * side, 1), max(rows * side, 1)
    step = max(int(tokens.features.shape[1] / side / 1.5), 1)
    # In negative, so that a place with no patch comes out white.
    pixels = 255 - unpatchify(tokens.replace(features=255 - tokens.features[:, ::step, ::step])).numpy()
    skip = max(int(0.5 / side), 1)
    pixels = pixels[::skip, ::skip].astype(np.uint8)
    if look.weights is None:
        shapes: list[Shape] = [Bitmap(0, 0, width, height, pixels)]
    else:
        grey = (90 + 0.62 * pixels.mean(2, keepdims=True)).astype(np.uint8).repeat(3, 2)
        shares, heat = look.scale.shares(look.weights)[:, None], np.zeros((rows, columns, 4), np.uint8)
        heat[tuple(places.T)] = np.hstack([np.where(shares < 0, COOL, WARM), 185 * abs(shares)])
        shapes = [Bitmap(0, 0, width, height, layer) for layer in (grey, heat[::skip, ::skip])]
    if look.small:
        return Picture(width, height, shapes)

    notes = ["The whole picture comes first, and its tiles below it."] * ("tiles" in tokens.info)
    if side >= _FINEST_GRID:
        ends = [(x * side, 0, x * side, height) for x in range(1, columns)]
        ends += [(0, y * side, width, y * side) for y in range(1, rows)]
        shapes.append(Outline(segments(*np.hsplit(np.reshape(ends, (-1, 4)), 2)), stroke="#ffffff", opacity=0.75))
    else:
        notes.append(f"The grid of {rows:,} x {columns:,} patches is too fine to draw, and is left out.")
    for row in range(len(tokens)) if len(tokens) <= _MOST_TIPS else [look.focus] if look.focus is not None else []:
        outline = box(places[row, 1] * side, places[row, 0] * side, side, side)
        shapes.append(Outline(outline, stroke=INK if row == look.focus else None, width=2, tip=look.tip(row)))
    return Picture(width, height, shapes, notes)
