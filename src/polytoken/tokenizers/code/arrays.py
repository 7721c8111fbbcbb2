"""Index arithmetic that stands in for loops over nodes."""

import numpy as np

NONE = -1  # no node; as an index, the spare last entry of a table


def follow(pointer: np.ndarray) -> np.ndarray:
    """Follow each pointer to one that points at itself, doubling the stride each time."""
    while not np.array_equal(further := pointer[pointer], pointer):
        pointer = further[further]
    return pointer


def lookup(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the first of `values` under each wanted key, or NONE."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = keys.argsort(kind="stable")
    found = order.take(keys[order].searchsorted(wanted), mode="clip")
    return np.where(keys[found] == wanted, values[found], NONE)
