"""Cutting pixels into patches, and putting them together again."""

import numpy as np
import torch
from torch import Tensor

from polytoken.tokens import TokenSet

Size = tuple[int, int]  # width and height in pixels, as Pillow orders them


def patchify(pixels: Tensor, patch: int, *, original: Size | None = None) -> TokenSet:
    """Cut [H, W, 3] pixels into patches, row by row. The last row and column are repeated to fill theirs.

    `source` counts pixels of the `original` size, where the picture has been scaled.
    """
    if pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.numel() or patch < 1:
        raise ValueError(f"expected [H, W, 3] pixels and a positive patch size, not {list(pixels.shape)} and {patch}")
    height, width, _ = pixels.shape
    rows, columns = -(-height // patch), -(-width // patch)
    filled = pixels.new_empty(rows * patch, columns * patch, 3)
    filled[:height, :width] = pixels
    filled[:height, width:] = pixels[:, -1:]
    filled[height:] = filled[height - 1]
    positions = np.stack(np.divmod(np.arange(rows * columns, dtype=np.int32), columns), axis=1)
    size = original or (width, height)

    def boxes() -> Tensor:
        corners = positions[:, ::-1].astype(np.int64) * patch  # [N, 2] left, top
        first = corners * size // (width, height)
        last = -(-np.minimum(corners + patch, (width, height)) * size // (width, height))
        return torch.from_numpy(np.concatenate([first, last], axis=1).astype(np.int32))

    return TokenSet(
        domain="image",
        features=filled.view(rows, patch, columns, patch, 3).transpose(1, 2).reshape(-1, patch, patch, 3),
        positions=torch.from_numpy(positions),
        source=boxes,
        labels=lambda: [f"row {row}, column {column}" for row, column in positions.tolist()],
        info={"width": size[0], "height": size[1], "grid": (rows, columns)},
    )


def unpatchify(tokens: TokenSet) -> Tensor:
    """Return the [rows * patch, columns * patch, 3] picture with each patch at its position, and black elsewhere."""
    if tokens.features is None or tokens.features.ndim != 4 or tokens.positions is None:
        raise ValueError(f"expected the tokens of an image, not {tokens}")
    row, column = tokens.positions.long().unbind(1)
    patch = tokens.features.shape[1]
    canvas = tokens.features.new_zeros(int(row.max()) + 1, patch, int(column.max()) + 1, patch, 3)
    canvas[row, :, column] = tokens.features
    return canvas.flatten(2, 3).flatten(0, 1)
