"""A source's splits: those that the user gave, and the rest drawn so that no input lies on two sides."""

import warnings
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from polytoken.datasets.splits import FEWEST_TO_VALIDATE, HELD_OUT_SHARE, hold_out, read_splits
from polytoken.progress import Reporter
from polytoken.recipes.recipe import same_content
from polytoken.run.settings import Settings
from polytoken.run.sources import Source
from polytoken.tokenizers.molecule import identity

_Key = Callable[[object], Hashable]


def given_splits(source: Source) -> np.ndarray:
    if source.split_column is None:
        return np.full(len(source.table), "train")
    return read_splits(source.table, source.split_column)


def complete_splits(
    source: Source, settings: Settings, given: np.ndarray, strata: Sequence[Hashable], reporter: Reporter
) -> np.ndarray:
    """Draw from the training rows the splits that the user did not give."""
    rows = np.flatnonzero(given == "train").tolist()
    wanted = ["test"] if source.split_column is None else []
    if "valid" not in given and len(rows) >= FEWEST_TO_VALIDATE:
        wanted.append("valid")
    if not wanted:
        return given

    def draw(keys: Sequence[_Key]) -> np.ndarray:
        return hold_out(given, wanted, _groups(source, rows, keys, reporter), strata, settings.schedule.seed)

    def smallest(splits: np.ndarray) -> int:
        return min(int((splits == name).sum()) for name in wanted)

    splits = draw([settings.lead.group])
    # A few large groups, as in one chemical series, cannot fill a split or would leave a class out of it.
    copies: list[_Key] = [identity if spec.domain == "molecule" else same_content for spec in source.inputs]
    if copies != [settings.lead.group] and (
        smallest(splits) < int(len(rows) * HELD_OUT_SHARE) / 2 or _one_sided(splits, wanted, strata)
    ):
        finer = draw(copies)
        if smallest(finer) > smallest(splits):
            reporter.say(f"{source.inputs[0].column} has too few groups to hold some out; only copies stay together")
            return finer
    return splits


def _one_sided(splits: np.ndarray, names: Sequence[str], strata: Sequence[Hashable]) -> bool:
    """Return whether a split has only one of several classes."""
    train, *held = ({strata[row] for row in np.flatnonzero(splits == name).tolist()} for name in ("train", *names))
    return len(train) > 1 and min(map(len, held)) < 2


def _groups(source: Source, rows: Sequence[int], keys: Sequence[_Key], reporter: Reporter) -> dict[int, Hashable]:
    """Return each readable row's group, from one key for each of the first inputs."""
    columns = [(key, spec.cells(source.table)) for key, spec in zip(keys, source.inputs, strict=False)]
    groups: dict[int, Hashable] = {}
    with warnings.catch_warnings(action="ignore"):  # whatever is wrong with a row is reported when it is tokenized
        for row in reporter.track(rows, "Splitting", len(rows)):
            try:
                groups[row] = tuple(key(cells[row]) for key, cells in columns)
            except (ValueError, OSError):
                continue
    return groups
