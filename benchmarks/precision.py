"""Each precision's speed and loss, on one short training run from one seed, on the device at hand.

The model predicts the next byte of the standard library's source, so the run needs no tokenizer and no download.
"""

import sysconfig
import time
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from timing import print_table

from polytoken.datasets.examples import Example
from polytoken.layers.config import PRESETS
from polytoken.models.model import Model, ModelConfig
from polytoken.profiling.device import describe, wait
from polytoken.progress import Reporter
from polytoken.registry import Layout
from polytoken.tokens import TokenSet
from polytoken.training.acceleration import PRECISIONS, choose_device
from polytoken.training.loop import Job, train
from polytoken.training.objectives import NextToken
from polytoken.training.schedule import Schedule

# The backbone, the bytes of a window and the schedule.
CPU_RUN = replace(PRESETS["tiny"], depth=2), 64, Schedule(steps=150, batch_size=8)
GPU_RUN = PRESETS["base"], 512, Schedule(steps=150, batch_size=32, learning_rate=5e-4, compile=True)
HELD_OUT = 128


@dataclass(frozen=True, kw_only=True)
class Stopwatch(Reporter):
    """Times the second half of a training run, and counts the compilations in it."""

    device: torch.device
    quiet: bool = True
    marks: list = field(default_factory=list)

    def track(self, items, title, total):
        for done, item in enumerate(items):
            if done == total // 2:
                self._mark(done)
            yield item
        self._mark(total)

    def _mark(self, steps):
        wait(self.device)
        self.marks.append((steps, time.perf_counter(), torch._dynamo.utils.counters["stats"]["unique_graphs"]))

    def read(self):
        """Return the seconds a step, and the compilations."""
        steps, seconds, compilations = np.subtract(*self.marks[::-1])
        return seconds / steps, int(compilations)


def windows(length, count):
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = np.frombuffer(b"".join(path.read_bytes() for path in paths), np.uint8).astype(np.int16)
    whole = text[: len(text) // length * length].reshape(-1, length)
    chosen = whole[np.random.default_rng(0).permutation(len(whole))[:count]]
    return [Example([TokenSet(domain="bytes", ids=ids, positions=np.arange(length))]) for ids in chosen]


def measure(precision, device, backbone, length, schedule, held_out=HELD_OUT):
    """Return the tokens a second, the held-out loss in nats a byte, and a remark."""
    if precision == "fp8" and not find_spec("torchao"):
        return "not measured", "not measured", "torchao is not installed"
    examples = windows(length, held_out + schedule.steps * schedule.batch_size)
    objective, watch = NextToken("bytes", np.ones(256)), Stopwatch(device=device)
    torch.manual_seed(0)
    model = Model(ModelConfig(backbone=backbone, layouts={"bytes": Layout(id_sizes=(256,), axes=1)}, causal=True))
    job = Job(objective=objective, train=examples[held_out:])
    train(model.to(device), [job], replace(schedule, precision=precision), watch)
    loss = objective.score(model, examples[:held_out])["bytes"]["nats_per_token"]
    native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)
    remark = "emulated: the loss is fp8's, the speed is not" if precision == "fp8" and not native else ""
    return f"{schedule.batch_size * length / watch.read()[0]:,.0f}", f"{loss:.4f}", remark


def main():
    device = choose_device(None)
    backbone, length, schedule = run = GPU_RUN if device.type == "cuda" else CPU_RUN
    rows = [(precision, *measure(precision, device, *run)) for precision in PRECISIONS]
    print(f"{describe(device)}, torch {torch.__version__}")
    print(
        f"{backbone.depth} layers of width {backbone.width}, {schedule.steps} steps of {schedule.batch_size} × {length}"
    )
    print_table(["precision", "tokens a second", "held-out loss, nats a byte", ""], rows)


if __name__ == "__main__":
    main()
