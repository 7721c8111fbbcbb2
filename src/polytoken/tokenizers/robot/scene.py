"""An episode's parts at some moments: their features, their places and how they are related."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from polytoken.tokenizers.robot.episode import POSES, Episode, role
from polytoken.tokenizers.robot.joints import joint_positions, match_joints
from polytoken.tokenizers.robot.urdf import JOINT_TYPES, TURNING, Link, Robot, parse

CHANNELS = 8  # values of an observation or an action in one token
MAX_TOKENS = 2**17

# These three tables are append-only: saved runs depend on their order.
KINDS = ("root", *JOINT_TYPES, "base", "pose", "object", "goal", "state", "observation", "action")
RELATIONS = ("parent", "child", "mimic", "earlier", "later", "contact", "goal", "goal of")
_WIDTHS = {
    "place": 3,
    "rotation": 6,
    "velocity": 3,
    "acceleration": 3,
    "turning": 3,
    "to goal": 3,
    "touching": 1,
    "joint": 3,
    "joint speed": 1,
    "build": 11,
    "observation": 4 * CHANNELS,
    "action": 4 * CHANNELS,
}
BLOCKS = {
    name: slice(end - n, end) for (name, n), end in zip(_WIDTHS.items(), accumulate(_WIDTHS.values()), strict=True)
}
FEATURES = sum(_WIDTHS.values())
VECTORS = ("place", "velocity", "acceleration", "turning", "to goal")  # signals whose three axes share a scale

Scale = Callable[[str, np.ndarray], np.ndarray]  # (a signal's name, its values [..., k]) -> near unit size


@dataclass(frozen=True, eq=False)
class Part:
    """What has a token at each of M moments."""

    label: str
    kind: str
    column: str | None  # None for a link
    number: int  # a link's place in the tree, or which of a column's runs of values this is
    features: np.ndarray  # [M, FEATURES]
    places: np.ndarray | None = None  # [M, 3]


def rotations(poses: np.ndarray, quaternions: str) -> Any:
    from scipy.spatial.transform import Rotation

    return Rotation.from_quat(poses[:, [3 + quaternions.index(axis) for axis in "xyzw"]])


class Scene:
    """The steps are divided evenly among at most `moments`, and a moment shows the last of its steps."""

    def __init__(
        self, episode: Episode, moments: int, units: Mapping[str, str], quaternions: str, scale: Scale
    ) -> None:
        self.episode, self.quaternions, self.scale = episode, quaternions, scale
        count = min(moments, episode.steps)
        bounds = np.arange(count + 1) * episode.steps // count
        self.starts, self.stops = bounds[:-1], bounds[1:]
        self.sampled = np.append(0, self.stops - 1)  # the first step too, from which the first rates are measured
        self.times = self._clock()[self.sampled]
        self.parts: list[Part] = []
        self.bodies: dict[str, int] = {}  # the parts that a contact or a goal can name
        self.ties: list[tuple[int, int, str, np.ndarray | bool]] = []  # who looks at whom, how, and at which moments

        self.robot = None if episode.urdf is None else parse(episode.urdf)
        columns = dict(episode.columns)
        widths = (1 if role(c) in POSES else -(-values.shape[1] // CHANNELS) for c, values in columns.items())
        if (size := count * (sum(widths) + len(self.robot.links if self.robot else ()))) > MAX_TOKENS:
            raise ValueError(f"would make about {size:,} tokens, and the limit is {MAX_TOKENS:,}; lower moments")
        if self.robot:
            self._add_robot(self.robot, columns, units)
        for kinds, add in (
            (("base", "pose", "object"), self._add_pose),
            (("goal",), self._add_goal),
            (("contact",), self._add_contact),
            (("state", "observation", "action"), self._add_channels),
        ):
            for column, values in columns.items():
                if role(column) in kinds:
                    add(column, values)

    def _clock(self) -> np.ndarray:
        """Return each step's time in usual steps, so that lost frames count and a clock's jitter does not."""
        if "timestamp" not in self.episode.columns or self.episode.steps == 1:
            return np.arange(self.episode.steps, dtype=np.float64)
        gaps = np.diff(self.episode.columns["timestamp"][:, 0])
        return np.append(0, np.maximum(1, np.round(gaps / np.quantile(gaps, 0.5, method="lower"))).cumsum())

    def _rates(self, changes: np.ndarray) -> np.ndarray:
        """Turn changes [M, ...] since the previous moment into changes a step."""
        return (changes.T / np.maximum(np.diff(self.times), 1)).T

    def _derivatives(self, values: np.ndarray, known_from: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the rates [M, ...] of `values` [M + 1, ...], and the rates of those. Unknown ones are 0."""
        rates = self._rates(np.diff(values, axis=0))
        second = self._rates(np.diff(rates, axis=0, prepend=rates[:1]))
        second[self.sampled[:-1] <= known_from] = 0  # there is no earlier rate
        return rates, second

    def _motion(self, frames: np.ndarray, turned: bool) -> np.ndarray:
        """Return the features [M, n, FEATURES] of n bodies, from their frames [M + 1, n, 4, 4] at the sampled steps."""
        from scipy.spatial.transform import Rotation

        places, turns = frames[..., :3, 3], frames[..., :3, :3]
        features = np.zeros((*places[1:].shape[:2], FEATURES))
        features[..., BLOCKS["place"]] = self.scale("place", places[1:])
        for signal, values in zip(("velocity", "acceleration"), self._derivatives(places), strict=True):
            features[..., BLOCKS[signal]] = self.scale(signal, values)
        if turned:  # two axes of the frame: unlike a quaternion, they have no sign to choose
            features[..., BLOCKS["rotation"]] = turns[1:, ..., :2].reshape(*features.shape[:2], 6)
            changes = Rotation.from_matrix((turns[1:] @ turns[:-1].mT).reshape(-1, 3, 3)).as_rotvec()
            features[..., BLOCKS["turning"]] = self.scale("turning", self._rates(changes.reshape(places[1:].shape)))
        return features

    def _frames(self, poses: np.ndarray) -> np.ndarray:
        """Return [M + 1, 1, 4, 4] frames at the sampled steps of `poses` [steps, 3 or 7]."""
        frames = np.tile(np.eye(4), (len(self.sampled), 1, 1, 1))
        frames[:, 0, :3, 3] = poses[self.sampled, :3]
        if poses.shape[1] == 7:
            frames[:, 0, :3, :3] = rotations(poses[self.sampled], self.quaternions).as_matrix()
        return frames

    def _add_robot(self, robot: Robot, columns: dict[str, np.ndarray], units: Mapping[str, str]) -> None:
        """Add the links, and take from `columns` what moves them."""
        positions = robot.positions(len(self.sampled), {})
        if (state := columns.pop("state", None)) is not None:
            matched = match_joints(robot, state.shape[1], self.episode.names.get("state"))
            positions = joint_positions(robot, {i: state[:, own] for i, own in matched.items()}, units)[self.sampled]
            if len(matched) < state.shape[1]:
                columns["state"] = np.delete(state, list(matched.values()), axis=1)
            free = [link.joint for link in robot.links if link.type in ("floating", "planar")]
            if len(free) > ("base" in columns):
                warnings.warn(f"joint {free[-1]!r} stays at rest; give a moving base as the column base", stacklevel=2)
        frames = robot.frames(positions)
        if "base" in columns:
            frames = self._frames(columns.pop("base")) @ frames
        features = self._motion(frames, turned=True)

        lower, upper = np.array([link.limits or (-np.pi, np.pi) for link in robot.links]).T
        shares = (2 * positions - lower - upper) / (upper - lower)  # from -1 to 1 between the limits
        turning = np.array([link.type in TURNING for link in robot.links])
        bounded = np.array([link.limits is not None for link in robot.links])
        joints = np.stack([np.sin(positions) * turning, np.cos(positions) * turning, shares * bounded], -1)
        features[..., BLOCKS["joint"]] = joints[1:]
        if movable := list(robot.movable):
            speeds = self._rates(np.diff(shares[:, movable, None], axis=0))
            features[:, movable, BLOCKS["joint speed"]] = self.scale("joint speed", speeds)
        features[..., BLOCKS["build"]] = np.arcsinh([_build(link) for link in robot.links])

        self.bodies |= robot.joints | {link.name: index for index, link in enumerate(robot.links)}
        for index, link in enumerate(robot.links):
            label = f"{link.name} on {link.joint}" if link.joint else link.name
            self.parts.append(Part(label, link.type, None, index, features[:, index], frames[1:, index, :3, 3]))
            if link.parent >= 0:
                self._tie(index, link.parent, "parent", "child")
            if link.mimic:
                self._tie(index, robot.joints[link.mimic[0]], "mimic", "mimic")

    def _add_pose(self, column: str, poses: np.ndarray) -> None:
        name = column.partition(".")[2] or column
        if role(column) != "goal" and self.bodies.setdefault(name, len(self.parts)) != len(self.parts):
            self.bodies[column] = len(self.parts)  # its short name is taken
        frames = self._frames(poses)
        features = self._motion(frames, turned=poses.shape[1] == 7)[:, 0]
        self.parts.append(Part(column, role(column), column, 0, features, frames[1:, 0, :3, 3]))

    def _add_goal(self, column: str, poses: np.ndarray) -> None:
        hands = [index for index, part in enumerate(self.parts) if part.kind == "pose"]
        name = column.partition(".")[2]
        if not (name in self.bodies if name else len(hands) == 1):
            raise ValueError(f"{column} must say whose goal it is, as goal.NAME; {self._known()}")
        seeker = self.bodies[name] if name else hands[0]
        self._add_pose(column, poses)
        offsets = np.subtract(poses[self.sampled[1:], :3], np.asarray(self.parts[seeker].places))
        self.parts[seeker].features[:, BLOCKS["to goal"]] = self.scale("to goal", offsets)
        self._tie(seeker, len(self.parts) - 1, "goal", "goal of")

    def _add_contact(self, column: str, flags: np.ndarray) -> None:
        words = column.split(".")[1:]  # a body's own name may hold dots
        readings = [[".".join(words)], *([".".join(words[:i]), ".".join(words[i:])] for i in range(1, len(words)))]
        names = next((names for names in readings if self.bodies.keys() >= set(names)), None)
        if names is None:
            raise ValueError(f"{column} must name one body or two, as contact.NAME.OTHER; {self._known()}")
        touching = np.maximum.reduceat(flags[:, 0], self.starts) > 0
        for name in names:
            self.parts[self.bodies[name]].features[touching, BLOCKS["touching"]] = 1
        if len(names) == 2:
            self._tie(self.bodies[names[0]], self.bodies[names[1]], "contact", "contact", touching)

    def _add_channels(self, column: str, values: np.ndarray) -> None:
        kind, width = role(column), values.shape[1]
        if kind == "action":  # each goes with the step that it led to, so the last one, the answer, is never shown
            if self.episode.steps == 1:
                return
            values = np.concatenate([values[:1], values[: self.episode.steps - 1]])
        spans = np.maximum.reduceat(values, self.starts) - np.minimum.reduceat(values, self.starts)
        rates, second = self._derivatives(values[self.sampled], known_from=int(kind == "action"))
        signals = {
            column: values[self.sampled[1:]],
            f"{column} rate": rates,
            f"{column} acceleration": second,
            f"{column} span": spans,
        }
        padded = np.zeros((len(spans), -(-width // CHANNELS) * CHANNELS, len(signals)))
        padded[:, :width] = np.stack([self.scale(*signal) for signal in signals.items()], -1)
        for number, first in enumerate(range(0, width, CHANNELS)):
            features = np.zeros((len(spans), FEATURES))
            block = BLOCKS["action" if kind == "action" else "observation"]
            features[:, block] = padded[:, first : first + CHANNELS].reshape(len(spans), -1)
            self.parts.append(Part(f"{column}[{first}:{min(first + CHANNELS, width)}]", kind, column, number, features))

    def _tie(self, one: int, other: int, forth: str, back: str, when: np.ndarray | bool = True) -> None:
        self.ties += [(one, other, forth, when), (other, one, back, when)]

    def _known(self) -> str:
        return f"the bodies are {', '.join(self.bodies) or 'none':.400}"


def _build(link: Link) -> Sequence[float]:
    """Return what never changes of a link and its joint."""
    limits = np.clip(link.limits or (0, 0), -10, 10)
    return [*link.axis, *link.origin[:3, 3], *limits, link.mass, link.effort / 100, link.velocity / 10]
