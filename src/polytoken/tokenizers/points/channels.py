"""What a token holds about each of its points."""

import numpy as np

from polytoken.tokenizers.points.shape import Shape
from polytoken.tokenizers.points.space import squared_norm


def build(
    cloud: Shape, local: np.ndarray, members: np.ndarray, scale: float, *, rigid: bool, normals: bool, colours: bool
) -> np.ndarray:
    """Return features [N, neighbours, C]. `local` is in radii, and `scale` turns radii into units."""
    place = local.take(members, axis=0)
    offset = (place - place[:, :1]) * scale
    blocks = [_invariants(offset, place)] if rigid else [offset, place]
    if normals:
        normal = _gather(cloud.normals, members)
        normal /= np.maximum(np.sqrt(squared_norm(normal)), 1e-9)[..., None]
        if rigid:
            normal = np.stack([(normal * other).sum(-1) for other in (offset, place, normal[:, :1])], axis=-1)
        blocks.append(normal)
    if colours:
        blocks.append(_gather(cloud.colours, members))
    return np.concatenate(blocks, axis=-1, dtype=np.float32)


def _gather(values: np.ndarray | None, members: np.ndarray) -> np.ndarray:
    if values is None:
        return np.zeros((*members.shape, 3))
    return np.nan_to_num(values[members].astype(np.float64), posinf=0, neginf=0)


def _invariants(offset: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Return six lengths and projections that no rotation changes. None needs an axis, which could flip."""
    mean = offset.mean(1, keepdims=True)
    spread = offset - mean
    covariance = spread.transpose(0, 2, 1) @ spread / offset.shape[1]  # [N, 3, 3]
    total = np.maximum(np.trace(covariance, axis1=1, axis2=2), 1e-30)[:, None]
    along = (spread @ covariance * spread).sum(-1) / total  # large along the group's long axes, 0 across a sheet
    squares = [squared_norm(offset), squared_norm(spread), along.clip(0), squared_norm(place)]
    return np.stack([*np.sqrt(squares), (offset * place[:, :1]).sum(-1), (offset * mean).sum(-1)], axis=-1)
