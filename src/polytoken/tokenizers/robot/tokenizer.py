"""From a scene to tokens: one for each part at each moment."""

import copy
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from polytoken.registry import Options, register
from polytoken.tokenizers.options import choice, whole_number
from polytoken.tokenizers.robot.episode import MAX_COLUMNS, ROLES, Episode, column_name, role
from polytoken.tokenizers.robot.joints import units_by_joint
from polytoken.tokenizers.robot.reading import EPISODE_SUFFIXES, as_episode
from polytoken.tokenizers.robot.scene import FEATURES, KINDS, RELATIONS, Scale, Scene
from polytoken.tokenizers.robot.statistics import Statistics, check_statistics, conform, scale_of, scaled
from polytoken.tokenizers.robot.urdf import MAX_LINKS, urdf_text
from polytoken.tokens import TokenSet

QUATERNIONS = ("wxyz", "xyzw")
MAX_MOMENTS = 4096
_AGES = 64  # the last id stands for that many moments before the end, or more
_SPARE_KINDS = 32
_ORDERS = 4  # a value, and its first three differences


@register(
    "robot",
    array_axes=2,
    linking=(".parquet",),  # LeRobot names the columns in a file beside them
    id_sizes=(_SPARE_KINDS, MAX_COLUMNS + 1, MAX_LINKS, _AGES),
    feature_shape=(FEATURES,),
    axes=1,
    relations=RELATIONS,
    nearness=(1.0, 1.0, 0.5, 0.5, 0.5, 1.0, 1.0, 0.5),
    unit=0.2,
    suffixes=(".urdf", *EPISODE_SUFFIXES),
    written=False,
)
def robot(
    x: Any,
    *,
    urdf: str | os.PathLike[str] | None = None,
    episode: int | None = None,
    history: int | None = None,
    moments: int = 16,
    joint_units: str | Mapping[str, str] = "radians",
    quaternions: str = "wxyz",
    ignore: str | Sequence[str] = (),
    statistics: Statistics | None = None,
) -> TokenSet:
    """Tokenize a URDF file, or an episode: an `Episode`, a dict of columns, an array of states, or a file.

    Args:
        urdf: The robot of an episode that has none of its own, as a path or as XML.
        episode: Which of a file's several episodes to read, by its `episode_index`.
        history: Read only this many last steps. `next_actions` sets it to the length of its windows.
        moments: The most times at which each part has a token. A longer episode is sampled evenly.
        joint_units: Of the state: "radians", "degrees", "-100..100" or "0..100"; or a dict by joint, "*" for the rest.
        quaternions: The order of a pose's last four values, "wxyz" or "xyzw".
        ignore: Columns, or whole roles such as "action", to leave out.
        statistics: The columns and scales that trained, which `fit` learns.
    """
    options: dict[str, Any] = {"urdf": urdf, "episode": episode, "history": history, "moments": moments}
    options |= {"joint_units": joint_units, "quaternions": quaternions, "ignore": ignore, "statistics": statistics}
    check_options(options)
    return _tokens(scene_of(episode_of(x, options), options, partial(scaled, statistics)), statistics)


def check_options(options: Options) -> None:
    whole_number("moments", options["moments"], 1, MAX_MOMENTS)
    for name, least in (("episode", 0), ("history", 1)):
        if options[name] is not None:
            whole_number(name, options[name], least)
    choice("quaternions", options["quaternions"], QUATERNIONS)
    units_by_joint(options["joint_units"])
    _ignored(options["ignore"])
    check_statistics(options["statistics"])


def episode_of(x: Any, options: Options) -> Episode:
    """Return what the options have the tokenizer read of `x`."""
    episode = as_episode(x, options["episode"])
    if (history := options["history"]) not in (None, episode.steps):
        if episode.steps < history:
            raise ValueError(f"has {episode.steps:,} steps, and history is {history:,}; repeat the first to fill it")
        episode = episode.cut(-history, episode.steps)
    if episode.urdf is None and options["urdf"] is not None:
        episode = copy.copy(episode)
        episode.urdf = urdf_text(options["urdf"])
    return conform(episode, _ignored(options["ignore"]), options["statistics"])


def scene_of(episode: Episode, options: Options, scale: Scale) -> Scene:
    return Scene(episode, options["moments"], units_by_joint(options["joint_units"]), options["quaternions"], scale)


