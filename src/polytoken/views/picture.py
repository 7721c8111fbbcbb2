"""`Picture`: one drawing for notebooks, pages and files."""

import os
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from polytoken.files import as_path, check_writable, written_whole
from polytoken.views import markup
from polytoken.views.lettering import cells, shortened
from polytoken.views.shapes import FAINT, Moved, Shape, Text, dots

WIDTH = 880  # of a picture's content
_FORMATS = ("png", "svg", "pdf", "html")
_MARGIN = 14


def picture_format(path: Path) -> str:
    """Return the format that `path` names, or refuse it before any work is done."""
    if (found := path.suffix.lower().removeprefix(".")) not in _FORMATS:
        raise ValueError(f"{path}: a picture's name must end in .{', .'.join(_FORMATS)}")
    check_writable(path)
    return found


@dataclass(frozen=True, repr=False, eq=False)
class Picture:
    width: float
    height: float
    shapes: Sequence[Shape]
    notes: Sequence[str] = ()  # how to read it, and what was left out

    def __repr__(self) -> str:
        return f"Picture({self.width:.0f} x {self.height:.0f})"

    def svg(self) -> markup.Markup:
        return markup.svg(self.width, self.height, self.shapes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .png, .svg, .pdf or .html file."""
        path = as_path(path)
        kind = picture_format(path)
        with written_whole(path) as scratch:
            if kind in ("svg", "html"):
                scratch.write_bytes(self.svg().encode() if kind == "svg" else markup.page(path.stem, [self.svg()]))
            else:
                from polytoken.views.printing import write

                write(self, scratch, kind)

    def _repr_html_(self) -> str:
        # These classes keep a notebook from reading the user's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.svg()}</div>'


def flowed(parts: Iterable[Picture], width: float = 0, gap: float = 10) -> Picture:
    """Lay `parts` in rows of at most `width`; by default one below another."""
    shapes, notes = list[Shape](), list[str]()
    x = y = right = bottom = 0.0
    for part in parts:
        if x and x + part.width > width:
            x, y = 0, bottom + gap
        shapes.append(Moved(x, y, list(part.shapes)))
        notes += part.notes
        right, bottom, x = max(right, x + part.width), max(bottom, y + part.height), x + part.width + gap
    return Picture(right, bottom, shapes, tuple(dict.fromkeys(notes)))


def caption(text: str, size: float = 12, colour: str = FAINT, width: float = WIDTH) -> Picture:
    lines = textwrap.wrap(text, int(width / size / 0.54 * len(text) / max(cells(text), 1)))
    shapes = [Text(0, size * (1 + 1.4 * row), line, size, colour) for row, line in enumerate(lines)]
    return Picture(min(width, 0.56 * size * cells(text)), size * 1.4 * len(lines), shapes)


def legend(colours: Mapping[str, str]) -> Picture:
    names = [shortened(name, 40) for name in colours]
    keys = [
        Picture(20 + 6.6 * cells(name), 14, [dots([5, 7], colour, 9), Text(14, 11, name)])
        for name, colour in zip(names, colours.values(), strict=True)
    ]
    return flowed(keys, WIDTH, 8)


def framed(picture: Picture) -> Picture:
    """Return `picture` with its notes written below it, and a margin."""
    whole = flowed([picture, *(caption(note, width=max(picture.width, 520)) for note in picture.notes)], gap=6)
    shapes = [Moved(_MARGIN, _MARGIN, list(whole.shapes))]
    return Picture(whole.width + 2 * _MARGIN, whole.height + 2 * _MARGIN, shapes, whole.notes)
