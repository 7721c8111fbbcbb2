"""Running a stream of jobs in other processes, in order and in bounded memory."""

import atexit
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_IDLE_SECONDS = 300  # a worker waits this long for another call
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_MOST_DONE_HERE = 64  # results that wait behind a worker's, as they do while it starts


@dataclass
class _Pool:
    executor: Any
    users: int = 0


_POOLS: dict[tuple[int, int], _Pool] = {}  # by this process's id, which a fork changes, and the count of workers


def collect_seldom() -> None:
    """For a process that is ours alone: searching torch's objects for cycles costs half a second at start and exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it prints a page about leaks if its objects are never collected
        gc.freeze()


def check_workers(workers: object) -> None:
    if not isinstance(workers, Integral) or workers < 1:
        raise ValueError(f"workers must be a whole number, at least 1, not {workers!r}")


def in_workers(
    work: Callable[[_Job], _Result],
    jobs: Iterable[_Job],
    workers: int,
    *,
    ahead: int,
    helper: Callable[[_Job], _Result] | None = None,
) -> Iterator[_Result]:
    """Yield `work` of each job. Each worker has one thread, and is kept up to `ahead` jobs ahead of the reader.

    With a `helper`, this process gives the next job to that whenever it would otherwise wait.
    """
    if multiprocessing.current_process().daemon:  # as a DataLoader's worker is, which may start no others
        yield from map(work, jobs)
        return

    from joblib import wrap_non_picklable_objects

    pickled, folder = pickle.dumps(wrap_non_picklable_objects(work, keep_wrapper=False)), Path.cwd()
    remaining, pending = iter(jobs), deque[Future[Any] | list[_Result]]()
    with _executor(workers, pending) as executor:
        while True:
            sent = sum(isinstance(item, Future) and not (helper and item.done()) for item in pending)
            room = _MOST_DONE_HERE + ahead * workers - len(pending)
            for job in islice(remaining, min(ahead * workers - sent, room)):
                pending.append(executor.submit(_run, pickled, job, folder))
            if not pending:
                return
            first = pending[0]
            if isinstance(first, list):
                result = first[0]
            elif helper and room > ahead * workers and not first.done() and (more := list(islice(remaining, 1))):
                pending.append([helper(*more)])
                continue
            else:
                result, caught = first.result()
                for message in caught:
                    warnings.warn(message, stacklevel=4)
            pending.popleft()
            yield result


@contextmanager
def _executor(workers: int, pending: deque[Any]) -> Iterator[Any]:
    """Yield workers that outlive the call, unless it ends with jobs `pending`, after an error or Ctrl-C."""
    # loky's processes need no `__main__` guard in the user's script, and can run a domain defined there.
    from joblib.externals.loky import ProcessPoolExecutor

    key = os.getpid(), workers
    for other in [other for other, pool in _POOLS.items() if other[0] == key[0] and other != key and not pool.users]:
        _POOLS.pop(other).executor.shutdown(kill_workers=True)
    if key not in _POOLS:
        threads = dict.fromkeys(_THREAD_COUNTS, "1")
        _POOLS[key] = _Pool(ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS, env=threads, initializer=_start))
    pool, broken = _POOLS[key], False
    pool.users += 1
    try:
        yield pool.executor
    except Exception:  # a worker may have died
        broken = True
        raise
    finally:
        pool.users -= 1
        if (pending or broken) and not pool.users:
            _POOLS.pop(key).executor.shutdown(kill_workers=True)


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the caller too, which ends the workers
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    collect_seldom()


def _end_with(parent: int) -> None:
    """A caller that is killed cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


_unpickled = lru_cache(4)(pickle.loads)  # once a worker, since `work` may hold a model


def _run(work: bytes, job: Any, folder: Path) -> tuple[Any, list[Warning | str]]:
    os.chdir(folder)  # the caller may have moved since this worker started
    function = _unpickled(work)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        return function(job), [warning.message for warning in caught]
