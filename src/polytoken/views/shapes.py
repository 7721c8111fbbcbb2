"""What every picture is made of: outlines, lines of text and bitmaps. Places are pixels from the top left."""

from typing import Any, NamedTuple

import numpy as np

INK, FAINT, RULE = "#1f2933", "#616e7c", "#d9dee3"


class Outline(NamedTuple):
    path: str  # as SVG writes one, with the commands M, L, Q, Z and h
    fill: str | None = None
    stroke: str | None = None
    width: float = 1.0
    opacity: float = 1.0
    tip: str = ""  # shown under the pointer


class Text(NamedTuple):
    x: float
    y: float  # of the baseline
    text: str
    size: float = 12
    colour: str = INK
    anchor: str = "start"  # or "middle" or "end"
    mono: bool = False


class Bitmap(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    pixels: np.ndarray  # [rows, columns, 3 or 4] uint8


class Moved(NamedTuple):
    x: float
    y: float
    shapes: list[Any]


Shape = Outline | Text | Bitmap | Moved


def box(x: float, y: float, width: float, height: float) -> str:
    return polyline([(x, y), (x + width, y), (x + width, y + height), (x, y + height)]) + "Z"


def polyline(points: Any) -> str:
    return "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in np.asarray(points).tolist())


def segments(starts: Any, ends: Any) -> str:
    return "".join("M{:.1f} {:.1f}L{:.1f} {:.1f}".format(*row) for row in np.hstack([starts, ends]).tolist())


def dots(points: Any, colour: str, size: float, opacity: float = 1.0, tip: str = "") -> Outline:
    """Return discs of diameter `size`: each is the round ends of a line too short to see."""
    path = "".join(f"M{x:.1f} {y:.1f}h.1" for x, y in np.reshape(points, (-1, 2)).tolist())
    return Outline(path, stroke=colour, width=size, opacity=opacity, tip=tip)
