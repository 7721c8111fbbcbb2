"""Point clouds and meshes: a token is a farthest-point centre with its neighbours."""

from typing import Any

import numpy as np
import torch

from polytoken.registry import register
from polytoken.tokenizers.options import choice, flag, positive_number, whole_number
from polytoken.tokens import TokenSet

WINDOW = 256
MAX_GROUPS = 2**17
MAX_NEIGHBOURS = 1024
MAX_MEMBERS = 2**23  # groups x neighbours
_FEWEST_GROUPS = 64  # unless asked for


def _nearest_centres(x: Any, tokens: TokenSet) -> np.ndarray:
    """Return the token of each point, or of each vertex of a mesh; -1 for one that has no place."""
    from scipy.spatial import KDTree

    from polytoken.tokenizers.points import reading

    places = reading.read(x).points - np.asarray(tokens.origin)
    placed, owners = np.isfinite(places).all(1), np.full(len(places), -1)
    owners[placed] = KDTree(np.asarray(tokens.coords)).query(places[placed])[1]
    return owners


@register(
    "points",
    array_axes=2,
    encoder="groups",
    written=False,
    elements=_nearest_centres,
    suffixes=(
        *(".ply", ".obj", ".off", ".stl", ".glb", ".pcd", ".las", ".laz", ".npy"),
        *(".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc", ".csv", ".tsv", ".txt"),
    ),
    feature_shape=lambda options: (options["neighbours"], 6 + 3 * options["normals"] + 3 * options["colours"]),
    axes=lambda options: 0 if options["symmetry"] == "rigid" else 3,
    window=lambda options: None if options["symmetry"] == "rigid" else WINDOW,
)
def points(
    x: Any,
    *,
    groups: int | None = None,
    neighbours: int = 32,
    symmetry: str = "translation",
    normals: bool = False,
    colours: bool = False,
    unit: float | None = None,
    samples: int | None = None,
) -> TokenSet:
    """Tokenize an [n, 3 or more] array, a trimesh object, or the path of a point or mesh file.

    Args:
        groups: The number of tokens. By default one for every `neighbours` points, and at least 64.
        neighbours: The points of one group.
        symmetry: "translation" keeps directions; under "rigid" nothing depends on rotation.
        normals: Add three channels of normals, zero where the input has none.
        colours: Add red, green and blue from 0 to 1, zero where the input has none.
        unit: A length in the input's units to measure by. By default the spacing of the centres, which hides scale.
        samples: The points to draw from a mesh. By default enough to fill the groups, and at least 2,048.
    """
    from polytoken.tokenizers.points import channels, grouping, reading, space, surface

    groups = None if groups is None else whole_number("groups", groups, most=MAX_GROUPS)
    neighbours = whole_number("neighbours", neighbours, most=MAX_NEIGHBOURS)
    if (groups or 1) * neighbours > MAX_MEMBERS:
        raise ValueError(f"groups x neighbours must be at most {MAX_MEMBERS:,}")
    rigid = choice("symmetry", symmetry, ("translation", "rigid")) == "rigid"
    normals, colours = flag("normals", normals), flag("colours", colours)
    unit = None if unit is None else positive_number("unit", unit)
    samples = None if samples is None else whole_number("samples", samples, most=MAX_MEMBERS)

    shape = reading.read(x).only(normals=normals, colours=colours)
    if shape.faces is None:
        cloud, index = shape.finite()
    else:
        samples = samples or max(2048, (groups or _FEWEST_GROUPS) * neighbours)
        cloud, index = surface.sample(shape, samples, rigid=rigid, normals=normals)
    info = {"points": len(index)} | shape.facts()
    cloud, first = cloud.distinct()
    index = index[first]

    local, origin, radius = space.normalise(cloud.points)
    count = groups or min(max(_FEWEST_GROUPS, len(local) // neighbours), MAX_GROUPS, MAX_MEMBERS // neighbours)
    members, spacing = grouping.group(local @ space.own_axes(local) if rigid else local, count, neighbours)
    if not rigid and len(members) > WINDOW:
        members = members[space.curve_order(local[members[:, 0]])]

    length = unit or spacing * radius
    scale = radius / length  # from radii to units
    if unit and not 1e-15 < scale < 1e15:
        raise ValueError(f"unit={unit:g} is out of all proportion to a cloud of radius {radius:g}")
    centres = local[members[:, 0]]
    source = index[members].astype(np.int32)
    coords = (centres * radius).astype(np.float32)
    features = channels.build(cloud, local, members, scale, rigid=rigid, normals=normals, colours=colours)
    return TokenSet(
        domain="points",
        features=torch.from_numpy(features),
        positions=None if rigid else torch.from_numpy((centres * scale).astype(np.float32)),
        coords=torch.from_numpy(coords),
        origin=torch.from_numpy(origin),
        unit=length,
        source=torch.from_numpy(source),
        labels=lambda: space.describe(coords + origin, length),
        info=info,
    )
