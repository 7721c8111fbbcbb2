"""Whole training steps: beside a dense-bias Transformer, at great length, in the loop, and in each precision."""

import warnings
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from unittest import mock

import numpy as np
import precision
import torch
from dense_peer import DenseTransformer

from gpu_sections.harness import (
    DEVICE,
    DTYPE,
    NONE,
    PRECISION,
    TOY,
    Section,
    attempt,
    compiled,
    memory,
    ms,
    ran,
    seconds,
    times,
    verdict,
)
from gpu_sections.workloads import (
    CLOUDS,
    EVEN_FILES,
    EVEN_MOLECULES,
    LARGE_CLOUDS,
    RAGGED_MOLECULES,
    SMILES,
    STUDIED,
    TREE,
    Samples,
)
from polytoken.batch import pack
from polytoken.datasets.examples import Example
from polytoken.datasets.targets import Target
from polytoken.layers.config import PRESETS, BackboneConfig
from polytoken.models.model import Model, ModelConfig
from polytoken.models.planning import plan
from polytoken.profiling.device import matrix_rate
from polytoken.training.acceleration import PRECISIONS
from polytoken.training.loop import Job, train
from polytoken.training.objectives import Supervised
from polytoken.training.schedule import Schedule
from polytoken.training.stepping import Stepper

TOY_BACKBONE = BackboneConfig(depth=1, width=32, heads=2)
OBJECTIVE = Supervised([Target("y", None)])
SCHEDULE = Schedule(precision=PRECISION, compile=not TOY, learning_rate=1e-4)
STEP_BUDGET = 1.0  # seconds of timing
LONG_SAMPLE = 2048
LOOP_STEPS, BARE_STEPS = (2, 1) if TOY else (600, 50)


def prepare(preset, samples):
    backbone, rng = TOY_BACKBONE if TOY else PRESETS[preset], np.random.default_rng(0)
    config = ModelConfig(backbone=backbone, layouts={samples.domain: samples.layout()}, outputs={"y": 1})
    return config, [Example([tokens], rng.normal(size=1)) for tokens in samples.make()]


@cache
def peak_rate():
    return 1e12 if TOY else matrix_rate(DEVICE, DTYPE)


@contextmanager
def ready(plans_too):
    """Within this, a step on a batch that was seen before finds it packed and on the device, and maybe planned."""
    batches, plans = {}, {}

    def packed(samples, shared_frame=False):
        key = id(samples[0]), id(samples[-1]), len(samples)
        return batches[key] if key in batches else batches.setdefault(key, pack(samples).to(DEVICE))

    def planned(structure, *arguments):
        if not plans_too:
            return plan(structure, *arguments)
        key = id(structure)
        return plans[key] if key in plans else plans.setdefault(key, plan(structure, *arguments))

    with mock.patch("polytoken.datasets.examples.pack", packed), mock.patch("polytoken.models.model.plan", planned):
        yield


def time_ours(config, examples):
    stepper = Stepper(Model(config).to(DEVICE), SCHEDULE, 10**6, sum(map(len, examples)))
    step = partial(stepper.step, [OBJECTIVE], [examples])
    with ready(plans_too=False):
        whole, (_, peak) = seconds(step, STEP_BUDGET), memory(step)
    with ready(plans_too=True):
        return whole, peak, seconds(step, STEP_BUDGET)


def time_dense(config, examples):
    peer = DenseTransformer(config, DEVICE, PRECISION, compiled=compiled)
    collated = peer.collate(pack([example.sets for example in examples]))
    step = partial(peer.step, collated, torch.randn(len(examples), 1, device=DEVICE))
    return seconds(step, STEP_BUDGET), memory(step)[1]


def compare(preset, samples, goal, memory_goal):
    config, examples = prepare(preset, samples)
    # The peer goes first, so that whatever it leaves allocated counts against polytoken.
    peer = attempt(time_dense, config, examples)
    whole, peak, bare_step = time_ours(config, examples)
    shape, lengths = config.backbone, np.array([len(example) for example in examples])
    weights = shape.width * (4 * shape.width + 3 * shape.hidden_width)
    flops = shape.depth * (6.0 * weights * lengths.sum() + 12.0 * shape.width * np.square(lengths).sum())
    cells = [f"{ms(whole)} ({peak / 2**30:.1f})", ms(bare_step), f"{lengths.sum() / whole:,.0f}"]
    cells.append(f"{flops / whole / peak_rate():.0%} of {peak_rate() / 1e12:.0f} TFLOP/s")
    if not ran(peer):
        return [*cells, peer, NONE, NONE, verdict(None)]
    cells += [f"{ms(peer[0])} ({peer[1] / 2**30:.1f})", f"{times(peer[0] / whole)} ({times(peer[0] / bare_step)})"]
    return [*cells, f"{peak / peer[1]:.0%}", verdict(peer[0] / whole >= goal, peak < memory_goal * peer[1])]


def step_row(preset, samples):
    goal = 1.3 if samples.domain == "molecule" and len(set(samples.lengths)) == 1 else 2
    long = samples.lengths[-1] >= LONG_SAMPLE
    target = f"≥ {goal}x; {'half the' if long else 'less'} memory"
    return target, partial(compare, preset, samples, goal, 0.5 if long else 1)


