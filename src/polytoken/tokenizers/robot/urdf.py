"""A URDF as a tree of links, and where they are for given joint positions."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from polytoken.files import as_path, read_text

MAX_BYTES = 2**24
MAX_LINKS = 1024
LARGEST = 1e15  # of any value, so that its square is finite in float32

JOINT_TYPES = ("fixed", "revolute", "continuous", "prismatic", "floating", "planar")
TURNING, MOVING = ("revolute", "continuous"), ("revolute", "continuous", "prismatic")


@dataclass(frozen=True, kw_only=True, eq=False)
class Link:
    """A link, with the joint that holds it to its parent. The root has neither."""

    name: str
    mass: float
    parent: int = -1
    joint: str = ""
    type: str = "root"
    origin: np.ndarray  # [4, 4] in the parent's frame
    axis: np.ndarray  # [3]
    limits: tuple[float, float] | None = None
    effort: float = 0.0
    velocity: float = 0.0
    mimic: tuple[str, float, float] | None = None  # the joint to follow, a multiplier and an offset


@dataclass(frozen=True, eq=False)
class Robot:
    links: tuple[Link, ...]  # depth first, with branches in the order of their names
    movable: tuple[int, ...]  # links on moving joints: depth first, with branches in the file's order

    @cached_property
    def joints(self) -> dict[str, int]:
        return {self.links[index].joint: index for index in self.movable}

    @cached_property
    def rest(self) -> np.ndarray:
        """[L] positions: zero, or the limit nearest to it."""
        return np.array([np.clip(0.0, *link.limits) if link.limits else 0.0 for link in self.links])

    def positions(self, steps: int, given: Mapping[int, np.ndarray]) -> np.ndarray:
        """Return [steps, L] positions. A joint that is not `given` follows the one it mimics, or rests."""
        values = np.tile(self.rest, (steps, 1))
        for index in self.movable:
            leader, gain, offset = index, 1.0, 0.0
            while leader not in given and (mimic := self.links[leader].mimic):
                leader, gain, offset = self.joints[mimic[0]], gain * mimic[1], offset + gain * mimic[2]
            values[:, index] = gain * given.get(leader, self.rest[leader]) + offset
        return values

    def frames(self, positions: np.ndarray) -> np.ndarray:
        """Forward kinematics: [steps, L] positions -> [steps, L, 4, 4] frames in the root's."""
        from scipy.spatial.transform import Rotation

        motions = positions[..., None] * np.array([link.axis for link in self.links])
        turning, sliding = ([link.type in types for link in self.links] for types in (TURNING, ("prismatic",)))
        frames = np.tile(np.eye(4), (*positions.shape, 1, 1))
        turns = Rotation.from_rotvec((motions * np.array(turning)[:, None]).reshape(-1, 3))
        frames[..., :3, :3] = turns.as_matrix().reshape(*positions.shape, 3, 3)
        frames[..., :3, 3] = motions * np.array(sliding)[:, None]
        for index, link in enumerate(self.links[1:], 1):
            frames[:, index] = frames[:, link.parent] @ link.origin @ frames[:, index]
        return frames


def urdf_text(urdf: Any) -> str:
    """Return the XML of a URDF that is given as a path or as that XML, having checked it."""
    if isinstance(urdf, str) and urdf.lstrip("\ufeff \t\r\n").startswith("<"):
        parse(urdf)
        return urdf
    if not isinstance(urdf, str | os.PathLike):
        raise ValueError(f"urdf must be a path or XML text, not {urdf!r:.60}")
    text = read_text(as_path(urdf), MAX_BYTES)
    try:
        parse(text)
    except ValueError as error:
        raise ValueError(f"{as_path(urdf)}: {error}") from error
    return text


@lru_cache(maxsize=64)
def parse(text: str) -> Robot:
    document = _document(text)
    links, joints = _named(document, "link"), _named(document, "joint")
    if not 0 < len(links) <= MAX_LINKS:
        raise ValueError(f"a URDF must have 1 to {MAX_LINKS:,} links, not {len(links):,}")
    holders: dict[str, Element] = {}
    children = defaultdict(list)
    for name, joint in joints.items():
        parent, child = (_attribute(joint, end, "link") or "" for end in ("parent", "child"))
        for end in (parent, child):
            if end not in links:
                raise ValueError(f"joint {name!r} names the link {end!r}, which the URDF lacks")
        if holders.setdefault(child, joint) is not joint:
            raise ValueError(f"link {child!r} is the child of two joints; a URDF must be a tree")
        children[parent].append(child)
    roots = [name for name in links if name not in holders]
    if len(roots) > 1:
        raise ValueError(f"no joints connect the links {roots[0]!r} and {roots[1]!r}; a URDF must be one tree")
    order = _depth_first(roots, {name: sorted(below) for name, below in children.items()})
    if len(order) < len(links):
        raise ValueError(f"a loop of joints leads to link {min(links.keys() - order)!r}; a URDF must be a tree")
    built = tuple(_link(links[name], holders.get(name), order) for name in order)
    movable = [order[name] for name in _depth_first(roots, children) if built[order[name]].type in MOVING]
    robot = Robot(built, tuple(movable))
    _check_mimics(robot)
    return robot


