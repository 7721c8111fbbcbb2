"""Timing on any device, and the two limits of its roofline."""

import platform
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from polytoken.kernels.linear import linear

_LAST_CACHE_BYTES = 2**28  # more than any device's cache
_HEAD_START_CYCLES = 10**7  # some 5 ms, in which the host queues the work


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{platform.machine()} CPU, {threads} thread{'s' * (threads > 1)}" if device.type == "cpu" else str(device)


def wait(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def wall_seconds(work: Callable[[], object], device: torch.device, budget: float = 0.2) -> float:
    """Return the seconds a call takes when calls follow each other: the median of three rounds, after a warm-up.

    The host waits only between rounds, so what it does in one call overlaps the device's work on the last.
    """

    def round_of(calls: int) -> float:
        wait(device)
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait(device)
        return (time.perf_counter() - start) / calls

    work()
    calls = max(1, int(budget / 3 / round_of(1)))
    return statistics.median(round_of(calls) for _ in range(3))


def device_seconds(work: Callable[[], object], device: torch.device, budget: float = 0.2) -> float:
    """Like `wall_seconds`, but on a GPU from a cold cache and without the time that the host takes to launch."""
    if device.type != "cuda":
        return wall_seconds(work, device, budget)
    work()
    times: list[float] = []
    with torch.cuda.device(device):
        cache = torch.empty(_LAST_CACHE_BYTES, dtype=torch.uint8, device=device)
        deadline = time.perf_counter() + budget
        while len(times) < 3 or time.perf_counter() < deadline:
            start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            cache.zero_()
            torch.cuda._sleep(_HEAD_START_CYCLES)
            start.record()
            work()
            stop.record()
            stop.synchronize()
            times.append(start.elapsed_time(stop) / 1e3)
    return statistics.median(times)


def bandwidth(device: torch.device, size: int = _LAST_CACHE_BYTES, budget: float = 0.2) -> float:
    """Return the bytes read and written a second by a copy of `size` bytes."""
    source = torch.ones(size // 4, device=device)
    copy = torch.empty_like(source)
    return 2 * source.nbytes / device_seconds(lambda: copy.copy_(source), device, budget)


def matrix_rate(device: torch.device, dtype: torch.dtype, budget: float = 0.2) -> float:
    """Return the best FLOP/s of square matrix products, doubling their size until one takes 2 ms."""
    best = 0.0
    for size in (256, 512, 1024, 2048, 4096, 8192):
        a = torch.randn(size, size, device=device, dtype=dtype)
        seconds = device_seconds(partial(linear, a, a), device, budget / 2)
        best = max(best, 2 * size**3 / seconds)
        if seconds > 2e-3:
            break
    return best
