"""What every section shares: the device, timing, and turning a failure into a cell."""

import gc
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
import triton

from polytoken.kernels import dispatch
from polytoken.profiling import device as timing

TOY = not torch.cuda.is_available()
DEVICE = torch.device("cpu") if TOY else torch.device("cuda", 0)
# The interpreter's bfloat16 products are wrong.
PRECISION, DTYPE = ("float32", torch.float32) if TOY else ("bf16", torch.bfloat16)
TOLERANCE = 1e-4 if TOY else 2e-2  # of the relative error
FAILED, NONE = "failed", "–"

if TOY:
    warnings.simplefilter("ignore")  # the interpreter's, and FlexAttention's about not being compiled
    dispatch._obstacle = lambda device: None  # so that whole models run the Triton kernels too


class Section(NamedTuple):
    title: str
    text: str
    columns: list[str]
    rows: dict[str, tuple[str, Callable[[], list[str]]]]  # by name: the target, and what measures the cells


def machine():
    return f"{timing.describe(DEVICE)}, torch {torch.__version__.split('+')[0]}, Triton {triton.__version__}"


def compiled(function):
    return function if TOY else torch.compile(function, dynamic=False)


def seconds(work, budget=0.15, timer=timing.wall_seconds):
    """A toy run calls `work` once and takes any time for a second: its only purpose is to reach every line."""
    if TOY:
        work()
        return 1.0
    return timer(work, DEVICE, budget)


def memory(work):
    """Return the bytes in use before `work`, and at its peak."""
    if TOY:
        return 1, 2
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return before, torch.cuda.max_memory_allocated()


def error(got, want):
    got, want = got.detach().double(), want.detach().double()
    return float((got - want).norm() / want.norm().clamp_min(1e-30))


def require_close(got, want, tolerance=TOLERANCE):
    if not (found := error(got, want)) < tolerance:
        raise AssertionError(f"relative error {found:.1e}")
    return found


def attempt(measure, *arguments):
    """Return what `measure` does, or a cell that says why it could not."""
    try:
        return measure(*arguments)
    except torch.OutOfMemoryError:
        return "out of memory"
    except Exception as failure:
        print("".join(traceback.format_exception(failure, limit=-3))[-1200:], file=sys.stderr, flush=True)
        words = " ".join(str(failure).replace("|", " ").split())
        return f"{FAILED}: {type(failure).__name__}: {words[:60]}".strip()
    finally:
        if not TOY:
            gc.collect()  # compiled code holds tensors in cycles, which would count as the next way's memory


def ran(result):
    return not isinstance(result, str)


def measure_row(section, row):
    cells = attempt(section.rows[row][1])
    if not TOY and device_works():
        attempt(torch.compiler.reset)
        torch.cuda.empty_cache()
    if ran(cells):
        assert len(cells) == len(section.columns)
        return cells
    return [cells if cells.startswith(FAILED) else f"{FAILED}: {cells}", *[NONE] * (len(section.columns) - 1)]


def device_works():
    try:
        timing.wait(DEVICE)
    except RuntimeError:
        return False
    return True


def ms(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def times(ratio):
    return NONE if ratio is None else f"{ratio:.2f}x"


def verdict(*conditions):
    """None stands for a comparison that could not be made."""
    return "no" if False in conditions else "unknown" if None in conditions else "yes"
