"""From episodes to a table for next-action training: a window of steps, and what followed it."""

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from polytoken.tokenizers.options import choice, flag, whole_number
from polytoken.tokenizers.robot.episode import POSES, Episode, column_name, role
from polytoken.tokenizers.robot.reading import as_episode, read_episodes
from polytoken.tokenizers.robot.scene import rotations
from polytoken.tokenizers.robot.tokenizer import QUATERNIONS

MAX_WINDOWS = 10**7


def next_actions(
    episodes: Any,
    *,
    history: int = 8,
    ahead: int | Iterable[int] = 1,
    stride: int = 1,
    predict: str | None = None,
    relative: bool | None = None,
    quaternions: str = "wxyz",
) -> dict[str, Any]:
    """Return the arguments of `fit` for learning what comes next: `fit(**next_actions(episodes))`.

    Their `data` is a data frame with the columns window, episode, step (the window's last), task and the targets.

    Args:
        episodes: A list of what the robot domain reads, or a path for `read_episodes`.
        history: The steps of a window.
        ahead: Which of the coming actions to predict: 1 is the next, and `range(1, 9)` the next eight.
        stride: The steps from one window to the next.
        predict: The column to predict. By default the first of action, pose and state that there is.
        relative: Predict the change from the last value that the window shows. By default for all but actions.
        quaternions: The order of a pose's last four values, "wxyz" or "xyzw".
    """
    import pandas as pd

    history, stride = whole_number("history", history), whole_number("stride", stride)
    offsets = sorted({whole_number("ahead", k) for k in (ahead if isinstance(ahead, Iterable) else [ahead])})
    choice("quaternions", quaternions, QUATERNIONS)
    found = _episodes(episodes)
    if not found or not offsets:
        raise ValueError(f"{'ahead' if found else 'episodes'} is empty")
    column = _target_column(found[0], predict)
    relative = role(column) != "action" if relative is None else flag("relative", relative)
    lag = role(column) == "action"  # a window shows the actions before its last step, and not that step's own
    if relative and lag and history == 1:
        raise ValueError("a window of one step shows no action to be relative to; raise history")
    names = found[0].names.get(column)
    series = [_values(episode, number, column, found[0]) for number, episode in enumerate(found)]
    lasts = [np.arange(history - 1, len(values) + lag - offsets[-1], stride) for values in series]
    _check_counts(list(map(len, lasts)), history + offsets[-1] - lag)

    rows, answers, groups = [], [], dict[bytes, int]()
    for number, (episode, values, steps) in enumerate(zip(found, series, lasts, strict=True)):
        group = groups.setdefault(episode.recording, number)  # copies of an episode are one group
        rows += [(episode.cut(t + 1 - history, t + 1), group, episode.start + t, episode.task) for t in steps.tolist()]
        if len(steps):
            coming = [values[steps - lag + k] for k in offsets]
            now, posed = values[steps - lag], role(column) in POSES
            answers.append(np.hstack([_change(now, x, posed, quaternions) for x in coming] if relative else coming))
    width = answers[0].shape[1] // len(offsets)
    if role(column) in POSES:
        names = ["x", "y", "z", *(["rx", "ry", "rz"] if relative else [f"q{axis}" for axis in quaternions])][:width]
    labels = names or [f"{column}_{index}" for index in range(width)]
    targets = [f"{'d_' * relative}{label}+{k}" for k in offsets for label in labels]
    table = pd.DataFrame(rows, columns=["window", "episode", "step", "task"])
    return {
        "data": pd.concat([table, pd.DataFrame(np.concatenate(answers), columns=targets)], axis=1),
        "inputs": {"window": "robot"},
        "target": targets,
        "task": "regression",
        "group_column": "episode",
        "history": history,
        "quaternions": quaternions,
    }


def _episodes(given: Any) -> list[Episode]:
    several = isinstance(given, Iterable) and not (isinstance(given, str) or hasattr(given, "keys"))
    found = []
    for x in given if several and getattr(given, "ndim", 1) != 2 else [given]:
        found += read_episodes(x) if isinstance(x, str | os.PathLike) else [as_episode(x, None)]
    return found


def _target_column(episode: Episode, predict: str | None) -> str:
    candidates = ("action", "pose", "state") if predict is None else (column_name(predict),)
    for column in candidates:
        if column in episode.columns:
            return column
    raise ValueError(f"set predict to one of the first episode's columns: {', '.join(episode.columns) or 'none'}")


def _values(episode: Episode, number: int, column: str, first: Episode) -> np.ndarray:
    """Return the column, with its values in the order of the first episode's."""
    values, width = episode.columns.get(column), first.columns[column].shape[1]
    if values is None or values.shape[1] != width:
        raise ValueError(f"episode {number} has no {column} of {width} values, as the first one has")
    own, usual = episode.names.get(column), first.names.get(column)
    if own and usual and sorted(own) != sorted(usual):
        raise ValueError(f"episode {number} names the values of {column} {own}, and the first one {usual}")
    return values[:, [own.index(name) for name in usual]] if own and usual else values


def _check_counts(counts: Sequence[int], needed: int) -> None:
    if not 0 < sum(counts) <= MAX_WINDOWS:
        many = f"{sum(counts):,} windows pass the limit of {MAX_WINDOWS:,}; raise stride"
        raise ValueError(many if sum(counts) else f"no episode has the {needed:,} steps that history and ahead need")
    if short := counts.count(0):
        first = f"the first is number {counts.index(0)}"
        warnings.warn(f"left out {short:,} episode(s) of fewer than {needed:,} steps; {first}", stacklevel=3)


def _change(now: np.ndarray, then: np.ndarray, posed: bool, quaternions: str) -> np.ndarray:
    """A pose's change is a shift and a rotation vector, both in the world's axes."""
    if not (posed and now.shape[1] == 7):
        return then - now
    turn = rotations(then, quaternions) * rotations(now, quaternions).inv()
    return np.hstack([then[:, :3] - now[:, :3], turn.as_rotvec()])
