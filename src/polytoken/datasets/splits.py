"""Which rows train a model, which choose among its checkpoints, and which only score it."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from polytoken.datasets.folders import split_name
from polytoken.datasets.tables import Table

SPLITS = ("train", "valid", "test")
HELD_OUT_SHARE = 0.1  # for each of valid and test
FEWEST_TO_VALIDATE = 200  # with fewer training rows, a validation split costs more than it tells


def read_splits(table: Table, column: str) -> np.ndarray:
    """Return each row's split; "" for a row that the table could not read."""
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
    room = _quotas(sizes, names)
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


def _quotas(sizes: Mapping[Hashable, int], names: Sequence[str]) -> dict[str, dict[Hashable, int]]:
    """Return each split's rows of each stratum. Fractions carry over, so that many small classes fill a split too."""
    spare = {stratum: size - 1 for stratum, size in sizes.items()}  # every class trains
    quotas: dict[str, dict[Hashable, int]] = {name: {} for name in names}
    for quota in quotas.values():
        owed = 0.0
        for stratum, size in sizes.items():
            share = size * HELD_OUT_SHARE
            quota[stratum] = min(int(owed + share + 0.5), math.ceil(round(share, 6)), spare[stratum])
            owed += share - quota[stratum]
            spare[stratum] -= quota[stratum]
    return quotas
