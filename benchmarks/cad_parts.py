"""Generated parts in DeepCAD's layout: a plate with holes, pockets and bosses, which may cover or pierce each other."""

import cmath
import math
from itertools import pairwise

import numpy as np

# The x axis, y axis and normal of the top, front and right planes.
PLANES = np.array(
    [[[1, 0, 0], [0, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 0, 1], [0, -1, 0]], [[0, 1, 0], [0, 0, 1], [1, 0, 0]]]
)


def xyz(values):
    return dict(zip("xyz", map(float, values), strict=True))


def metres(point):
    return xyz([point.real / 1000, point.imag / 1000, 0])


def lines(*points):
    return [{"type": "Line3D", "start_point": metres(a), "end_point": metres(b)} for a, b in pairwise(points)]


def circle(centre, radius):
    return [{"type": "Circle3D", "center_point": metres(centre), "radius": radius / 1000}]


def arc(centre, radius, way, sweep):
    (ends,) = lines(centre + radius * way, centre + way * cmath.rect(radius, sweep))
    angles = {"start_angle": 0.0, "end_angle": sweep, "reference_vector": xyz([way.real, way.imag, 0])}
    return [ends | circle(centre, radius)[0] | angles | {"type": "Arc3D"}]


def rectangle(centre, x, y, rounding=0):
    ways = (1, 1j, -1, -1j)
    corners = [
        centre + complex(a * (x - rounding), b * (y - rounding)) for a, b in ((1, 1), (-1, 1), (-1, -1), (1, -1))
    ]
    curves = []
    for index, (corner, way) in enumerate(zip(corners, ways, strict=True)):
        curves += lines(corners[index - 1] + rounding * way, corner + rounding * way)
        curves += arc(corner, rounding, way, math.pi / 2) if rounding else []
    return curves


def shape(rng, centre, size):
    """Return a circle, a square or a slot that reaches `size` from its centre."""
    kind = rng.choice(3, p=[0.6, 0.2, 0.2])
    if kind < 2:
        return rectangle(centre, size, size) if kind else circle(centre, size)
    half = size / 2
    ends = [arc(centre + side * half, half, -1j * side, math.pi) for side in (1, -1)]
    sides = [lines(centre + side * half * (1 + 1j), centre + side * half * (-1 + 1j)) for side in (1, -1)]
    return ends[0] + sides[0] + ends[1] + sides[1]


def make_part(seed, most_features=4):
    """Return a plate with 1 to `most_features` further extrusions, each of 1 to 3 shapes in six possible places."""
    rng = np.random.default_rng(seed)
    cell, thickness = int(rng.integers(10, 16)) * 2, int(rng.integers(2, 8)) * 2
    places = [cell * complex(x, y) for x in (-1, 0, 1) for y in (-0.5, 0.5)]
    plate = rectangle(0, 1.5 * cell + rng.integers(4), cell + rng.integers(4), rng.choice([0, 0, 3]))
    features = [("NewBody", [plate], 0, thickness)]
    for _ in range(rng.integers(1, most_features + 1)):
        operation = "Cut" if rng.random() < 0.65 else "Join"
        chosen = rng.choice(places, rng.integers(1, 4), replace=False)
        loops = [shape(rng, place, int(rng.integers(*(2, 6) if operation == "Cut" else (6, 10)))) for place in chosen]
        height, inward = (thickness, -1) if rng.random() < 0.7 else (0, 1)
        if operation == "Join":
            depth = -inward * rng.integers(2, 12)
        else:
            depth = inward * (rng.integers(1, thickness) if rng.random() < 0.35 else thickness + rng.choice([0, 4, 16]))
        features.append((operation, loops, height, int(depth)))

    axes, entities = PLANES[rng.integers(3)], {}
    for number, (operation, loops, height, depth) in enumerate(features):
        transform = {"origin": xyz(axes[2] * height / 1000)} | {
            f"{n}_axis": xyz(a) for n, a in zip("xyz", axes, strict=True)
        }
        profiles = {str(i): {"loops": [{"is_outer": True, "profile_curves": loop}]} for i, loop in enumerate(loops)}
        entities[f"sketch {number}"] = {"type": "Sketch", "transform": transform, "profiles": profiles}
        entities[f"extrude {number}"] = {
            "type": "ExtrudeFeature",
            "profiles": [{"sketch": f"sketch {number}", "profile": name} for name in profiles],
            "operation": f"{operation}FeatureOperation",
            "extent_type": "OneSideFeatureExtentType",
            "extent_one": {"distance": {"value": depth / 1000}},
        }
    order = list(entities)
    if rng.random() < 0.5:  # some designers draw every sketch first
        order = [*map(str, rng.permutation(order[::2])), *order[1::2]]
    sequence = [{"index": i, "type": entities[name]["type"], "entity": name} for i, name in enumerate(order)]
    return {"entities": entities, "sequence": sequence}
