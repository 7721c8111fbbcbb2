"""Occupied cells -> the occupied blocks of each scale, and their relations."""

from dataclasses import dataclass

import numpy as np

from polytoken.tokenizers.voxels import RELATIONS, grid

MAX_VALUES = 2**27  # blocks x the cells of a block


@dataclass(frozen=True)
class Blocks:
    indices: np.ndarray  # [N, 3] on the grid of the block's own scale
    scales: np.ndarray  # [N] 0 for the finest
    values: np.ndarray  # [N, block ** 3]
    edges: np.ndarray  # [2, E]
    relations: np.ndarray  # [E]


def build(cells: np.ndarray, values: np.ndarray | float, block: int, scales: int) -> Blocks:
    keys, owners = np.unique(grid.to_keys(cells // block), return_inverse=True)
    if len(keys) * block**3 > MAX_VALUES:
        raise ValueError(
            f"{len(keys):,} occupied blocks are over the limit of {MAX_VALUES // block**3:,}; "
            "use larger cells, or cut the input into tiles"
        )
    content = np.zeros((len(keys), block, block, block), np.float32)
    content[owners, *(axis % block for axis in cells.T)] = values

    levels, links, start = [], [], 0
    for scale in range(scales):
        indices, rows = grid.from_keys(keys), start + np.arange(len(keys))
        levels.append((indices, np.full(len(keys), scale), content.reshape(len(keys), -1)))
        next_to = grid.look_up(keys, keys[:, None] + grid.STRIDES)
        lower, upper = rows[np.nonzero(next_to >= 0)[0]], start + next_to[next_to >= 0]
        links += [(lower, upper, "beside"), (upper, lower, "beside")]
        start += len(keys)
        if scale + 1 < scales:
            keys, parents = np.unique(grid.to_keys(indices // 2), return_inverse=True)
            content = _halved(content, parents, indices % 2, len(keys))
            links += [(rows, start + parents, "parent"), (start + parents, rows, "child")]
    indices, scale_of, values = map(np.concatenate, zip(*levels, strict=True))
    edges = np.hstack([np.stack([queries, seen]) for queries, seen, _ in links])
    relations = np.concatenate([np.full(len(queries), RELATIONS.index(kind), np.uint8) for queries, _, kind in links])
    return Blocks(indices, scale_of, values, edges, relations)


def _halved(content: np.ndarray, parents: np.ndarray, octants: np.ndarray, count: int) -> np.ndarray:
    """Return the parents' blocks, whose every cell is the mean of eight."""
    half = content.shape[1] // 2
    content = content[:, ::2] + content[:, 1::2]
    content = content[:, :, ::2] + content[:, :, 1::2]
    joined = np.zeros((count, 2, half, 2, half, 2, half), np.float32)
    joined[parents, octants[:, 0], :, octants[:, 1], :, octants[:, 2]] = (content[..., ::2] + content[..., 1::2]) / 8
    return joined.reshape(count, *[2 * half] * 3)
