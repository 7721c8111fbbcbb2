"""`Episode`: what was recorded of one attempt, as named columns with a row a step."""

import copy
import hashlib
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from polytoken.tokenizers.robot.urdf import LARGEST, urdf_text

MAX_CHANNELS = 2048  # of one column
MAX_COLUMNS = 255

POSES = ("base", "pose", "object", "goal")
ROLES = ("state", "observation", "action", *POSES, "contact", "timestamp")
_PLURALS = {"states": "state", "observations": "observation", "actions": "action", "timestamps": "timestamp"}


def column_name(key: object) -> str | None:
    """Return a column's usual spelling, `role` or `role.name`; None if it has no role."""
    kind, dot, name = str(key).strip().partition(".")
    kind = _PLURALS.get(kind.lower(), kind.lower())
    if (kind, name.lower()) == ("observation", "state"):  # LeRobot's name
        return "state"
    known = kind in ROLES and not (dot and kind in ("state", "base", "timestamp"))
    return kind + dot + name if known else None


def role(column: str) -> str:
    return column.partition(".")[0]


class Episode:
    """Columns such as `state`, `action`, `pose`, `object.cup`, `goal` and `contact.finger.cup`; see docs/robot.md.

    Args:
        columns: Arrays with a row for each step. A pose that never changes may be one row with no axis for steps.
        names: For some columns, the names of their values. Those of `state` are matched with the URDF's joints.
        urdf: The robot, as a path or as XML.
        task: What was asked of it, in words.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        *,
        names: Mapping[str, Sequence[str]] | None = None,
        urdf: str | os.PathLike[str] | None = None,
        task: str | None = None,
    ) -> None:
        if not isinstance(columns, Mapping) or not isinstance(names, Mapping | None):
            raise ValueError("an episode's columns and their names are dicts, as in {'state': ..., 'action': ...}")
        if len(columns) > MAX_COLUMNS:
            raise ValueError(f"an episode may have {MAX_COLUMNS} columns, not {len(columns):,}")
        self.urdf, self.task = None if urdf is None else urdf_text(urdf), task
        self.start = 0  # its first step's number in the recording that it was cut from
        arrays: dict[str, np.ndarray] = {}
        for key, values in columns.items():
            if (column := column_name(key)) is None:
                raise ValueError(f"an episode has no column {key!r}; a name starts with one of {', '.join(ROLES)}")
            if column in arrays:
                raise ValueError(f"two columns stand for {column}")
            arrays[column] = _numbers(column, values)
        self.steps = _count_steps(arrays, self.urdf is not None)
        self.columns = {  # each [steps, values]; actions may lack the last row
            column: np.tile(values, (self.steps, 1)) if values.ndim == 1 else values
            for column, values in sorted(arrays.items())
        }
        self.names = {column_name(key) or key: own for key, own in (names or {}).items() if own is not None}
        for column, own in self.names.items():
            width = self.columns[column].shape[1] if column in self.columns else 0
            if not isinstance(own, list | tuple | np.ndarray) or not len(own) == len(set(map(str, own))) == width:
                raise ValueError(f"{column} has {width} values, and needs as many distinct names, not {own!r:.80}")
            self.names[column] = list(map(str, own))

    def __repr__(self) -> str:
        return f"Episode({self.steps} steps of {', '.join(self.columns) or 'a robot at rest'})"

    @cached_property
    def recording(self) -> bytes:
        """A key that the episode shares with its copies and with what is cut from it."""
        digest = hashlib.sha256((self.urdf or "").encode(errors="replace"))
        for column, values in self.columns.items():
            digest.update(column.encode(errors="replace") + values.tobytes())
        return digest.digest()

    def cut(self, start: int, stop: int) -> "Episode":
        """Return the steps from `start` to before `stop`, counted as in a slice. They share this episode's memory."""
        steps = range(self.steps)[start:stop]
        if not steps:
            raise ValueError(f"an episode of {self.steps:,} steps has none from {start} to {stop}")
        part = copy.copy(self)
        part.columns = {column: values[steps.start : steps.stop] for column, values in self.columns.items()}
        part.start, part.steps, part.recording = self.start + steps.start, len(steps), self.recording
        return part


def _numbers(column: str, given: Any) -> np.ndarray:
    """Return a float64 copy: [steps, values], or [values] for a pose that never changes."""
    given = given.detach().cpu().double().numpy() if hasattr(given, "detach") else given
    try:
        if getattr(given, "dtype", None) == np.dtype(object):  # a data frame's column of arrays
            given = given.tolist()
        values = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{column} must have equally many numbers in every row") from error
    kind = role(column)
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2):
        raise ValueError(f"{column} must be numbers of shape [steps, values], not {values.dtype} {list(values.shape)}")
    values = np.array(values[:, None] if values.ndim == 1 and kind not in POSES else values, np.float64, order="C")
    width = values.shape[-1]
    if kind in POSES and width not in (3, 7):
        raise ValueError(f"{column} must have 3 values (a place) or 7 (a place and a quaternion), not {width}")
    if not 0 < width <= (most := 1 if kind in ("contact", "timestamp") else MAX_CHANNELS):
        raise ValueError(f"{column} has {width:,} values a step; it may have {'1 to ' * (most > 1)}{most:,}")
    rows = values.reshape(-1, width)
    _check_rows(column, (np.abs(rows) <= (1e20 if kind == "timestamp" else LARGEST)).all(1), "is NaN or too large")
    if kind in POSES and width == 7:
        _check_rows(column, np.abs(np.linalg.norm(rows[:, 3:], axis=1) - 1) < 0.1, "does not end in a unit quaternion")
    if kind == "timestamp":
        _check_rows(column, np.diff(rows[:, 0], prepend=-np.inf) > 0, "does not increase")
    if kind == "contact":
        _check_rows(column, np.isin(rows[:, 0], (0, 1)), "is neither true nor false")
    return values


def _check_rows(column: str, good: np.ndarray, fault: str) -> None:
    if not good.all():
        raise ValueError(f"{column} {fault} at step {good.argmin()}")


def _count_steps(arrays: Mapping[str, np.ndarray], has_robot: bool) -> int:
    if not has_robot and all(role(column) in ("action", "contact", "timestamp", "goal") for column in arrays):
        raise ValueError("an episode needs a state, an observation, a pose or an object")
    lengths = {column: len(values) for column, values in arrays.items() if values.ndim == 2}
    steps = max(lengths.values(), default=1)
    if not steps:
        raise ValueError("the episode has no steps")
    if any(length < steps - (role(column) == "action") for column, length in lengths.items()):
        raise ValueError(f"the columns differ in their number of steps: {lengths}")
    return steps