def _ignored(ignore: Any) -> list[str]:
    given = ignore if isinstance(ignore, list | tuple) else [ignore]
    columns = [column for column in map(column_name, given) if column]
    if len(columns) < len(given):
        raise ValueError(f"ignore takes columns, whose names start with one of {', '.join(ROLES)}; not {ignore!r:.80}")
    return columns


def _tokens(scene: Scene, statistics: Statistics | None) -> TokenSet:
    parts, episode, count = scene.parts, scene.episode, len(scene.stops)
    if not parts:
        raise ValueError("has no columns left to read")
    shown = np.ones((count, len(parts)), bool)
    lasting = np.array([p.kind == "goal" and not np.ptp(episode.columns[str(p.column)], axis=0).any() for p in parts])
    shown[:-1, lasting] = False  # a goal that never changes is one token
    shown[0, [part.kind == "action" for part in parts]] = scene.stops[0] > 1  # nothing led to the first step
    moment, part = np.nonzero(shown)
    token = np.where(shown, shown.cumsum().reshape(shown.shape) - 1, -1)  # [M, P]

    edges = [np.stack([token[1:], token[:-1]]).reshape(2, -1), np.stack([token[:-1], token[1:]]).reshape(2, -1)]
    kinds = ["earlier", "later"]
    token[:, lasting] = token[-1, lasting]
    for one, other, relation, when in scene.ties:
        edges.append(token[np.broadcast_to(when, count)][:, [one, other]].T)
        kinds.append(relation)
    pairs = np.concatenate(edges, 1, dtype=np.int32)
    relations = np.repeat(np.array(list(map(RELATIONS.index, kinds)), np.uint8), [each.shape[1] for each in edges])
    real = (pairs >= 0).all(0)

    known = statistics["columns"] if statistics else [column for column in episode.columns if column != "timestamp"]
    numbers = {None: 0} | {column: min(number, MAX_COLUMNS) for number, column in enumerate(known, 1)}
    ids = np.array([[KINDS.index(p.kind), numbers[p.column], p.number] for p in parts])[part]
    # Observations and actions have no place of their own, and stand where the first body does.
    first = parts[0].places
    places = None if first is None else np.stack([first if p.places is None else p.places for p in parts], 1)[shown]
    spans = np.column_stack([scene.starts, scene.stops])[moment] + episode.start
    return TokenSet(
        domain="robot",
        ids=torch.from_numpy(np.column_stack([ids, np.minimum(count - 1 - moment, _AGES - 1)]).astype(np.int16)),
        features=torch.from_numpy(np.stack([p.features for p in parts], 1, dtype=np.float32)[shown]),
        positions=torch.from_numpy((scene.times[1:] * count / episode.steps).astype(np.float32)[moment]),
        coords=None if places is None else torch.from_numpy(places),
        unit=scale_of(statistics, "place", 3)[1][0] if statistics else None,
        edges=torch.from_numpy(pairs[:, real]),
        relations=torch.from_numpy(relations[real]),
        source=lambda: torch.from_numpy(np.column_stack([part, spans])),
        labels=partial(_labels, [p.label for p in parts], part, spans[:, 1] - 1 if episode.columns else None),
        info={
            "steps": episode.steps,
            "moments": count,
            "parts": [p.label for p in parts],
            "terms": _latest_motion(episode, statistics),
        },
    )


def _latest_motion(episode: Episode, statistics: Statistics | None) -> list[float]:
    """Return the robot's last values and their differences, unscaled, for a linear guess at what comes next."""
    terms = []
    for column in statistics["required"] if statistics else sorted(episode.columns):
        if column in episode.columns and role(column) in ("base", "pose", "state", "action"):
            values = episode.columns[column][: episode.steps - (role(column) == "action")]  # the last is the answer
            last = values[-_ORDERS:] if len(values) else np.zeros((1, values.shape[1]))
            last = last[np.arange(len(last) - _ORDERS, len(last)).clip(0)]
            terms += [value for order in range(_ORDERS) for value in np.diff(last, order, axis=0)[-1].tolist()]
    return terms


def _labels(names: Sequence[str], part: np.ndarray, steps: np.ndarray | None) -> list[str]:
    if steps is None:
        return [names[index] for index in part]
    return [f"{step}: {names[index]}" for index, step in zip(part, steps, strict=True)]
