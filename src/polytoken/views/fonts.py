"""Setting text for PNG and PDF in whichever installed font has its characters. A browser does this by itself."""

import re
import warnings
from contextlib import suppress
from functools import cache
from itertools import groupby

import numpy as np
from matplotlib import font_manager, get_data_path
from matplotlib.ft2font import FT2Font
from matplotlib.path import Path as Curve
from matplotlib.textpath import text_to_path
from PIL import Image, ImageDraw, ImageFont

from polytoken.views.lettering import is_emoji, one_line, signs

_EMOJI_FONT = re.compile("color ?emoji|seguiemj", re.IGNORECASE)
_FAVOURITE = re.compile(r"(NotoSans\w*-Regular|PingFang|msyh\.|wqy)", re.IGNORECASE)
_EMOJI_SIZES = (109, 160)  # Noto's and Apple's bitmaps come in fixed sizes
_EMOJI_WIDTH = 1.25


class Typesetter:
    def __init__(self) -> None:
        self.missing: set[str] = set()
        self.set = cache(self._set)

    def warn(self) -> None:
        if self.missing:
            which = " ".join(sorted(self.missing)[:8])
            advice = "install one, such as Noto Sans CJK or Noto Color Emoji, or save as .svg or .html"
            warnings.warn(f"no installed font has {which}, so boxes take their place; {advice}", stacklevel=4)

    def _set(self, text: str, mono: bool) -> list[tuple[Curve | np.ndarray, float]]:
        """Return runs of outlines at size 1, or an emoji's pixels, each with its width."""
        usual = f"{get_data_path()}/fonts/ttf/DejaVuSans{'Mono' * mono}.ttf"
        runs: list[tuple[Curve | np.ndarray, float]] = []
        for font, group in groupby(signs(one_line(text)), lambda sign: _font_for(sign, usual)):
            found = list(group)
            if font == "emoji":
                runs += [(np.asarray(_emoji(sign)), _EMOJI_WIDTH) for sign in found]
                continue
            if font is None:
                self.missing.update(found)
            words = "".join(found) if font else "□" * len(found)
            face = font_manager.FontProperties(fname=font or usual, size=text_to_path.FONT_SCALE)
            with warnings.catch_warnings(action="ignore"):  # of a selector or an accent that the font lacks
                points, codes = text_to_path.get_text_path(face, words, ismath=False)
                width = text_to_path.get_text_width_height_descent(words, face, ismath=False)[0]
            curve = Curve(np.reshape(points, (-1, 2)) / text_to_path.FONT_SCALE, codes if len(codes) else None)
            runs.append((curve, width / text_to_path.FONT_SCALE))
        return runs


@cache
def _font_for(sign: str, usual: str) -> str | None:
    if is_emoji(sign) and _emoji(sign) is not None:
        return "emoji"
    if _has(usual, sign[0]):
        return usual
    others = (usual.replace("Mono.ttf", ".ttf"), *(path for path in _installed() if not _EMOJI_FONT.search(path)))
    return next((path for path in others if _has(path, sign[0])), None)


@cache
def _installed() -> list[str]:
    """Ask the system, since matplotlib's own list is as old as its cache."""
    return sorted(font_manager.findSystemFonts(), key=lambda path: (not _FAVOURITE.search(path), "Bold" in path, path))


def _has(path: str, character: str) -> bool:
    return "LastResort" not in path and ord(character) in _characters(path)


@cache
def _characters(path: str) -> frozenset[int]:
    with suppress(OSError, RuntimeError):
        if (font := FT2Font(path)).scalable:
            return frozenset(font.get_charmap())
    return frozenset()


@cache
def _emoji(sign: str) -> Image.Image | None:
    """Draw with Pillow, since matplotlib cannot read colour fonts."""
    for path in filter(_EMOJI_FONT.search, _installed()):
        for size in _EMOJI_SIZES:
            with suppress(OSError):
                font, side = ImageFont.truetype(path, size), round(size * _EMOJI_WIDTH)
                image = Image.new("RGBA", (side, side), (255, 255, 255, 0))
                ImageDraw.Draw(image).text((side / 2, side / 2), sign, "black", font, "mm", embedded_color=True)
                if image.getbbox():
                    return image
    return None
