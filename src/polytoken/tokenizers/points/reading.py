"""Any supported input -> a `Shape`."""

import io
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from polytoken import files
from polytoken.tokenizers.points import columns, las, meshes, pcd, ply, scenes, text
from polytoken.tokenizers.points.shape import Shape, check_corners, check_count

_LARGEST = 1e18  # squares and products of coordinates must stay finite


def _read_npy(data: bytes, name: str) -> Shape:
    stream = io.BytesIO(data)
    version = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, column_major, dtype = read_header(stream)
    # A view of the bytes: `np.load` would first allocate whatever the header promises.
    flat = np.frombuffer(data, dtype, offset=stream.tell())
    return columns.from_array(flat.reshape(shape, order="F" if column_major else "C"))


READERS: dict[str, Callable[[bytes, str], Shape]] = {
    ".ply": ply.read,
    ".obj": meshes.read_obj,
    ".off": meshes.read_off,
    ".stl": meshes.read_stl,
    ".glb": scenes.read_glb,
    ".pcd": pcd.read,
    ".las": las.read,
    ".laz": las.read,
    ".npy": _read_npy,
} | dict.fromkeys((".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc", ".csv", ".tsv", ".txt"), text.read)


def read(x: Any) -> Shape:
    with np.errstate(invalid="ignore", over="ignore"):  # a signalling NaN warns when it is cast
        shape = _read_file(Path(x)) if isinstance(x, str | os.PathLike) else _read_object(x)
    if not len(shape.points):
        raise ValueError("there are no points")
    check_count(len(shape.points))
    if shape.faces is not None:
        check_count(len(shape.faces), "triangles")
        check_corners(shape.faces, shape.points)
    size = np.abs(shape.points)
    if not size.max() < _LARGEST and ((size >= _LARGEST) & (size < np.inf)).any():
        raise ValueError(f"a coordinate is beyond the limit of {_LARGEST:g}")
    return shape


def _read_file(path: Path) -> Shape:
    reader = READERS.get(files.suffix(path))
    if reader is None:
        raise ValueError(f"not a point or mesh file; the suffixes read are {' '.join(READERS)}")
    data = files.read_bytes(path)
    if not data:
        raise ValueError("the file is empty")
    try:
        return replace(reader(data, str(path)), name=str(path))
    except (ValueError, MemoryError, Warning):
        raise
    except Exception as error:  # the parsers of NumPy, laspy and trimesh raise every kind on a damaged file
        raise ValueError(f"damaged {files.suffix(path)} file ({type(error).__name__}: {error})") from error


def _read_object(x: Any) -> Shape:
    if (trimesh := sys.modules.get("trimesh")) and isinstance(x, trimesh.parent.Geometry):
        return scenes.from_trimesh(x if isinstance(x, trimesh.Scene) else trimesh.Scene(x), "the scene")
    if isinstance(x, torch.Tensor):
        x = x.detach().cpu()
        x = x.float() if x.dtype == torch.bfloat16 else x
    if (pandas := sys.modules.get("pandas")) and isinstance(x, pandas.DataFrame):
        x, names = x.infer_objects(), list(map(str, x.columns))
        if columns.names_a_place(names):
            return columns.from_named({str(name): column.to_numpy() for name, column in x.items()})
        columns.check_unnamed(names, len(names))
    if isinstance(x, np.ma.MaskedArray) and x.dtype.kind in "fiu":
        x = np.ma.filled(x.astype(np.float64), np.nan)
    try:
        array = np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"points must be an [n, 3] array of numbers: {error}") from error
    if array.ndim == 0:
        raise ValueError(f"points are an [n, 3] array, a trimesh object or a path, not {type(x).__name__}")
    return columns.from_array(array)
