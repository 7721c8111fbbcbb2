"""Time from a JPEG file to a model's input, beside the usual transforms: one thread, unseen files.

The peers make a 224 x 224 float crop and polytoken up to 256 uint8 patches of the whole picture.
Needs `pip install timm torchvision` for timm's column.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import SHARED, print_table, side_by_side

import polytoken as pt

ROUNDS = 6


def ways():
    found = {"polytoken": lambda path: pt.tokenize("image", path)}
    try:
        from timm.data import create_transform
    except ImportError:
        return found
    transform = create_transform(224, interpolation="bicubic")

    def drafted(path):
        picture = Image.open(path)
        picture.draft("RGB", (256, 256))
        return transform(picture.convert("RGB"))

    return found | {"timm": lambda path: transform(Image.open(path).convert("RGB")), "timm after draft": drafted}


def photographs(folder, size, count):
    """Write enlargements of a photo with sensor-like noise, which makes the files as heavy as a camera's."""
    photo = SHARED / "data/images/photos/coffee.jpg"
    scene = Image.open(photo) if photo.exists() else Image.effect_mandelbrot((600, 400), (-2, -1, 1, 1), 50)
    pixels = np.asarray(scene.convert("RGB").resize(size))
    grain = np.random.default_rng(0).integers(-6, 7, (*pixels.shape[:2], 1), np.int16)
    for index in range(count):
        path = folder / f"{size[0]}-{index}.jpg"
        Image.fromarray((pixels + np.roll(grain, index + 1)).clip(0, 255).astype(np.uint8)).save(path, quality=90)
        yield path


def row(folder, size, each_round):
    paths = list(photographs(folder, size, ROUNDS * each_round))
    seconds = side_by_side(ways(), [paths[index::ROUNDS] for index in range(ROUNDS)])
    ours = seconds["polytoken"]
    peers = [
        f"{seconds[name] * 1e3:.2f} ({seconds[name] / ours:.1f}x)" if name in seconds else "not installed"
        for name in ("timm", "timm after draft")
    ]
    return [f"{size[0]} x {size[1]}", f"{paths[0].stat().st_size / 1e3:,.0f}", f"{ours * 1e3:.2f}", *peers]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row(Path(scratch), *case) for case in (((4000, 3000), 2), ((640, 480), 20), ((224, 224), 40))]
    print_table(["JPEG", "kB", "polytoken, ms", "timm, ms", "timm after Pillow's draft, ms"], rows)
