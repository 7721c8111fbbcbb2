"""From DeepCAD's JSON to a program in millimetres, in one order and one frame however it was drawn."""

import cmath
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from polytoken.tokenizers.cad import program
from polytoken.tokenizers.cad.geometry import frames, swept_areas

_MILLIMETRES = 1000  # in a metre
_OPERATIONS = {
    "NewBodyFeatureOperation": program.NEW,
    "JoinFeatureOperation": program.JOIN,
    "CutFeatureOperation": program.CUT,
    "IntersectFeatureOperation": program.INTERSECT,
}
_TOLERANCE = 1e-4  # of a loop's size: points that are closer are one point
_WIDEST_ARC = 1.5 * math.pi + 1e-3  # past this, rounding an arc's ends would change its radius by much more

Row = tuple[float, ...]  # (kind, a, b, c), then its source: (feature, profile, loop, curve)


class _Curve(NamedTuple):
    start: complex
    end: complex
    sweep: float  # anticlockwise, in radians; 0 unless it is an arc
    radius: float  # 0 unless it is a circle, which starts and ends at its centre
    number: int  # in its loop

    def reversed(self) -> "_Curve":
        return _Curve(self.end, self.start, -self.sweep, self.radius, self.number)


class _Loop(NamedTuple):
    curves: list[_Curve]
    area: float
    number: int  # in its profile


class _Plane:
    """A sketch's own axes, and those of `frames` that are nearest to its plane."""

    def __init__(self, transform: Mapping[str, Any]) -> None:
        self.origin = np.array([_number(transform["origin"][axis]) for axis in "xyz"]) * _MILLIMETRES
        self.axes = np.array([[_number(transform[f"{name}_axis"][axis]) for axis in "xyz"] for name in "xyz"])
        if abs(self.axes @ self.axes.T - np.eye(3)).max() > 1e-3:
            raise ValueError("the axes of its transform are not unit vectors at right angles")
        turn, tilt = min(_angles(*normal) for normal in (self.axes[2], -self.axes[2]))
        self.angles, self.frame = (tilt, turn), frames(np.array(tilt), np.array(turn))
        self.side = math.copysign(1, self.axes[2] @ self.frame[2])
        self._x, self._y, self._shift = (complex(*self.frame[:2] @ v) for v in (*self.axes[:2], self.origin))

    def place(self, point: complex) -> complex:
        return self._shift + self._x * point.real + self._y * point.imag

    def height(self, place: complex) -> float:
        """Return how far along the rounded normal the true plane lies at `place`."""
        x, y, z = self.frame @ self.axes[2]
        return (self.origin @ self.axes[2] - x * place.real - y * place.imag) / z


