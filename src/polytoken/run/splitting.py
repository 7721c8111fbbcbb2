"""A source's splits: those that the user gave, and the rest drawn so that no input lies on two sides."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from polytoken.datasets.examples import fields_of
from polytoken.datasets.splits import FEWEST_TO_VALIDATE, HELD_OUT_SHARE, hold_out, read_splits
from polytoken.datasets.tables.table import is_empty, name_key
from polytoken.progress import QUIET, Reporter
from polytoken.run.sources import Source

_FEWEST_LINKED_GROUPS = 30  # a tenth of them are the rivals in a held-out search
_Key = Callable[[Any], Hashable]
_Keyed = tuple[_Key, list[Any]]  # a column's cells, and what gives each its key


def given_splits(source: Source) -> np.ndarray:
    if source.split_column is None:
        return np.full(len(source.table), "train")
    return read_splits(source.table, source.split_column)


def complete_splits(
    source: Source, group: _Key | None, seed: int, given: np.ndarray, strata: Sequence[Hashable], reporter: Reporter
) -> np.ndarray:
    """Draw from the training rows the splits that the user did not give. `group` is the recipe's."""
    rows = np.flatnonzero(given == "train").tolist()
    wanted = ["test"] if source.split_column is None else []
    if "valid" not in given and len(rows) >= FEWEST_TO_VALIDATE:
        wanted.append("valid")
    if not wanted:
        return given

    def draw(columns: Sequence[_Keyed]) -> np.ndarray:
        groups = _groups(columns, rows, reporter, "Splitting")
        groups = _linked(groups, source, reporter) if source.paired and len(columns) > 1 else groups
        return hold_out(given, wanted, groups, [None] * len(given) if source.split == "random" else strata, seed)

    def smallest(splits: np.ndarray) -> int:
        return min(int((splits == name).sum()) for name in wanted)

    if source.group_column is not None:
        return draw([(name_key, _group_cells(source, source.group_column, rows))])
    copies = _copy_keys(source)
    if source.split in ("random", "stratified") or (source.paired and source.split is None):
        return draw(copies)
    splits = draw([(group or copies[0][0], copies[0][1])])
    # A few large groups, as in one chemical series, cannot fill a split or would leave a class out of it.
    may_be_finer = source.split is None and (group is not None or len(copies) > 1)
    if may_be_finer and (smallest(splits) < int(len(rows) * HELD_OUT_SHARE) / 2 or _one_sided(splits, wanted, strata)):
        finer = draw(copies)
        if smallest(finer) > smallest(splits):
            reporter.say(f"{source.inputs[0].column} has too few groups to hold some out; only copies stay together")
            return finer
    return splits


def find_copies(source: Source, rows: Mapping[str, Sequence[int]], reporter: Reporter) -> dict[str, list[int]]:
    """Return the held-out rows whose input also trains, which flatter a score, and say how many there are."""
    if source.split_column is None and source.group_column is None:  # a drawn split keeps copies together
        return {"valid": [], "test": []}
    keys = _groups(_copy_keys(source), [row for split in rows.values() for row in split], reporter, "Finding copies")
    keys = _linked(keys, source, QUIET) if source.paired else keys
    trained = {keys[row] for row in rows["train"] if row in keys}
    copies = {name: [row for row in rows[name] if keys.get(row) in trained] for name in ("valid", "test")}
    for name, found in copies.items():
        if found:
            first = source.table.where(found[0])
            reporter.say(f"{len(found):,} of {len(rows[name]):,} {name} inputs are also in train; the first is {first}")
    return copies


def _linked(pairs: Mapping[int, Any], source: Source, reporter: Reporter) -> dict[int, Hashable]:
    """Return one group for all rows that share either input, as a picture's captions and a caption's pictures do."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes: dict[Hashable, int] = {}
    ends = np.array([[nodes.setdefault(key, len(nodes)) for key in enumerate(pair)] for pair in pairs.values()]).T
    if not nodes:
        return {}
    count, groups = connected_components(coo_array((np.ones(len(pairs)), tuple(ends)), (len(nodes),) * 2), False)
    if count >= min(_FEWEST_LINKED_GROUPS, len(pairs)):
        return dict(zip(pairs, groups[ends[0]].tolist(), strict=True))
    finer = int(len(set(ends[1])) > len(set(ends[0])))
    shared, own = source.inputs[1 - finer].column, source.inputs[finer].column
    reporter.say(f"{shared} has too few values to hold some out; only copies of {own} stay together")
    return dict(zip(pairs, ends[finer].tolist(), strict=True))


def _copy_keys(source: Source) -> list[_Keyed]:
    fields = fields_of(source.table, source.inputs)
    return [(source.identities[domain], cells) for _, domain, cells in fields]


def _group_cells(source: Source, column: str, rows: Sequence[int]) -> list[Any]:
    cells = source.table.column(column)
    for row in rows:
        if is_empty(cells[row]):
            raise ValueError(f"{source.table.where(row)}: {column} is empty, so the row has no group")
    return cells


def _one_sided(splits: np.ndarray, names: Sequence[str], strata: Sequence[Hashable]) -> bool:
    """Return whether a split has only one of several classes."""
    train, *held = ({strata[row] for row in np.flatnonzero(splits == name).tolist()} for name in ("train", *names))
    return len(train) > 1 and min(map(len, held)) < 2


def _groups(columns: Sequence[_Keyed], rows: Sequence[int], reporter: Reporter, title: str) -> dict[int, Hashable]:
    """Return each readable row's group, from one key for each of `columns`."""
    groups: dict[int, Hashable] = {}
    with warnings.catch_warnings(action="ignore"):  # whatever is wrong with a row is reported when it is tokenized
        for row in reporter.track(rows, title, len(rows)):
            try:
                groups[row] = tuple(key(cells[row]) for key, cells in columns)
            except (ValueError, OSError):
                continue
    return groups
