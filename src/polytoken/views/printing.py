"""Pictures as PNG and PDF, through matplotlib. Text is set as outlines, so none of it is read as mathtext."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.image import BboxImage
from matplotlib.path import Path as Curve
from matplotlib.transforms import Affine2D, Bbox

from polytoken.views.fonts import Typesetter
from polytoken.views.picture import Picture
from polytoken.views.shapes import Bitmap, Moved, Outline, Shape, Text

_PIXELS_AN_INCH, _SHARPNESS = 96, 2
_ANCHORS = {"start": 0, "middle": 0.5, "end": 1}
_CODES = {"M": Curve.MOVETO, "L": Curve.LINETO, "h": Curve.LINETO, "Q": Curve.CURVE3, "Z": Curve.CLOSEPOLY}


def write(picture: Picture, path: Path, kind: str) -> None:
    figure = Figure(figsize=(picture.width / _PIXELS_AN_INCH, picture.height / _PIXELS_AN_INCH))
    figure.add_artist(drawing := _Drawing(picture))
    whole = figure.bbox_inches.frozen()  # whatever the user's matplotlibrc says
    look = {"facecolor": "white", "transparent": False, "bbox_inches": whole}
    figure.savefig(path, format=kind, dpi=_PIXELS_AN_INCH * _SHARPNESS, **look)  # type: ignore[arg-type]
    drawing.typesetter.warn()


class _Drawing(Artist):
    """One artist for all shapes: an artist for each would cost a millisecond."""

    def __init__(self, picture: Picture) -> None:
        super().__init__()
        self.picture, self.typesetter = picture, Typesetter()

    def draw(self, renderer: Any) -> None:
        scale = renderer.points_to_pixels(72 / _PIXELS_AN_INCH)
        page = Affine2D().translate(0, -self.picture.height).scale(scale, -scale)
        self._draw(renderer, Moved(0, 0, list(self.picture.shapes)), page)

    def _draw(self, renderer: Any, shape: Shape, place: Any) -> None:
        if isinstance(shape, Moved):
            moved = (Affine2D().translate(shape.x, shape.y) + place).frozen()
            for part in shape.shapes:
                self._draw(renderer, part, moved)
        elif isinstance(shape, Bitmap):
            corners = place.transform([(shape.x, shape.y + shape.height), (shape.x + shape.width, shape.y)])
            image = BboxImage(Bbox(corners), data=shape.pixels, origin="upper", interpolation="antialiased")
            image.set_figure(self.figure)
            image.draw(renderer)
        elif isinstance(shape, Text):
            runs = self.typesetter.set(shape.text, shape.mono)
            x = shape.x - _ANCHORS[shape.anchor] * shape.size * sum(width for _, width in runs)
            for run, width in runs:
                if isinstance(run, Curve):
                    own = Affine2D().scale(shape.size, -shape.size).translate(x, shape.y) + place
                    _paint(renderer, run, own, Outline("", shape.colour))
                else:
                    size = width * shape.size
                    self._draw(renderer, Bitmap(x, shape.y - 0.8 * size, size, size, run), place)
                x += width * shape.size
        elif shape.path and (shape.fill or shape.stroke):
            _paint(renderer, _curve(shape.path), place, shape)


def _paint(renderer: Any, curve: Curve, place: Any, look: Outline) -> None:
    pen = renderer.new_gc()
    pen.set_foreground(to_rgba(look.stroke or "none", look.opacity), isRGBA=True)
    pen.set_linewidth(look.width * place.get_matrix()[0, 0] / renderer.points_to_pixels(1) if look.stroke else 0)
    pen.set_capstyle("round")
    pen.set_snap(False)
    curve.should_simplify = False  # which would drop the dots
    renderer.draw_path(pen, curve, place.frozen(), look.fill and to_rgba(look.fill, look.opacity))
    pen.restore()


def _curve(path: str) -> Curve:
    points, codes = list[tuple[float, float]](), list[Any]()
    for command, arguments in re.findall("([MLQZh])([^MLQZh]*)", path):
        numbers = list(map(float, arguments.replace(",", " ").split()))
        if command in "hZ":
            numbers = [points[-1][0] + sum(numbers), points[-1][1]]
        points += zip(numbers[::2], numbers[1::2], strict=True)
        codes += [_CODES[command]] * (len(numbers) // 2)
    return Curve(np.array(points), codes)
