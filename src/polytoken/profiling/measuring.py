"""`profile`: time a training step whole, and then operation by operation."""

import math
from dataclasses import replace

import numpy as np
import torch

from polytoken.batch import pack
from polytoken.datasets.examples import Example
from polytoken.datasets.targets import Target
from polytoken.layers.config import PRESETS
from polytoken.models.model import Model, ModelConfig
from polytoken.models.planning import plan
from polytoken.profiling.device import bandwidth, describe, device_seconds, matrix_rate, wall_seconds
from polytoken.profiling.operations import Work, model_work, norm_work, optimizer_work, unfused_add_norm
from polytoken.profiling.report import Operation, Profile
from polytoken.profiling.stand_ins import stand_in
from polytoken.profiling.subjects import Subject, as_run, positive
from polytoken.registry import get_domain
from polytoken.training.acceleration import PRECISIONS, choose_device, choose_precision
from polytoken.training.objectives import NextToken, Objective, Supervised
from polytoken.training.schedule import Schedule
from polytoken.training.stepping import Stepper

_TYPICAL_LENGTHS = {"molecule": 27, "code": 512}
_TYPICAL_LENGTH = 256
_DEGREES = {"molecule": 32}  # hop counts relate most pairs of atoms
_DEGREE = 6
_CPU_TOKENS, _ACCELERATOR_TOKENS = 1024, 16_384
_MOST_TOKENS = 2**20
_TARGET = Target("value", None)


def profile(
    model: Subject = "tiny",
    *,
    domain: str | None = None,
    length: int | None = None,
    samples: int | None = None,
    precision: str = "auto",
    device: str | torch.device | None = None,
    seconds: float = 0.3,
) -> Profile:
    """Measure an eager training step of a preset, a run or a run's folder, on `samples` random sets of `length` tokens.

    Each measurement repeats for about `seconds`. The model is a new one of the same shape, so a run is left as it is.
    """
    device = choose_device(device)
    precision = choose_precision(precision, device)
    if precision == "fp8":
        raise ValueError("fp8 pays only when compiled, and the profile is of eager operations; choose bf16")
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise ValueError(f"seconds must be a positive number, not {seconds!r}")
    config, context = _config(model, domain)
    ((domain, layout),) = config.layouts.items()
    length = positive("length", length, context or _TYPICAL_LENGTHS.get(domain, _TYPICAL_LENGTH))
    samples = positive(
        "samples", samples, (_CPU_TOKENS if device.type == "cpu" else _ACCELERATOR_TOKENS) // length or 1
    )
    if length * samples > _MOST_TOKENS:
        raise ValueError(f"{samples:,} samples of {length:,} tokens are past the limit of {_MOST_TOKENS:,} tokens")

    rng, placed = np.random.default_rng(0), layout.encoder == "groups"
    sets = [
        stand_in(domain, layout, length, rng, degree=_DEGREES.get(domain, _DEGREE), coords=placed)
        for _ in range(samples)
    ]
    examples, batch = [Example([tokens], rng.normal(size=1)) for tokens in sets], pack(sets)
    objective: Objective = Supervised([_TARGET])
    if config.causal and layout.sequential:
        objective = NextToken(domain, np.ones(layout.id_sizes[0]))

    def timed(work: Work) -> Operation:
        taken = device_seconds(work.run, device, seconds)
        return Operation(work.name, work.calls * taken, work.calls * work.flops, work.calls * work.bytes)

    def prepare() -> object:
        return plan(pack(sets).structure, config.layouts, config.causal, device)

    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        network = Model(config).to(device)
        with torch.no_grad():  # also sizes an encoder that takes its width from the data
            stream = network(batch).tokens
        # Steps this small keep the weights, and so the work, as they start.
        stepper = Stepper(network, Schedule(precision=precision, compile=False, learning_rate=1e-6), 10**6, len(stream))
        step_seconds = wall_seconds(lambda: stepper.step([objective], [examples]), device, 3 * seconds)
        operations = [timed(work) for work in model_work(network, batch.to(device), precision)]
        operations += map(timed, optimizer_work(network, stepper.optimizers))
        branch, depth = stream.to(PRECISIONS[precision], copy=True), config.backbone.depth
        return Profile(
            subject=f"{depth} layer{'s' * (depth > 1)} of width {config.backbone.width}, "
            f"{samples:,} × {length:,} {domain} tokens, {precision}",
            device=describe(device),
            bandwidth=bandwidth(device, budget=seconds),
            matrix_rate=matrix_rate(device, PRECISIONS[precision], seconds),
            step_seconds=step_seconds,
            planning_seconds=wall_seconds(prepare, device, seconds),
            operations=tuple(operations),
            unfused_norm=timed(norm_work(unfused_add_norm, branch, stream, 2 * depth + 1)),
        )


def _config(model: Subject, domain: str | None) -> tuple[ModelConfig, int | None]:
    """Return the backbone's shape for one of its domains, and a language model's context."""
    if (run := as_run(model)) is None:
        domain = domain or "molecule"
        config = ModelConfig(
            backbone=replace(PRESETS[str(model)], decoder_depth=0), layouts={domain: get_domain(domain).layout()}
        )
    else:
        config = run.model.config
        domain = domain or run.reader.inputs[0].domain
    if domain not in config.layouts:
        raise ValueError(f"this run reads {', '.join(config.layouts)}, not {domain!r}")
    return replace(
        config,
        backbone=replace(config.backbone, decoder_depth=0),
        layouts={domain: config.layouts[domain]},
        latents={name: count for name, count in config.latents.items() if name == domain},
        outputs={_TARGET.name: 1},
    ), None if run is None else run.context