def _document(text: str) -> Element:
    # Without namespaces, since simulators' tags often have a prefix that the file does not declare.
    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    try:
        parser.Parse(text.lstrip("\ufeff \t\r\n"), True)
    except expat.ExpatError as error:
        raise ValueError(f"not valid XML ({error})") from error
    document = builder.close()
    if document.tag != "robot":
        raise ValueError(f"not a URDF: its outer tag is <{document.tag}>, not <robot>")
    if any(element.tag.startswith("xacro:") for element in document.iter()):
        raise ValueError("holds xacro macros; expand them first, with: xacro FILE > robot.urdf")
    return document


def _named(document: Element, tag: str) -> dict[str, Element]:
    found: dict[str, Element] = {}
    for element in document.findall(tag):  # not those inside a <transmission>
        name = element.get("name")
        if not name or found.setdefault(name, element) is not element:
            raise ValueError(f"two {tag}s are named {name!r}" if name else f"a {tag} has no name")
    return found


def _depth_first(roots: Sequence[str], children: Mapping[str, Sequence[str]]) -> dict[str, int]:
    order, pending = dict[str, int](), list(roots)
    while pending:
        name = pending.pop()
        order[name] = len(order)
        pending += reversed(children.get(name, ()))
    return order


def _link(link: Element, joint: Element | None, order: Mapping[str, int]) -> Link:
    from scipy.spatial.transform import Rotation

    name, (mass,), origin = link.attrib["name"], _numbers(link, "inertial/mass", "value", 0), np.eye(4)
    if joint is None:
        return Link(name=name, mass=mass, origin=origin, axis=np.zeros(3))
    title, kind = joint.attrib["name"], joint.get("type", "").strip().lower()
    if kind not in JOINT_TYPES:
        raise ValueError(f"joint {title!r} has the type {kind!r}; it must be one of {', '.join(JOINT_TYPES)}")
    origin[:3, 3] = _numbers(joint, "origin", "xyz", 0, 0, 0)
    origin[:3, :3] = Rotation.from_euler("xyz", _numbers(joint, "origin", "rpy", 0, 0, 0)).as_matrix()
    axis = np.zeros(3)
    if kind in MOVING:
        axis = np.array(_numbers(joint, "axis", "xyz", 1, 0, 0), np.float64)
        if not (length := np.linalg.norm(axis)):
            raise ValueError(f"joint {title!r} has an axis of length 0")
        axis /= length
    lower, upper, effort, velocity = (
        _numbers(joint, "limit", k, 0)[0] for k in ("lower", "upper", "effort", "velocity")
    )
    leader = _attribute(joint, "mimic", "joint") if kind in MOVING else None
    (multiplier,), (offset,) = _numbers(joint, "mimic", "multiplier", 1), _numbers(joint, "mimic", "offset", 0)
    return Link(
        name=name,
        mass=mass,
        parent=order[_attribute(joint, "parent", "link") or ""],
        joint=title,
        type=kind,
        origin=origin,
        axis=axis,
        limits=(lower, upper) if kind in ("revolute", "prismatic") and lower < upper else None,
        effort=effort,
        velocity=velocity,
        mimic=None if leader is None else (leader, multiplier, offset),
    )


def _attribute(element: Element, path: str, name: str) -> str | None:
    found = element.find(path)
    return None if found is None else found.get(name)


def _numbers(element: Element, path: str, name: str, *default: float) -> Sequence[float]:
    text = _attribute(element, path, name)
    try:
        values = default if text is None else [float(word) for word in text.split()]
    except ValueError:
        values = []
    if name in ("lower", "upper", "effort", "velocity"):  # exporters write "no limit" as a vast one
        values = np.clip(values, -LARGEST, LARGEST).tolist()
    if len(values) != len(default) or not all(abs(value) <= LARGEST for value in values):
        what = f"{element.tag} {element.attrib['name']!r}: {path} {name}"
        raise ValueError(f"{what} is {text!r:.60}, not {len(default)} finite number{'s' * (len(default) > 1)}")
    return values


def _check_mimics(robot: Robot) -> None:
    for index in robot.movable:
        link, seen = robot.links[index], {index}
        while link.mimic:
            leader = robot.joints.get(link.mimic[0])
            if leader is None or leader in seen:
                cause = "which is no moving joint" if leader is None else "in a loop"
                raise ValueError(f"joint {link.joint!r} mimics {link.mimic[0]!r}, {cause}")
            seen.add(leader)
            link = robot.links[leader]
