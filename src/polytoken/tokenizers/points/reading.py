"""Any supported input -> a `Shape`."""

import io
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from polytoken import files
from polytoken.tokenizers.points import columns, las, meshes, pcd, ply, scenes, text
from polytoken.tokenizers.points.shape import Shape, check_corners, check_count

_Content = TypeVar("_Content")
_LARGEST = 1e18  # squares and products of coordinates must stay finite


def npy_array(data: bytes) -> np.ndarray:
    stream = io.BytesIO(data)
    version = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, column_major, dtype = read_header(stream)
    # A view of the bytes: `np.load` would first allocate whatever the header promises.
    flat = np.frombuffer(data, dtype, offset=stream.tell())
    return flat.reshape(shape, order="F" if column_major else "C")


READERS: dict[str, Callable[[bytes, str], Shape]] = {
    ".ply": ply.read,
    ".obj": meshes.read_obj,
    ".off": meshes.read_off,
    ".stl": meshes.read_stl,
    ".glb": scenes.read_glb,
    ".pcd": pcd.read,
    ".las": las.read,
    ".laz": las.read,
    ".npy": lambda data, name: columns.from_array(npy_array(data)),
} | dict.fromkeys((".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc", ".csv", ".tsv", ".txt"), text.read)


def read(x: Any) -> Shape:
    if isinstance(x, str | os.PathLike):
        return checked(replace(read_file(Path(x), READERS), name=str(Path(x))))
    with np.errstate(invalid="ignore", over="ignore"):
        return checked(_read_object(x))


def checked(shape: Shape) -> Shape:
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


def read_file(path: Path, readers: Mapping[str, Callable[[bytes, str], _Content]]) -> _Content:
    reader = readers.get(files.suffix(path))
    if reader is None:
        raise ValueError(f"not a point or mesh file; the suffixes read are {' '.join(readers)}")
    data = files.read_bytes(path)
    if not data:
        raise ValueError("the file is empty")
    try:
        with np.errstate(invalid="ignore", over="ignore"):  # a signalling NaN warns when it is cast
            return reader(data, str(path))
    except (ValueError, MemoryError, ModuleNotFoundError, Warning):
        raise
    except Exception as error:  # the parsers of NumPy, laspy and trimesh raise every kind on a damaged file
        raise ValueError(f"damaged {files.suffix(path)} file ({type(error).__name__}: {error})") from error


def _read_object(x: Any) -> Shape:
    if (scene := scenes.as_scene(x)) is not None:
        return scenes.from_trimesh(scene, "the scene")
    if (pandas := sys.modules.get("pandas")) and isinstance(x, pandas.DataFrame):
        x, names = x.infer_objects(), list(map(str, x.columns))
        if columns.names_a_place(names):
            return columns.from_named({str(name): column.to_numpy() for name, column in x.items()})
        columns.check_unnamed(names, len(names))
    return columns.from_array(as_array(x))


def as_array(x: Any) -> np.ndarray:
    """Return a tensor, array or nested list as an array, with NaN where it is masked."""
    if isinstance(x, torch.Tensor):
        x = x.detach().cpu()
        x = x.float() if x.dtype == torch.bfloat16 else x
    if isinstance(x, np.ma.MaskedArray) and x.dtype.kind in "fiu":
        x = np.ma.filled(x.astype(np.float64), np.nan)
    try:
        array = np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"points must be an [n, 3] array of numbers: {error}") from error
    if array.ndim == 0:
        raise ValueError(f"points are an [n, 3] array, a trimesh object or a path, not {type(x).__name__}")
    return array
