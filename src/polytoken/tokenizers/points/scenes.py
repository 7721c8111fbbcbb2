"""GLB files and trimesh objects: every instance of every part, in its place."""

import io
import re
import sys
import warnings
from typing import Any

import numpy as np

from polytoken.tokenizers.points.columns import unit_colours
from polytoken.tokenizers.points.shape import Shape, check_count

_COMPRESSED = re.compile(rb'"extensionsRequired"\s*:[^\]]{0,1000}?(draco|meshopt)')


def read_glb(data: bytes, name: str) -> Shape:
    return from_trimesh(load_glb(data, skip_materials=True), name)


def load_glb(data: bytes, *, skip_materials: bool) -> Any:
    import trimesh

    if not data.startswith(b"glTF") or int.from_bytes(data[8:12], "little") > len(data):
        raise ValueError("not a GLB file, or one that is cut short")
    check_uncompressed(data[20 : 20 + int.from_bytes(data[12:16], "little")])
    return trimesh.load_scene(io.BytesIO(data), "glb", process=False, skip_materials=skip_materials)


def check_uncompressed(header: bytes) -> None:
    """Refuse a glTF header for which trimesh would return zeros as the vertices."""
    if scheme := _COMPRESSED.search(header):
        raise ValueError(f"the meshes are compressed with {scheme[1].decode()}; export them without compression")


def as_scene(x: Any) -> Any:
    """Return a trimesh object as a scene, and anything else as None."""
    if (trimesh := sys.modules.get("trimesh")) and isinstance(x, trimesh.parent.Geometry):
        return x if isinstance(x, trimesh.Scene) else trimesh.Scene(x)
    return None


def instances(scene: Any) -> list[tuple[np.ndarray, Any]]:
    """Return each placed part with its transform."""
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    return [(matrix, scene.geometry[key]) for matrix, key in placed]


def from_trimesh(scene: Any, name: str) -> Shape:
    parts = instances(scene)
    surfaces = [(matrix, part) for matrix, part in parts if len(getattr(part, "faces", ()))]
    if 0 < len(surfaces) < len(parts):
        warnings.warn(f"{name}: left out {len(parts) - len(surfaces)} parts that have no surface", stacklevel=2)
    parts = surfaces or [
        (matrix, part) for matrix, part in parts if np.shape(getattr(part, "vertices", ()))[1:] == (3,)
    ]
    if not parts:
        raise ValueError("there are no points")
    check_count(sum(len(part.vertices) for _, part in parts))
    check_count(sum(len(part.faces) for _, part in surfaces), "triangles")

    points = [np.asarray(part.vertices) @ matrix[:3, :3].T + matrix[:3, 3] for matrix, part in parts]
    starts = np.cumsum([0, *map(len, points)])
    # A mirroring transform turns a triangle inside out.
    faces = [
        np.asarray(part.faces)[:, :: -1 if np.linalg.det(matrix) < 0 else 1] + start
        for (matrix, part), start in zip(surfaces, starts, strict=False)
    ]
    colours = np.concatenate([_vertex_colours(part) for _, part in parts])
    return Shape(np.concatenate(points), colours=colours, faces=np.concatenate(faces) if faces else None)


def _vertex_colours(part: Any) -> np.ndarray:
    visual = getattr(part, "visual", None)
    stored = getattr(visual, "vertex_attributes", {}).get("color", ())  # where the part has a material too
    if getattr(visual, "kind", None) in ("vertex", "face"):
        stored = part.visual.vertex_colors
    if np.shape(stored) not in ((len(part.vertices), 3), (len(part.vertices), 4)):
        return np.zeros((len(part.vertices), 3), np.float32)
    return unit_colours(np.asarray(stored)[:, :3])
