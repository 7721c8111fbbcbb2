"""Which rows train a model, which choose among its checkpoints, and which only score it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from polytoken.datasets.tables import Table

SPLITS = ("train", "valid", "test")
HELD_OUT_SHARE = 0.1  # for each of valid and test
FEWEST_TO_VALIDATE = 200  # with fewer training rows, a validation split costs more than it tells


def read_splits(table: "Table", column: str) -> np.ndarray:
    """Return each row's split; "" for a row that the table could not read."""
    from polytoken.datasets.folders import split_name

    cells = table.column(column)
    names = ["" if row in table.errors else split_name(cell) for row, cell in enumerate(cells)]
    if None in names:
        row = names.index(None)
        raise ValueError(f"{table.where(row)}: {column} is {cells[row]!r}; it must be train, valid or test")
    return np.array(names, dtype="U5")


def hold_out(
    splits: np.ndarray, names: Sequence[str], groups: Mapping[int, Hashable], strata: Sequence[Hashable], seed: int
) -> np.ndarray:
    """Move about a tenth of each stratum's training rows to each split of `names`, and never divide a group.

    `groups` has a key for each training row.
    """
    members = defaultdict(list)
    for row, group in groups.items():
        members[group].append(row)
    rows_of_groups = list(members.values())
    sizes = Counter(strata[row] for row in groups)
    room = {name: {stratum: int(size * HELD_OUT_SHARE + 0.5) for stratum, size in sizes.items()} for name in names}
    splits = splits.copy()
    for index in np.random.default_rng(seed).permutation(len(rows_of_groups)):
        rows = rows_of_groups[index]
        needed = Counter(strata[row] for row in rows)
        for name in names:
            if all(count <= room[name][stratum] for stratum, count in needed.items()):
                splits[rows] = name
                for stratum, count in needed.items():
                    room[name][stratum] -= count
                break
    return splits
