"""Timing shared by the CPU benchmarks."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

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


class Took(NamedTuple):
    seconds: float
    cpu_seconds: float  # with the command's workers
    megabytes: float  # the peak of its largest process


def run_timed(command, environment=None):
    with tempfile.TemporaryFile() as log:
        # An installed package has its bytecode.
        start, variables = time.perf_counter(), os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | (environment or {})
        process = subprocess.Popen(list(map(str, command)), env=variables, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-2000:]}")
    return Took(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def print_table(header, rows):
    print(f"Python {platform.python_version()}, {platform.machine()}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
