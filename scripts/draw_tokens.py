"""Draw docs/tokens.svg. Every input is written or generated here.

python scripts/draw_tokens.py
"""

from pathlib import Path

import numpy as np

import polytoken as pt
from polytoken.views import Look, Picture, draw, relation_names
from polytoken.views.picture import caption, flowed, framed
from polytoken.views.shapes import INK, Moved

TEXT = "One model reads any tokens.\n一个模型，读懂万物。🌍\nunbelievably polymorphic"
CODE = "def total(prices):\n    paid = 0\n    for price in prices:\n        paid += price\n    return paid\n"
CAFFEINE = "Cn1cnc2c1c(=O)n(C)c(=O)n2C"


def sunset(height=96, width=128):
    y, x = np.mgrid[:height, :width] / height
    pixels = np.array([70, 90, 170]) + y[..., None].clip(0, 0.7) / 0.7 * np.array([185, 90, -60])
    pixels[np.hypot(x - 0.85, y - 0.48) < 0.17] = 255, 236, 170
    pixels[y > 0.64 + 0.09 * np.sin(6 * x + 2)] = 84, 70, 120
    pixels[y > 0.82 + 0.07 * np.sin(4 * x + 4.5)] = 36, 44, 78
    return pixels.astype(np.uint8)


def ring(count=480):
    around, across = 2 * np.pi * np.arange(count) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    radius = 1 + 0.22 * np.cos(across)
    return np.column_stack([radius * np.cos(around), radius * np.sin(around), 0.22 * np.sin(across)])


def panel(domain, x, scale=1.0, relations=None, **options):
    tokens = pt.tokenize(domain, x, **options)
    picture = draw(Look(tokens, relation_names(tokens), relations))
    scaled = Picture(picture.width * scale, picture.height * scale, [Moved(0, 0, list(picture.shapes), scale)])
    return flowed([caption(f"{domain}: {len(tokens)} tokens", 14, INK), scaled], gap=6)


def main():
    above = [panel("text", TEXT), panel("code", CODE, relations=["definition"]), panel("molecule", CAFFEINE, 0.8)]
    below = [panel("image", sunset(), 0.62), panel("points", ring(), 0.6, groups=18)]
    rows = [flowed(panels, 1000, 30) for panels in (above, below)]
    framed(flowed(rows, gap=16)).save(Path(__file__).parents[1] / "docs" / "tokens.svg")


if __name__ == "__main__":
    main()
