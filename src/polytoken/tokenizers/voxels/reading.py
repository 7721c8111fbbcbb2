"""Any supported input -> a `Volume`, or the `Shape` of a cloud or mesh."""

import io
import os
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from polytoken.tokenizers.mesh import reading as meshes
from polytoken.tokenizers.points import columns, reading
from polytoken.tokenizers.points.shape import Shape, check_count

_MAX_BINVOX_CELLS = 2**30
_LONGEST_THIN_VOLUME = 64


@dataclass(frozen=True)
class Volume:
    """The occupied cells of an array."""

    cells: np.ndarray  # [n, 3] indices
    values: np.ndarray  # [n]
    size: tuple[int, ...]


def read(x: Any, threshold: float | None) -> Volume | Shape:
    name = "the input"
    if isinstance(x, str | os.PathLike):
        name = str(Path(x))
        readers: dict[str, Any] = meshes.READERS | reading.READERS | {".npy": _read_npy, ".binvox": _read_binvox}
        x = reading.read_file(Path(x), readers)
        if isinstance(x, Shape):
            return reading.checked(replace(x, name=name))
    if (trimesh := sys.modules.get("trimesh")) and isinstance(x, trimesh.voxel.VoxelGrid):
        check_count(x.filled_count, "occupied cells")
        return _occupied(Volume(np.asarray(x.sparse_indices), np.ones(x.filled_count), x.shape))
    if not (isinstance(x, list | tuple) or hasattr(x, "ndim")) or hasattr(x, "columns"):
        return reading.read(x)
    array = reading.as_array(x)
    if array.ndim > 3:
        raise ValueError(f"a volume has three axes and a cloud two, not shape {list(array.shape)}")
    if array.ndim < 3 or array.dtype.names:
        return reading.checked(replace(columns.from_array(array), name=name))
    return _occupied(_from_array(array, threshold, name))


def _read_npy(data: bytes, name: str) -> np.ndarray:
    return reading.npy_array(data)


def _read_binvox(data: bytes, name: str) -> np.ndarray:
    from trimesh.exchange.binvox import parse_binvox

    if not data.startswith(b"#binvox"):
        raise ValueError("not a binvox file: it must start with #binvox")
    stored = parse_binvox(io.BytesIO(data))
    values, runs = stored.rle_data[::2], stored.rle_data[1::2]
    promised = np.prod(stored.shape, dtype=float)
    check_count(int(promised), "cells", _MAX_BINVOX_CELLS)
    if len(values) != len(runs) or runs.sum() != promised:
        raise ValueError(f"the header promises {promised:,.0f} cells, but {runs.sum():,} follow")
    return (values > 0).repeat(runs).reshape(stored.shape).transpose(0, 2, 1)  # stored as x, z, y


def _from_array(array: np.ndarray, threshold: float | None, name: str) -> Volume:
    if array.dtype.kind not in "biuf":
        raise ValueError(f"a volume must hold real numbers, not {array.dtype}")
    if array.dtype.kind == "f" and array.shape[2] == 3 and array.shape[1] > _LONGEST_THIN_VOLUME:
        raise ValueError(
            f"shape {list(array.shape)} may be a stack of clouds or a volume three cells thick; "
            "pass each cloud by itself, or pad the volume with an empty slice"
        )
    occupied = array != 0 if threshold is None else array > threshold
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        blanks = array.size - np.count_nonzero(finite)
        warnings.warn(f"{name}: {blanks} of {array.size} cells hold NaN or inf, and count as empty", stacklevel=2)
        occupied &= finite
    check_count(int(np.count_nonzero(occupied)), "occupied cells")
    return Volume(np.argwhere(occupied), array[occupied].astype(np.float64) - (threshold or 0), array.shape)


def _occupied(volume: Volume) -> Volume:
    if not len(volume.cells):
        raise ValueError("no cell of the volume is occupied")
    return volume
