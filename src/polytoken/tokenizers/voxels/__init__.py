"""Voxels of a mesh, a cloud or a 3D array: a token is an occupied block of cells, at one of several scales."""

import math
import warnings
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytoken.registry import get_domain, register
from polytoken.tokenizers import mesh
from polytoken.tokenizers.options import flag, positive_number, whole_number
from polytoken.tokenizers.points import WINDOW, space
from polytoken.tokenizers.voxels import grid
from polytoken.tokens import TokenSet

RELATIONS = ("beside", "parent", "child")  # append only: stored runs hold a bias for each by its index
_MAX_SCALES = 12


def _finest_blocks(x: Any, tokens: TokenSet) -> np.ndarray:
    """Return the token of each cell of an array, point of a cloud or vertex of a mesh; -1 for one in no block."""
    from polytoken.tokenizers.voxels import reading

    facts, positions = tokens.info, np.asarray(tokens.positions)
    finest = np.flatnonzero(positions[:, 0] % 1)  # the centre of a coarser block is a corner of the finest
    keys = grid.to_keys(positions[finest].astype(np.int64))
    order = keys.argsort()

    def blocks_along(axis: int, places: np.ndarray) -> np.ndarray:
        index = np.floor((places - facts["corner"][axis]) / facts["cell"]) // facts["block"]
        return np.where((index >= 0) & (index < grid.MAX_SIDE), index, grid.MAX_SIDE).astype(np.int64)

    if "shape" in facts:
        places = np.ix_(*map(np.arange, facts["shape"]))
    else:
        with warnings.catch_warnings(action="ignore"):  # tokenizing gave them
            shape = reading.read(x, None)
        assert not isinstance(shape, reading.Volume)
        places = tuple(np.nan_to_num(shape.points.T, nan=-1e30, posinf=-1e30, neginf=-1e30))
    wanted = sum(blocks_along(axis, places[axis]) * grid.STRIDES[axis] for axis in range(3))
    return np.append(finest[order], -1)[grid.look_up(keys[order], np.asarray(wanted))]


def _block(block: Any) -> int:
    if whole_number("block", block) not in (2, 4, 8, 16):
        raise ValueError(f"block must be 2, 4, 8 or 16, not {block}")
    return int(block)


def _scales(scales: Any) -> int:
    return whole_number("scales", scales, most=_MAX_SCALES)


@register(
    "voxels",
    array_axes=3,
    linking=(".gltf",),
    written=False,
    elements=_finest_blocks,
    suffixes=(*dict.fromkeys((*get_domain("points").suffixes, *mesh.SUFFIXES)), ".binvox"),
    feature_shape=lambda options: (_block(options["block"]) ** 3 + 7 + _scales(options["scales"]),),
    axes=3,
    relations=RELATIONS,
    nearness=(0.5, 0.5, 0.5),
    window=WINDOW,
)
def voxels(
    x: Any,
    *,
    resolution: int = 32,
    cell: float | None = None,
    block: int = 4,
    scales: int = 3,
    threshold: float | None = None,
    crop: bool = True,
) -> TokenSet:
    """Tokenize a volume (an array with three axes), a cloud (one with two), a trimesh object, or the path of one.

    Args:
        resolution: The cells along the longest side of a cloud or mesh, which hides scale. A volume keeps its own.
        cell: The side of a cell in the units of a cloud or mesh, in place of `resolution`.
        block: The cells along each side of a token: 2, 4, 8 or 16.
        scales: How many sizes of block; each has cells twice as wide as the one before.
        threshold: A volume's cells above this are occupied. By default all that are not zero.
        crop: Ignore a volume's empty margins. Without it, the model sees where in the array things lie.
    """
    from polytoken.tokenizers.voxels import blocks, reading, triangles

    resolution = whole_number("resolution", resolution, most=grid.MAX_SIDE)
    cell = None if cell is None else positive_number("cell", cell)
    block, scales, crop = _block(block), _scales(scales), flag("crop", crop)
    if threshold is not None and (type(threshold) is bool or not isinstance(threshold, Real) or threshold * 0 != 0):
        raise ValueError(f"threshold must be a finite number, not {threshold!r}")

    found, coarsest = reading.read(x, threshold), block << scales - 1
    if isinstance(found, reading.Volume):
        low, high = space.bounds(found.cells) if crop else (np.zeros(3, np.int64), np.array(found.size) - 1)
        lattice = grid.around(low, high, 1.0, coarsest)
        peak = float(np.abs(found.values).max())
        first = low - lattice.start  # the array's index of the grid's first cell
        built = blocks.build(found.cells - first, found.values / peak, block, scales)
        info: dict[str, Any] = {"shape": list(map(int, found.size)), "peak": peak}
    else:
        faces = None if found.faces is None else found.faces[found.finite_faces()]
        points = found.finite()[0].points if faces is None else found.points[np.flatnonzero(np.bincount(faces.ravel()))]
        low, high = space.bounds(points)
        lattice = grid.around(low, high, cell or grid.cell_for(low, high, resolution), coarsest)
        if faces is None:
            cells = lattice.measure(points).astype(np.int64)
        else:
            cells = grid.from_keys(triangles.crossed(lattice.measure(found.points), faces))
        built, peak, first = blocks.build(cells, 1.0, block, scales), 1.0, np.zeros(3, np.int64)
        info = found.facts() or {"points": len(points)}

    sides = block << built.scales[:, None]  # in the finest cells, as are the next three
    centres, middle = (built.indices + 0.5) * sides, lattice.start + lattice.size / 2
    offsets, longest = centres - middle, max(lattice.size.max(), block)
    whole = np.broadcast_to([*(2 * lattice.size / longest), math.asinh(math.log10(peak))], (len(centres), 4))
    features = [built.values, (2 * offsets / longest).clip(-2, 2), whole, np.eye(scales)[built.scales]]
    order = np.arange(len(centres))
    if len(order) > WINDOW:
        order = space.curve_order(offsets / np.abs(offsets).max())

    boxes = (np.hstack([built.indices, built.indices + 1]) * sides + np.tile(first, 2)).clip(0)[order]
    coords, origin, widths = offsets[order] * lattice.cell, lattice.corner + middle * lattice.cell, sides[order, 0]
    return TokenSet(
        domain="voxels",
        features=torch.from_numpy(np.concatenate(features, axis=1, dtype=np.float32)[order]),
        positions=torch.from_numpy(centres[order] / block).float(),
        coords=torch.from_numpy(coords).float(),
        origin=torch.from_numpy(origin),
        unit=block * lattice.cell,
        edges=torch.from_numpy(order.argsort().astype(np.int32)[built.edges]),
        relations=torch.from_numpy(built.relations),
        source=torch.from_numpy(boxes.astype(np.int32)),
        labels=lambda: [
            f"{width} cells wide at {place}"
            for width, place in zip(widths, space.describe(coords + origin, 10 * lattice.cell), strict=True)
        ],
        info=info | {"corner": lattice.corner.tolist(), "cell": lattice.cell, "block": block},
    )


def turned(features: Tensor, turn: Tensor, block: int) -> Tensor:
    """Return the features of the voxels whose axes are swapped and mirrored by `turn` [3, 3]."""
    cells, place, size, rest = features.tensor_split([block**3, block**3 + 3, block**3 + 6], 1)
    cells = cells.reshape(-1, block, block, block).permute(0, *(turn.abs().argmax(0) + 1).tolist())
    cells = cells.flip([axis + 1 for axis in range(3) if turn[:, axis].sum() < 0])
    return torch.cat([cells.flatten(1), place @ turn, size @ turn.abs(), rest], 1)
