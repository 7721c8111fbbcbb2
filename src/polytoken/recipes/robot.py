"""Next actions, and classes or values of robots and episodes."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from polytoken.recipes.recipe import Recipe, same_content
from polytoken.registry import Options
from polytoken.tokenizers.robot import Episode
from polytoken.tokenizers.robot.scene import VECTORS
from polytoken.tokenizers.robot.statistics import VERSION, Statistics, signal_key
from polytoken.tokenizers.robot.tokenizer import check_options, episode_of, scene_of
from polytoken.tokenizers.robot.urdf import urdf_text
from polytoken.training.schedule import Schedule

_MEASURED = 500  # episodes, which are plenty for a mean and a spread


def _learn(inputs: Sequence[Any], options: Options) -> Options:
    """A run keeps the URDF itself and not its path, so that it works on another machine."""
    check_options(options)
    learnt: dict[str, Any] = {"urdf": None if options["urdf"] is None else urdf_text(options["urdf"])}
    if options["statistics"] is None:
        with warnings.catch_warnings(action="ignore"):  # each row is reported when it is tokenized for training
            columns = _columns(_episodes(inputs, {**options, **learnt}))
            some = np.random.default_rng(0).permutation(len(inputs))[:_MEASURED].tolist()
            conforming = {**options, **learnt, "statistics": columns}
            learnt["statistics"] = {**columns, "scales": _scales([inputs[row] for row in some], conforming)}
    return learnt


def _episodes(inputs: Sequence[Any], options: Options) -> Iterator[Episode]:
    for x in inputs:
        with suppress(ValueError, OSError):
            yield episode_of(x, options)


def _columns(episodes: Iterator[Episode]) -> Statistics:
    widths, names = defaultdict[str, set[int]](set), defaultdict[str, list[Sequence[str]]](list)
    counts, total = Counter[str](), 0
    listed = list(episodes)
    # A URDF that lies among the episodes must not make their columns optional.
    for episode in [episode for episode in listed if episode.columns] or listed:
        total += 1
        counts["urdf"] += episode.urdf is not None
        for column in episode.columns.keys() - {"timestamp"}:
            counts[column] += 1
            widths[column].add(episode.columns[column].shape[1])
            if (own := episode.names.get(column)) and own not in names[column]:
                names[column].append(own)
    return {
        "version": VERSION,
        "columns": {column: sorted(widths[column]) for column in sorted(widths)},
        "required": sorted(column for column, count in counts.items() if count == total),
        "names": {c: names[c][0] for c in sorted(names) if len(set(map(frozenset, names[c]))) == 1},
        "scales": {},
    }


def _scales(inputs: Sequence[Any], options: Options) -> dict[str, list[list[float]]]:
    seen = defaultdict(list)

    def record(signal: str, values: np.ndarray) -> np.ndarray:
        seen[signal, values.shape[-1]].append(values.reshape(-1, values.shape[-1]))
        return values

    for episode in _episodes(inputs, options):
        with suppress(ValueError):
            scene_of(episode, options, record)
    return {signal_key(*key): _scale(np.concatenate(seen[key]), key[0] in VECTORS) for key in sorted(seen)}


def _scale(values: np.ndarray, vector: bool) -> list[list[float]]:
    centres, variances = values.mean(0), values.var(0)
    spreads = np.sqrt(variances.mean(keepdims=True) if vector else variances)
    sizes = np.abs(centres).max() if vector else np.abs(centres)
    # What varies only by rounding must not be magnified.
    return [centres.tolist(), np.where(spreads > 1e-12 + 1e-9 * sizes, spreads, 1).tolist()]


def _recording(x: Any, options: Options) -> Hashable:
    """Windows of one episode overlap, so they stay on one side of a split."""
    return x.recording if isinstance(x, Episode) else same_content(x)


RECIPE = Recipe(
    learn_options=_learn,
    relearnt=("statistics", "history", "episode"),
    group=_recording,
    size={"depth": 2, "hidden": 256},
    references=True,
    schedule=Schedule(
        token_budget=700_000, most_epochs=40, batch_size=64, learning_rate=8e-3, weight_decay=0.5, averaging=0.03
    ),
)