def one_long_sample(length):
    config, examples = prepare("small", CLOUDS._replace(count=1, lengths=(length, length)))
    stepper, losses = Stepper(Model(config).to(DEVICE), replace(SCHEDULE, compile=False), 10**6, length), []
    losses.append(stepper.step([OBJECTIVE], [examples]))
    before, peak = memory(lambda: losses.append(stepper.step([OBJECTIVE], [examples])))
    finite = all(bool(x.isfinite().all()) for x in (*losses, *stepper.model.parameters()))
    return [f"{peak / 2**30:.2f}", f"{(peak - before) / length / 2**10:.1f}", verdict(finite)]


def count_syncs(step):
    if TOY:
        return 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def loop_rate(preset, samples, batch_size):
    config, examples = prepare(preset, samples)
    schedule = replace(SCHEDULE, steps=LOOP_STEPS, batch_size=batch_size, batch_tokens=2**20)
    model, job = Model(config).to(DEVICE), Job(objective=OBJECTIVE, train=examples)
    watch, counters = precision.Stopwatch(device=DEVICE), torch._dynamo.utils.counters
    skips = counters["inductor"]["cudagraph_skips"]
    train(model, [job], schedule, watch)
    loop, recompiles = watch.read()

    batches = list(islice(job.stream(schedule), LOOP_STEPS // 2, LOOP_STEPS // 2 + BARE_STEPS))
    stepper = Stepper(model, schedule, 10**6, batch_size * job.epoch_tokens() // len(examples))

    def steps():
        for batch in batches:
            stepper.step([OBJECTIVE], [batch])

    with ready(plans_too=True):
        steps()  # a CUDA graph is recorded at the second sight of a shape
        bare_step = seconds(steps) / len(batches)
    syncs = count_syncs(partial(stepper.step, [OBJECTIVE], [batches[0]]))
    graphed = "forward" in vars(stepper.model.backbone) and skips == counters["inductor"]["cudagraph_skips"]
    cells = [ms(loop), ms(bare_step), f"{bare_step / loop:.0%}", str(recompiles), str(syncs), verdict(graphed)]
    return [*cells, verdict(bare_step / loop >= 0.9, not recompiles, not syncs)]


def in_precision(name):
    toy = TOY_BACKBONE, 16, Schedule(steps=2, batch_size=1), 1
    return list(precision.measure(name, DEVICE, *(toy if TOY else precision.GPU_RUN)))


STEP_COLUMNS = ["polytoken", "bare", "tokens a second", "share of peak", "dense", "speed-up (bare)", "memory", "met"]
LOOP_TARGET = "≥ 90%; no recompiles or syncs"
SECTIONS = {
    "step-small": Section(
        "A training step of `small`",
        "Encoder, compiled blocks, loss, clipping and the optimiser, with peak GiB in brackets. Both start from a "
        "batch on the device. polytoken's time includes planning, which bare leaves out, and Muon. The peer is "
        "compiled, is not charged for padding, builds one bias a step for all layers, and has the cheaper fused "
        "AdamW. Rows of equal lengths are what a sorting sampler gives it. The peak is the best rate of a large bf16 "
        "product on this device, and the FLOPs are those of the blocks' products and of attention, with nothing "
        "recomputed.",
        STEP_COLUMNS,
        {name: step_row("small", samples) for name, samples in STUDIED.items()},
    ),
    "step-base": Section(
        "A training step of `base`",
        "The same, with half the samples.",
        STEP_COLUMNS,
        {
            "1,024 molecules of 10–60 atoms": step_row("base", RAGGED_MOLECULES._replace(count=1024)),
            "896 molecules of 40 atoms": step_row("base", EVEN_MOLECULES._replace(count=896)),
            "2 clouds of 8,192 points": step_row("base", LARGE_CLOUDS._replace(count=2)),
            "16 files of 2,048 nodes": step_row("base", EVEN_FILES._replace(count=16)),
        },
    ),
    "memory": Section(
        "Memory of one long sample",
        "An eager training step of `small` on one cloud in which every point sees every other. Memory is linear if "
        "the step's KiB a token stay level.",
        ["peak, GiB", "KiB a token", "trains"],
        {f"{n:,} points": ("linear; trains", partial(one_long_sample, n)) for n in (8192, 32768, 131072)},
    ),
    "loop": Section(
        "The training loop",
        "The loop of `polytoken train` on tokens in memory, over the second half of 600 steps, against the same "
        "step on batches that are already packed, planned and on the device.",
        ["loop", "bare step", "rate", "recompiles", "host syncs a step", "CUDA graphs", "met"],
        {
            "`tiny`, 32 molecules a batch": (LOOP_TARGET, partial(loop_rate, "tiny", SMILES, 32)),
            "`small`, 32 files of 100–2,000 nodes": (
                LOOP_TARGET,
                partial(loop_rate, "small", Samples("code", 512, (100, 2000), TREE), 32),
            ),
        },
    ),
    "precision": Section(
        "Precisions",
        "`base`, compiled, learns the next byte of Python source for 150 steps of 32 × 512 bytes, from one seed. "
        "fp8 needs torchao.",
        ["tokens a second", "held-out loss, nats a byte", "remark"],
        {name: ("reported", partial(in_precision, name)) for name in PRECISIONS},
    ),
}
