"""What a run learnt of its training episodes, and reading another episode in the same way."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polytoken.tokenizers.arrays import squashed
from polytoken.tokenizers.robot.episode import Episode, role

# The option `statistics` is a dict of these, as JSON holds it:
#   version   of this layout
#   columns   each column that trained, in the order of their ids, and the widths that it had
#   required  those that every training episode had, and "urdf" if each had one
#   names     of a column's values, where the episodes agreed on them
#   scales    each signal's centres and spreads
Statistics = Mapping[str, Any]
VERSION = 1


def conform(episode: Episode, ignore: Sequence[str], statistics: Statistics | None) -> Episode:
    """Return the columns to read, with their values in the order that trained."""
    left_out = {column for column in episode.columns if column in ignore or role(column) in ignore}
    if statistics is not None and (new := episode.columns.keys() - left_out - {*statistics["columns"], "timestamp"}):
        warnings.warn(f"left out, as no training episode had it: {', '.join(sorted(new))}", stacklevel=2)
        left_out |= new
    gone = {column.partition(".")[2] or column for column in left_out if role(column) in ("pose", "object")}
    left_out |= {c for c in episode.columns if role(c) in ("contact", "goal") and gone & set(c.split(".")[1:])}
    episode = copy.copy(episode)
    episode.columns = {column: values for column, values in episode.columns.items() if column not in left_out}
    if statistics is None:
        return episode

    if missing := set(statistics["required"]) - {*episode.columns, "urdf" * (episode.urdf is not None)}:
        raise ValueError(f"has no {min(missing)}, and every training episode had one")
    episode.names = dict(episode.names)
    for column, values in episode.columns.items():
        width, usual = values.shape[1], statistics["names"].get(column)
        if width not in (widths := statistics["columns"].get(column, [width])):
            raise ValueError(f"{column} has {width} values, and had {' or '.join(map(str, widths))} in training")
        if not usual or len(usual) != width:
            continue
        own = episode.names.get(column, usual)
        if sorted(own) == sorted(usual):
            episode.names[column] = usual
            episode.columns[column] = values if own == usual else values[:, [own.index(name) for name in usual]]
        elif not (column == "state" and episode.urdf):  # those are matched with the robot's own joints
            raise ValueError(f"{column} has the values {own!r:.200}, and had {usual!r:.200} in training")
    return episode


def scaled(statistics: Statistics | None, signal: str, values: np.ndarray) -> np.ndarray:
    """Return `values` [..., k] near unit size."""
    centres, spreads = scale_of(statistics, signal, values.shape[-1])
    return squashed((values - centres) / spreads)


def scale_of(statistics: Statistics | None, signal: str, width: int) -> Any:
    return (statistics["scales"] if statistics else {}).get(signal_key(signal, width), ([0.0], [1.0]))


def signal_key(signal: str, width: int) -> str:
    return f"{signal} ({width})"  # robots in one data set may differ in their number of actions


def check_statistics(statistics: Any) -> None:
    keys = {"version", "columns", "required", "names", "scales"}
    if statistics is not None and not (isinstance(statistics, Mapping) and keys <= statistics.keys()):
        raise ValueError("statistics must be None, or what a trained run holds under that name")
    if statistics is not None and statistics["version"] != VERSION:
        raise ValueError(f"statistics has version {statistics['version']}, and this polytoken reads {VERSION}")
