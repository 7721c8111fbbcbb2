"""Timing shared by the CPU benchmarks."""

import platform
import statistics
import time
from pathlib import Path

SHARED = Path(__file__).parents[2] / "shared"


def side_by_side(ways, rounds):
    """Return each way's median seconds an input.

    `ways` maps a name to a function of one input. `rounds` is a list of lists of inputs, which should all
    differ, so that no cache helps. The first round only warms up, and the ways take turns, so that a
    busy moment slows them alike.
    """
    seconds = {name: [] for name in ways}
    for inputs in rounds:
        for name, way in ways.items():
            start = time.perf_counter()
            for x in inputs:
                way(x)
            seconds[name].append((time.perf_counter() - start) / len(inputs))
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def print_table(header, rows):
    print(f"Python {platform.python_version()}, {platform.machine()}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
