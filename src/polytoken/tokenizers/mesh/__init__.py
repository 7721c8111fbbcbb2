"""Triangle meshes: a token is a face, a vertex, an edge, or in a large mesh a patch of them."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from polytoken.registry import register
from polytoken.tokenizers.options import choice, flag, positive_number, whole_number
from polytoken.tokenizers.points import MAX_GROUPS, WINDOW, space
from polytoken.tokenizers.points.shape import check_count
from polytoken.tokens import TokenSet

SUFFIXES = (".ply", ".obj", ".off", ".stl", ".glb", ".gltf", ".3mf", ".dae")
# Append only: stored runs hold a bias for each by its index.
RELATIONS = (
    *("flat", "convex", "concave", "sharply convex", "sharply concave"),
    *("border", "material border", "same face"),
)
MAX_TRIANGLES = 2**23
_MAX_MATERIALS = 256
_CHANNELS = 39


def _owners(x: Any, tokens: TokenSet) -> np.ndarray:
    """Return the token of each triangle, vertex or edge; -1 for one that is not on the surface."""
    from polytoken.tokenizers.mesh import elements, hinges, reading, welding

    element = tokens.info["element"]
    with warnings.catch_warnings(action="ignore"):  # tokenizing gave them
        surface = welding.weld(reading.read(x), keep_empty=element == "face")
    most, triangles = tokens.info["max_tokens"], tokens.info["triangles"]
    return elements.divide(surface, hinges.find(surface), element, most, triangles).input_owners


@register(
    "mesh",
    linking=(".gltf",),
    written=False,
    elements=_owners,
    suffixes=SUFFIXES,
    feature_shape=lambda options: (_CHANNELS + 3 * bool(options["colours"]) + len(_names(options["materials"])),),
    axes=3,
    relations=RELATIONS,
    nearness=(1, 1, 1, 0.5, 0.5, 0.5, 0, 1),
    window=WINDOW,
)
def mesh(
    x: Any,
    *,
    element: str = "face",
    max_tokens: int = 16_384,
    colours: bool = False,
    materials: Sequence[str] | None = None,
    unit: float | None = None,
) -> TokenSet:
    """Tokenize a trimesh object or the path of a mesh file.

    Args:
        element: What a token is: "face", "vertex" or "edge".
        max_tokens: A mesh with more elements than this is divided into this many patches.
        colours: Add red, green and blue from 0 to 1, zero where the input has none.
        materials: Names of materials. Each adds a channel: the share of the token's area that is made of it.
        unit: A length in the input's units to measure by. By default the side of a mean token, which hides scale.
    """
    from polytoken.tokenizers.mesh import channels, elements, hinges, reading, welding

    element = choice("element", element, ("face", "vertex", "edge"))
    max_tokens = whole_number("max_tokens", max_tokens, most=MAX_GROUPS)
    colours, materials = flag("colours", colours), _names(materials)
    unit = None if unit is None else positive_number("unit", unit)

    shape = reading.read(x)
    assert shape.faces is not None
    check_count(len(shape.faces), "triangles", MAX_TRIANGLES)
    surface = welding.weld(shape, keep_empty=element == "face")
    joints = hinges.find(surface)
    division = elements.divide(surface, joints, element, max_tokens, len(shape.faces))
    edges, relations = elements.relate(division, joints, element)

    area = float(surface.areas.sum()) * surface.radius**2
    length = unit or math.sqrt(area / len(division.centres))
    scale = surface.radius / length  # from radii to units
    if not 1e-15 < scale < 1e15:
        raise ValueError(f"unit={length:g} is out of all proportion to a mesh of radius {surface.radius:g}")
    painted = shape.triangle_colours()[surface.triangles] if colours else None
    coords, origin, sizes = division.centres * surface.radius, surface.origin, division.sizes
    return TokenSet(
        domain="mesh",
        features=torch.from_numpy(channels.build(surface, joints, division, scale, painted, materials)),
        positions=torch.from_numpy(division.centres * scale).float(),
        coords=torch.from_numpy(coords).float(),
        origin=torch.from_numpy(origin),
        unit=length,
        edges=torch.from_numpy(edges),
        relations=torch.from_numpy(relations),
        source=torch.from_numpy(division.source.astype(np.int32)),
        labels=lambda: [
            f"{element if size == 1 else f'patch of {size}'} at {place}"
            for size, place in zip(sizes, space.describe(coords + origin, length), strict=True)
        ],
        info={
            "element": element,
            "max_tokens": max_tokens,
            "triangles": len(shape.faces),
            "vertices": len(surface.vertices),
            "area": area,
            "closed": not joints.lengths[joints.across < 0].any(),
            "materials": [name for i in np.unique(surface.materials) if (name := surface.material_names[i])],
        },
    )


def _names(materials: Any) -> list[str]:
    names = [materials] if isinstance(materials, str) else [] if materials is None else materials
    if not isinstance(names, list | tuple) or len(names) > _MAX_MATERIALS or not all(isinstance(n, str) for n in names):
        raise ValueError(f"materials must be a list of at most {_MAX_MATERIALS} names, not {materials!r:.80}")
    return list(names)
