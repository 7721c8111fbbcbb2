"""The tokenizer of the domain `image`: how large a picture is read, and in which parts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from polytoken.registry import register
from polytoken.tokenizers.image.patches import Size, patchify
from polytoken.tokenizers.options import flag, whole_number
from polytoken.tokens import TokenSet

MAX_PATCHES = 2**20
MAX_PATCH_PIXELS = 2**27  # in all the patches of one image

_SUFFIXES = ".jpg .jpeg .jpe .jfif .png .apng .webp .gif .tif .tiff .bmp .ppm .pgm .pbm .pnm .avif .jp2 .ico .tga"
# Listed although Pillow needs a plug-in for them, so that a folder of phone photos is not skipped in silence.
_PHONE_SUFFIXES = ".heic .heif"


def _pixels(x: Any, tokens: TokenSet) -> np.ndarray:
    """Return the patch of each pixel, [height, width]. A tile's patch takes the place of the thumbnail's."""
    owners = np.full((tokens.info["height"], tokens.info["width"]), -1, np.int32)
    for index, (left, top, right, bottom) in enumerate(np.asarray(tokens.source).tolist()):
        owners[top:bottom, left:right] = index
    return owners


@register(
    "image",
    array_axes=3,
    encoder="patches",
    suffixes=(*_SUFFIXES.split(), *_PHONE_SUFFIXES.split(), ".npy"),
    written=False,
    feature_shape=lambda options: (whole_number("patch", options["patch"]),) * 2 + (3,),
    axes=2,
    elements=_pixels,
)
def image(
    x: Any,
    *,
    patch: int = 16,
    max_patches: int = 256,
    grid: int | Sequence[int] | None = None,
    tiles: int = 1,
    short_side: int | None = None,
    class_token: bool = False,
) -> TokenSet:
    """Return the patches of a path, a file's bytes, a Pillow image, an array or a tensor.

    The picture keeps its proportions and shrinks until it fits `max_patches`, unless `grid` stretches it to that
    many (rows, columns). With `tiles`, one that had to shrink is followed by up to that many tiles of more detail.
    With `short_side`, the picture is scaled to that and `grid` is cut from its middle; a `class_token` is a blank
    first token. Pretrained models set both.
    """
    from polytoken.tokenizers.image.reading import Picture

    patch, tiles = whole_number("patch", patch), whole_number("tiles", tiles)
    max_patches = whole_number("max_patches", max_patches)
    fixed = None if grid is None else _grid_size(grid, patch)
    if fixed and tiles > 1:
        raise ValueError("choose either grid or tiles")
    most = math.prod(fixed) // patch**2 if fixed else max_patches * tiles
    if most > MAX_PATCHES or most * patch**2 > MAX_PATCH_PIXELS:
        limits = f"{MAX_PATCHES:,} patches and {MAX_PATCH_PIXELS:,} pixels"
        raise ValueError(f"the options ask for {most:,} patches of {patch} x {patch}; the limits are {limits}")
    if flag("class_token", class_token) or short_side is not None:
        if fixed is None or short_side is None:
            raise ValueError("a class token needs short_side, and short_side needs a grid")
        short_side = whole_number("short_side", short_side, max(fixed), 2**14)
        middle = _middle(Picture(x, lambda size: 1), fixed, short_side, patch)
        return _after_class_token(middle) if class_token else middle
    tile = math.isqrt(max_patches)  # patches on a side

    def scales(size: Size) -> list[float]:
        """Return the scale of the whole view, and that of the tiles if they would show more."""
        if fixed:
            return [min(max(fixed) / min(size), 1)]  # enough whichever way the picture turns out to be up
        whole, detail = _fitting_scale(size, patch, max_patches), _fitting_scale(size, patch * tile, tiles)
        return [whole, detail] if detail > whole else [whole]

    picture = Picture(x, lambda size: scales(size)[-1])
    sizes = [fixed] if fixed else [_scaled(picture.size, scale) for scale in scales(picture.size)]
    views = [patchify(torch.from_numpy(picture.resized(size)), patch, original=picture.size) for size in sizes]
    return views[0] if len(views) == 1 else _thumbnail_and_tiles(views[0], views[1], tile)


def _middle(picture: Any, size: Size, short_side: int, patch: int) -> TokenSet:
    pixels, corner, scaled = picture.middle(size, short_side)
    tokens = patchify(torch.from_numpy(pixels), patch)
    boxes = (np.asarray(tokens.source) + corner * 2) * (picture.size * 2) / (scaled * 2)
    source = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(np.int32)
    info = {**tokens.info, "width": picture.size[0], "height": picture.size[1]}
    return tokens.replace(source=torch.from_numpy(source), info=info)


def _after_class_token(tokens: TokenSet) -> TokenSet:
    """Put a blank token alone in row 0, and the patches below it."""
    moved = tokens.replace(positions=np.asarray(tokens.positions) + np.array([1, 0], np.int32))
    parts = {name: getattr(moved, name) for name in ("features", "positions", "source")}
    padded = {name: torch.cat([torch.zeros_like(part[:1]), part]) for name, part in parts.items()}
    return tokens.replace(**padded, labels=lambda: ["class token", *(tokens.labels or ())])


def _fitting_scale(size: Size, side: int, count: int) -> float:
    """Return the largest scale, up to 1, at which `count` squares of `side` pixels cover the picture."""
    short, long = sorted(size)
    if -(-short // side) * -(-long // side) <= count:
        return 1.0
    across = np.arange(1, math.isqrt(count) + 1)
    return float(np.minimum(across * side / short, count // across * side / long).max())


def _scaled(size: Size, scale: float) -> Size:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _thumbnail_and_tiles(thumbnail: TokenSet, detail: TokenSet, tile: int) -> TokenSet:
    """Return the thumbnail, then tile after tile. The tiles lie on one grid, in the rows below the thumbnail."""
    rows, columns = detail.info["grid"]
    row, column = np.divmod(np.arange(rows * columns), columns)
    tile_of = row // tile * -(-columns // tile) + column // tile
    order = tile_of.argsort(kind="stable")
    detail = detail.take(torch.from_numpy(order))

    def joined(name: str) -> torch.Tensor:
        return torch.cat([getattr(thumbnail, name), getattr(detail, name)])

    positions = joined("positions")
    positions[len(thumbnail) :, 0] += thumbnail.info["grid"][0]
    parts = ["thumbnail"] * len(thumbnail) + [f"tile {index}" for index in tile_of[order]]
    return TokenSet(
        domain="image",
        features=joined("features"),
        positions=positions,
        source=joined("source"),
        labels=lambda: [f"{part}, row {r}, column {c}" for part, (r, c) in zip(parts, positions.tolist(), strict=True)],
        info={**thumbnail.info, "detail_grid": (rows, columns), "tiles": int(tile_of[-1]) + 1},
    )


def _grid_size(grid: Any, patch: int) -> Size:
    sides = grid if isinstance(grid, list | tuple) else (grid, grid)
    if len(sides) != 2:
        raise ValueError(f"grid must be (rows, columns), or one number for both, not {grid!r}")
    return whole_number("grid", sides[1]) * patch, whole_number("grid", sides[0]) * patch
