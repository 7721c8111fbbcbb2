"""The readers of `points`, with materials, and with the further formats that trimesh reads."""

import io
import json
import os
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from polytoken import files
from polytoken.tokenizers.mesh import SUFFIXES
from polytoken.tokenizers.points import reading, scenes
from polytoken.tokenizers.points.shape import Shape


def read(x: Any) -> Shape:
    if isinstance(x, str | os.PathLike):
        shape = replace(reading.read_file(Path(x), READERS), name=str(Path(x)))
    elif (scene := scenes.as_scene(x)) is not None:
        shape = _from_scene(scene, "the scene")
    else:
        raise ValueError(
            f"a mesh is a path or a trimesh object, not {type(x).__name__}; "
            "for arrays, pass trimesh.Trimesh(vertices, faces, process=False)"
        )
    if shape.faces is None:
        raise ValueError("there are no faces; for a point cloud, use the domain 'points' or 'voxels'")
    return reading.checked(shape)


def _read_glb(data: bytes, name: str) -> Shape:
    return _from_scene(scenes.load_glb(data, skip_materials=False), name)


def _read_with_trimesh(data: bytes, name: str) -> Shape:
    import trimesh

    kind = files.suffix(Path(name))
    if kind == ".dae" and not find_spec("collada"):
        raise ValueError("COLLADA files need pycollada: pip install pycollada")
    if kind == ".gltf":
        data = files.decode(data, name).encode()
        json.loads(data)  # trimesh takes a damaged header for a missing file
        scenes.check_uncompressed(data)
    beside = trimesh.resolvers.FilePathResolver(name)
    try:
        scene = trimesh.load_scene(io.BytesIO(data), kind[1:], resolver=beside, process=False)
    except FileNotFoundError as error:
        raise ValueError(f"it needs the file {error.filename or error}, which is not beside it") from error
    return _from_scene(scene, name)


READERS: dict[str, Callable[[bytes, str], Shape]] = {
    kind: reading.READERS.get(kind, _read_with_trimesh) for kind in SUFFIXES
} | {".glb": _read_glb}


def _from_scene(scene: Any, name: str) -> Shape:
    shape = scenes.from_trimesh(scene, name)
    if shape.faces is None:
        return shape
    assert shape.colours is not None
    parts = [part for _, part in scenes.instances(scene) if len(getattr(part, "faces", ()))]
    sizes = [len(part.faces) for part in parts]
    colours, names = shape.colours[shape.faces].mean(1), []
    for part, own in zip(parts, np.split(colours, np.cumsum(sizes)[:-1]), strict=True):
        material = getattr(part.visual, "material", None)
        base = getattr(material, "main_color", None)
        if part.visual.kind == "face":
            own[:] = part.visual.face_colors[:, :3] / 255
        elif base is not None and not own.any():
            own[:] = base[:3] / 255
        names.append("" if base is None else getattr(material, "name", None) or f"#{bytes(base[:3].tolist()).hex()}")
    materials = np.arange(len(parts)).repeat(sizes)
    return replace(shape, materials=materials, material_names=tuple(names), face_colours=colours)