def read(document: Mapping[str, Any], name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return rows [N, 4], whose first is the grid with no step yet, and their sources [N, 4]."""
    if "timeline" in document or not {"entities", "sequence"} <= document.keys():
        raise ValueError("not in DeepCAD's layout, which has 'entities' and a 'sequence', and no 'timeline'")
    with _reading("the sequence"):
        entities, order = document["entities"], [item["entity"] for item in document["sequence"]]
        program.check_count(len(order))
        if lost := [key for key in order if key not in entities]:
            raise ValueError(f"it names {lost[0]!r:.60}, which is not among the entities")
        titles = {key: repr(entities[key].get("name") or key)[:60] for key in entities}
    selections, used = _selections(entities, order, titles), defaultdict[str, dict[tuple[str, ...], None]](dict)
    for chosen in selections.values():
        for sketch, profiles in chosen.items():
            used[sketch][profiles] = None

    rows: list[Row] = [(program.GRID, 0, 0, 0, -1, -1, -1, -1)]
    drawn: dict[tuple[str, tuple[str, ...]], tuple[int, float, float]] = {}  # each sketch's number, height and side
    for feature, key in enumerate(order):
        for sketch in selections.get(key, [key]):  # a sketch that the sequence lacks comes before its first use
            for profiles in used.pop(sketch, ()):
                with _reading(titles[sketch]):
                    plane = _Plane(entities[sketch]["transform"])
                    own = _sketch(entities[sketch]["profiles"], profiles, plane, feature)
                drawn[sketch, profiles] = len(drawn), own[0][3], plane.side
                rows += own
                program.check_count(len(rows))
        for index, selection in enumerate(selections.get(key, {}).items()):
            number, height, side = drawn[selection]
            with _reading(titles[key]):
                kind, ends = _extrusion(entities[key], index)
                if len(drawn) - number > program.MOST_DEGREES:
                    raise ValueError(f"its sketch is further back than the limit of {program.MOST_DEGREES} sketches")
            rows.append((kind, len(drawn) - number, *sorted(height + side * end for end in ends), feature, -1, -1, -1))
    program.check_count(len(rows))
    if not drawn:
        raise ValueError("extrudes nothing")
    needed = {sketch for sketch, _ in drawn}
    if idle := [titles[key] for key in order if key not in needed and not selections.get(key)]:
        warnings.warn(f"{name}: left out, since nothing is extruded there: {', '.join(idle):.300}", stacklevel=2)
    table = np.array(rows, float)
    return table[:, :4], table[:, 4:].astype(np.int64)


@contextmanager
def _reading(title: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{title} lacks {error!s:.60}") from error
    except (TypeError, AttributeError, IndexError, ArithmeticError) as error:
        raise ValueError(f"{title} is not in DeepCAD's layout ({error})") from error
    except ValueError as error:
        raise ValueError(f"{title}: {error}") from error


def _selections(entities: Any, order: list[str], titles: dict[str, str]) -> dict[str, dict[str, tuple[str, ...]]]:
    """Return the profiles that each extrusion takes from each sketch."""
    found = {}
    for key in order:
        with _reading(titles[key]):
            if entities[key]["type"] == "ExtrudeFeature":
                chosen = defaultdict(set)
                for item in entities[key]["profiles"]:
                    if item["sketch"] not in entities:
                        raise ValueError(f"its sketch, {item['sketch']!r:.60}, is not among the entities")
                    chosen[item["sketch"]].add(item["profile"])
                found[key] = {sketch: tuple(sorted(profiles)) for sketch, profiles in chosen.items()}
            elif entities[key]["type"] != "Sketch":
                raise ValueError(f"only sketches and extrusions are read, not {entities[key]['type']!r:.60}")
    return found


def _extrusion(entity: Mapping[str, Any], index: int) -> tuple[int, tuple[float, float]]:
    """Return the kind of the part that takes the entity's sketch `index`, and its ends along that sketch's normal."""
    if (kind := _OPERATIONS.get(entity["operation"])) is None:
        raise ValueError(f"unknown operation {entity['operation']!r:.60}")
    if index and kind == program.INTERSECT:
        raise ValueError("an intersection with several sketches at once is not read")
    if "start_extent" in entity and entity["start_extent"]["type"] != "ProfilePlaneStartDefinition":
        raise ValueError("an extrusion that starts off its sketch's plane is not read")
    along = _distance(entity["extent_one"])
    match entity["extent_type"]:
        case "OneSideFeatureExtentType":
            against = 0.0
        case "SymmetricFeatureExtentType":
            against = along = along / 2 if entity["extent_one"].get("is_full_length") else along
        case "TwoSidesFeatureExtentType":
            against = _distance(entity["extent_two"])
        case other:
            raise ValueError(f"unknown extent type {other!r:.60}")
    if along == -against:
        raise ValueError("it has no depth")
    return program.JOIN if index and kind == program.NEW else kind, (-against, along)


def _distance(extent: Mapping[str, Any]) -> float:
    if "taper_angle" in extent and _number(extent["taper_angle"]["value"]):
        raise ValueError("a tapered extrusion is not read")
    return _number(extent["distance"]["value"]) * _MILLIMETRES


def _sketch(profiles: Mapping[str, Any], chosen: tuple[str, ...], plane: _Plane, feature: int) -> list[Row]:
    numbers, regions = {key: number for number, key in enumerate(profiles)}, []
    for key in chosen:
        loops = [_loop(loop["profile_curves"], plane, number) for number, loop in enumerate(profiles[key]["loops"])]
        if not loops:
            raise ValueError(f"its profile {key!r:.60} has no loop")
        regions.append((numbers[key], sorted(loops, key=lambda loop: -loop.area)))  # `is_outer` is not relied on
    corners = np.array([curve.end for _, loops in regions for curve in loops[0].curves])
    middle = corners.mean()
    blur = _TOLERANCE * math.sqrt(max(loops[0].area for _, loops in regions) / math.e)  # at odds with round numbers

    def from_the_left(loop: _Loop) -> list[tuple[int, ...]]:
        places = [(curve.start - middle - curve.radius) / blur for curve in loop.curves]
        return [(round(z.real), round(z.imag), round(c.sweep * 99)) for z, c in zip(places, loop.curves, strict=True)]

    rows: list[Row] = [(program.SKETCH, *plane.angles, plane.height(middle), feature, -1, -1, -1)]
    for profile, (outline, *holes) in sorted(regions, key=lambda region: from_the_left(region[1][0])):
        for loop in (outline, *sorted(holes, key=from_the_left)):
            rows.append(
                (program.OUTLINE if loop is outline else program.HOLE, 0, 0, 0, feature, profile, loop.number, -1)
            )
            for _, end, sweep, radius, number in loop.curves:
                kind = program.CIRCLE if radius else program.ARC if sweep else program.LINE
                rows.append(
                    (kind, end.real, end.imag, radius or math.degrees(sweep), feature, profile, loop.number, number)
                )
    return rows


def _loop(items: list[Mapping[str, Any]], plane: _Plane, number: int) -> _Loop:
    """Return a loop that runs anticlockwise from its leftmost corner."""
    program.check_count(len(items))
    curves = [curve for index, item in enumerate(items) for curve in _curves(item, plane, index)]
    if not curves or (len(curves) > 1 and any(curve.radius for curve in curves)):
        raise ValueError("a loop must be one circle, or lines and arcs")
    if curves[0].radius:
        return _Loop(curves, math.pi * curves[0].radius ** 2, number)
    near = _TOLERANCE * max(abs(curve.end - curve.start) for curve in curves)
    curves = _chained(curves, near)
    start, end, sweep, radius, _ = map(np.array, zip(*curves, strict=True))
    area = swept_areas(start - start[0], end - start[0], sweep, radius).sum()
    if abs(area) <= near**2:
        raise ValueError("a loop encloses nothing")
    if area < 0:
        curves = [curve.reversed() for curve in reversed(curves)]
    left = min(curve.start.real for curve in curves) + near
    first = min((curve.start.imag, index) for index, curve in enumerate(curves) if curve.start.real <= left)[1]
    return _Loop(curves[first:] + curves[:first], abs(area), number)


def _chained(curves: list[_Curve], near: float) -> list[_Curve]:
    """Join curves end to end. Files give each in either direction, and mostly next to its neighbours."""
    ends = np.array([curve[:2] for curve in curves])  # [n, 2]; infinite once taken
    chain, at = [curves[0]], 0
    for _ in curves[1:]:
        ends[at], tip = math.inf, chain[-1].end
        gap, at, side = min(
            (abs(ends.item(index, side) - tip), index, side)
            for index in ((at + 1) % len(curves), (at - 1) % len(curves))
            for side in (0, 1)
        )
        if gap > near:
            at, side = divmod(int(abs(ends - tip).argmin()), 2)
        if abs(ends.item(at, side) - tip) > near:
            break
        chain.append(curves[at].reversed() if side else curves[at])
    if len(chain) < len(curves) or abs(chain[-1].end - chain[0].start) > near:
        raise ValueError(f"a loop is not closed after its curve {chain[-1].number + 1}")
    return chain


def _curves(item: Mapping[str, Any], plane: _Plane, number: int) -> list[_Curve]:
    if item["type"] == "Line3D":
        return [_Curve(plane.place(_point(item["start_point"])), plane.place(_point(item["end_point"])), 0, 0, number)]
    if item["type"] not in ("Circle3D", "Arc3D"):
        raise ValueError(f"only lines, arcs and circles are read, not {item['type']!r:.60}")
    centre, radius = _point(item["center_point"]), _number(item["radius"]) * _MILLIMETRES
    if radius < 1e-9:
        raise ValueError("a radius is not positive")
    if item["type"] == "Circle3D":
        return [_Curve(plane.place(centre), plane.place(centre), 0, radius, number)]

    # An arc runs anticlockwise from its reference vector, whichever of its ends is called the start, and its
    # normal is in the world's axes. So its middle is what tells the side that it bulges to.
    first, last = _number(item["start_angle"]), _number(item["end_angle"])
    bulge = centre + cmath.rect(radius, cmath.phase(_point(item["reference_vector"])) + (first + last) / 2)
    start, middle, end = map(plane.place, (_point(item["start_point"]), bulge, _point(item["end_point"])))
    sweep = math.copysign(last - first, ((middle - start).conjugate() * (end - middle)).imag)
    half = 2 * radius * math.sin(abs(sweep) / 4)
    if abs(sweep) > math.tau + 1e-6 or max(abs(abs(point - middle) - half) for point in (start, end)) > radius / 50:
        raise ValueError("an arc's ends do not fit its centre, radius and angles")
    if abs(sweep) > _WIDEST_ARC:
        return [_Curve(start, middle, sweep / 2, 0, number), _Curve(middle, end, sweep / 2, 0, number)]
    return [_Curve(start, end, sweep, 0, number)]


def _angles(x: float, y: float, z: float) -> tuple[int, int]:
    """Return the turn and the tilt that give a normal, in whole degrees. Halves go up, whatever their noise."""
    turn, tilt = (math.floor(math.degrees(a) + 0.501) for a in (math.atan2(x, -y), math.atan2(math.hypot(x, y), z)))
    return turn % 360 if tilt % 180 else 0, tilt


def _point(point: Mapping[str, Any]) -> complex:
    return complex(_number(point["x"]), _number(point["y"])) * _MILLIMETRES


def _number(value: Any) -> float:
    is_number = type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
    if not is_number or not abs(value) < 1e9:
        raise ValueError(f"expected a number below 1e9, not {value!r:.60}")
    return float(value)
