"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from polytoken.batch import pack
from polytoken.datasets.examples import Example
from polytoken.datasets.sampling import batches, shuffled_epochs
from polytoken.kernels.dispatch import uses_triton
from polytoken.models.model import Model
from polytoken.progress import QUIET, Reporter
from polytoken.training.acceleration import autocast, choose_precision, training_twin
from polytoken.training.metrics import format_metrics
from polytoken.training.objectives import Objective, Scores
from polytoken.training.optimizers import create_optimizers
from polytoken.training.schedule import Schedule, pace

_CHECKS = 10  # validations in a run; the host waits for the device only then
_STEPS_WORTH_COMPILING = 2000


@dataclass(frozen=True, kw_only=True)
class Job:
    """One data set and what to learn from it."""

    objective: Objective
    train: Sequence[Example]
    valid: Sequence[Example] = ()
    augment: Callable[[Example, np.random.Generator], Example] = lambda example, rng: example

    def stream(self, schedule: Schedule) -> Iterator[list[Example]]:
        rng = np.random.default_rng(schedule.seed)
        augmented = (self.augment(example, rng) for example in shuffled_epochs(self.train, schedule.seed))
        return batches(augmented, len, min(schedule.batch_size, len(self.train)), schedule.batch_tokens)

    def epoch_tokens(self) -> int:
        """Estimate the tokens of one epoch, which cropping makes fewer than the data's."""
        rng, some = np.random.default_rng(0), self.train[:: max(1, len(self.train) // 256)]
        return sum(len(self.augment(example, rng)) for example in some) * len(self.train) // len(some)


class Stepper:
    """Takes optimiser steps. Nothing in one waits for the device."""

    def __init__(self, model: Model, schedule: Schedule, steps: int, batch_tokens: int) -> None:
        device = model.device
        self.precision = choose_precision(schedule.precision, device)
        worth_compiling = uses_triton(device) and steps >= _STEPS_WORTH_COMPILING
        compile = worth_compiling if schedule.compile is None else schedule.compile
        self.model = training_twin(model, self.precision, compile, batch_tokens)
        self.weights = list(model.parameters())
        dtype = torch.bfloat16 if choose_precision("auto", device) == "bf16" else torch.float32
        self.optimizers = create_optimizers(model, schedule, dtype)
        self.schedulers = [LambdaLR(optimizer, lambda step: pace(step, steps)) for optimizer in self.optimizers]
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")

    def step(self, objectives: Sequence[Objective], groups: Sequence[Sequence[Example]]) -> Tensor:
        """Learn from one group of examples for each objective, all in one batch. Returns the loss."""
        model = self.model
        batch = pack([example.sets for group in groups for example in group])
        ends = np.cumsum([len(group) for group in groups]).tolist()
        with autocast(self.precision, model.device):
            out = model(batch)
            losses = [
                objective.loss(model, out.select(end - len(group), end), group)
                for objective, group, end in zip(objectives, groups, ends, strict=True)
            ]
        loss = torch.stack(losses).mean()
        self.scaler.scale(loss).backward()
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        for optimizer, scheduler in zip(self.optimizers, self.schedulers, strict=True):
            self.scaler.step(optimizer)
            optimizer.zero_grad()
            scheduler.step()
        self.scaler.update()
        return loss.detach()


def train(model: Model, jobs: Sequence[Job], schedule: Schedule, reporter: Reporter = QUIET) -> dict[str, Any]:
    """Train `model` in place, leave it with the weights that validated best, and return a record of the run."""
    start = time.perf_counter()
    sizes = [(len(job.train), job.epoch_tokens()) for job in jobs]
    steps = max(schedule.count_steps(*size) for size in sizes)
    batch_tokens = sum(min(schedule.batch_tokens, schedule.batch_size * tokens // count) for count, tokens in sizes)
    stepper = Stepper(model, schedule, steps, batch_tokens)
    weights = sum(weight.numel() for weight in model.parameters())
    reporter.say(f"Training {weights:,} weights for {steps:,} steps on {model.device} in {stepper.precision}")

    objectives, streams = [job.objective for job in jobs], [job.stream(schedule) for job in jobs]
    checks = {math.ceil(steps * check / _CHECKS) for check in range(1, _CHECKS + 1)}
    history: list[dict[str, Any]] = []
    losses: list[Tensor] = []
    best_shortfall, best_step, best_weights = math.inf, steps, None
    for step in reporter.track(range(1, steps + 1), "Training", steps):
        losses.append(stepper.step(objectives, [next(stream) for stream in streams]))
        if step not in checks:
            continue
        loss = _mean_loss(losses, step)
        losses.clear()
        scores, shortfall = _validate(model, jobs)
        history.append({"step": step, "loss": loss, "valid": scores})
        shown = "".join(f"  valid {name}: {format_metrics(metrics)}" for name, metrics in scores.items())
        reporter.say(f"step {step:>{len(str(steps))}}  loss {loss:.4f}{shown}")
        if scores and shortfall <= best_shortfall:
            best_shortfall, best_step = shortfall, step
            best_weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    if best_weights is not None:
        model.load_state_dict(best_weights)
    model.eval()
    record = {"steps": steps, "kept_step": best_step, "precision": stepper.precision, "device": model.device.type}
    return record | {"seconds": time.perf_counter() - start, "history": history}


def _mean_loss(losses: list[Tensor], step: int) -> float:
    values = torch.stack(losses).cpu()
    if not values.isfinite().all():
        first = step - len(values) + 1 + int(values.isfinite().int().argmin())
        raise ValueError(f"the loss is not finite at step {first}: lower learning_rate, or look for extreme inputs")
    return float(values.mean())


def _validate(model: Model, jobs: Sequence[Job]) -> tuple[Scores, float]:
    scored = [(job.objective, job.objective.score(model, job.valid)) for job in jobs if job.valid]
    merged = {name: metrics for _, scores in scored for name, metrics in scores.items()}
    return merged, sum(objective.shortfall(scores) for objective, scores in scored)
