"""What a token holds: means over its share of the surface, so a face, a vertex, an edge and a patch read alike."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from polytoken.tokenizers.mesh.elements import Division
from polytoken.tokenizers.mesh.hinges import BORDER, Hinges
from polytoken.tokenizers.mesh.welding import Surface
from polytoken.tokenizers.points import space

_THINNEST = 0.05  # in radii; a flat shape's box is this thick
_NOTHING = 1e-12  # the weight of a triangle with no area, in square radii


def build(
    surface: Surface,
    hinges: Hinges,
    division: Division,
    scale: float,
    colours: np.ndarray | None,
    materials: Sequence[str],
) -> np.ndarray:
    """Return features [N, C]. `scale` turns radii into units, and `colours` are [F, 3]."""
    centres, owners = division.centres, division.face_owners
    count, weights = len(centres), np.maximum(surface.areas, _NOTHING) / owners.shape[1]
    area = _summed(owners, weights[:, None], count)

    def mean(values: np.ndarray) -> np.ndarray:
        return _summed(owners, values * weights[:, None], count) / area

    spread = np.zeros((count, 6))
    for owner in owners.T:
        spread += _summed(owner[:, None], _second_moments(surface, centres[owner]) * weights[:, None], count)
    size = spread[:, :3].sum(1, keepdims=True) / area + _NOTHING
    low, high = space.bounds(surface.vertices)
    normal = mean(surface.normals)
    blocks = [
        2 * centres,
        (2 * centres - low - high) / np.maximum(high - low, _THINNEST),
        normal,
        np.broadcast_to(high - low, centres.shape),
        mean(_products(surface.normals)),
        spread / area / size,
        2 * (centres * normal).sum(1, keepdims=True),
        2 * np.sqrt(space.squared_norm(centres))[:, None],
        np.arcsinh(np.log(np.hstack([area, size]) * scale**2) / 2),
        4 * np.sqrt(area / area.sum()),
        np.log(division.sizes)[:, None] / 4,
        _folds(hinges, division.side_owners, count),
    ]
    if colours is not None:
        blocks.append(mean(colours))
    for name in materials:
        blocks.append(mean(np.array([own == name for own in surface.material_names])[surface.materials, None]))
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def turned(features: Tensor, turn: Tensor) -> Tensor:
    """Return the features of the mesh whose axes are swapped and mirrored by `turn` [3, 3]."""
    swap = turn.abs()
    products = [swap, turn * turn.sum(0).prod()]
    change = torch.block_diag(turn, turn, turn, swap, *products, *products)
    return torch.cat([features[:, : len(change)] @ change, features[:, len(change) :]], 1)


def _summed(owners: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Add each row of `values` [n, C] to each of its `owners` [n, k]."""
    return np.column_stack([sum(np.bincount(owner, column, count) for owner in owners.T) for column in values.T])


def _products(vectors: np.ndarray) -> np.ndarray:
    """Return [n, 6]: xx, yy, zz, yz, zx, xy."""
    x, y, z = vectors.T
    return np.stack([x * x, y * y, z * z, y * z, z * x, x * y]).T


def _second_moments(surface: Surface, about: np.ndarray) -> np.ndarray:
    """Return the mean over each triangle of the products of its offsets from `about` [F, 3]."""
    a, b, c = (surface.vertices.take(corner, axis=0) - about for corner in surface.faces.T)
    return (_products(a) + _products(b) + _products(c) + _products(a + b + c)) / 12


def _folds(hinges: Hinges, owners: np.ndarray, count: int) -> np.ndarray:
    """Return, by length, the mean dihedral angle, its mean size, and the share of each kind of side."""
    values = [hinges.folds, np.abs(hinges.folds), *(hinges.kinds == kind for kind in range(BORDER + 1))]
    sums = [_summed(owners, (value * hinges.lengths)[:, None], count) for value in (*values, hinges.material_borders)]
    return np.hstack(sums) / np.maximum(_summed(owners, hinges.lengths[:, None], count), _NOTHING)
