"""The one training loop."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytoken.datasets.examples import Example
from polytoken.datasets.sampling import batches, shuffled_epochs
from polytoken.models.model import Model
from polytoken.progress import QUIET, Reporter
from polytoken.training.checkpoints import Checkpoint
from polytoken.training.distribution import current_team
from polytoken.training.logs import Log
from polytoken.training.metrics import format_metrics
from polytoken.training.objectives import Objective, Scores
from polytoken.training.schedule import Schedule
from polytoken.training.stepping import Stepper

_CHECKS = 10  # validations in a run; the host waits for the device only then, and to save
_SECONDS_BETWEEN_SAVES = 120.0
_TRIAL_SHARE, _LONGEST_TRIAL_SECONDS = 0.02, 10.0  # of a time budget, spent on timing steps


@dataclass(frozen=True, kw_only=True)
class Job:
    """One data set and what to learn from it."""

    objective: Objective
    train: Sequence[Example]
    valid: Sequence[Example] = ()
    augment: Callable[[Example, np.random.Generator], Example] = lambda example, rng: example
    scope: str = ""  # goes before the names of its scores, where there are several jobs

    def stream(self, schedule: Schedule) -> Iterator[list[Example]]:
        rng = np.random.default_rng(schedule.seed)
        examples = shuffled_epochs(self.train, schedule.seed)
        posed = (self.objective.pose(self.augment(example, rng), rng) for example in examples)
        return batches(posed, len, min(schedule.batch_size, len(self.train)), schedule.batch_tokens)

    def epoch_tokens(self) -> int:
        """Estimate the tokens of one epoch, which cropping makes fewer than the data's."""
        rng, some = np.random.default_rng(0), self.train[:: max(1, len(self.train) // 256)]
        return sum(len(self.augment(example, rng)) for example in some) * len(self.train) // len(some)


@dataclass(kw_only=True)
class _Progress:
    """What the loop carries from step to step."""

    steps: int
    step: int = 0
    seconds: float = 0.0
    losses: list[Tensor] = field(default_factory=list)  # since the last validation
    history: list[dict[str, Any]] = field(default_factory=list)
    best_shortfall: float = math.inf
    best_step: int | None = None
    best_weights: dict[str, Tensor] | None = None

    @property
    def checks_since_best(self) -> int:
        return sum(check["step"] > (self.best_step or self.step) for check in self.history)


def train(
    model: Model,
    jobs: Sequence[Job],
    schedule: Schedule,
    reporter: Reporter = QUIET,
    checkpoint: Checkpoint | None = None,
    log: Log | None = None,
) -> dict[str, Any]:
    """Train `model` in place, leave it with the weights that validated best, and return a record of the run.

    With a `checkpoint`, the run is saved there as it goes, and continues from what is already there.
    """
    start, team = time.perf_counter(), current_team()
    sizes = [(len(job.train), job.epoch_tokens()) for job in jobs]
    batch_tokens = sum(min(schedule.batch_tokens, schedule.batch_size * tokens // count) for count, tokens in sizes)
    saved = checkpoint.load() if checkpoint else None
    if saved:
        progress = _Progress(**saved["progress"])
    elif schedule.minutes:
        progress = _Progress(steps=_steps_within(60 * schedule.minutes, model, jobs, schedule, batch_tokens))
    else:
        progress = _Progress(steps=max(schedule.count_steps(*size) for size in sizes))
    steps, start = progress.steps, start - progress.seconds
    stepper = Stepper(model, schedule, steps, batch_tokens)
    weights = sum(weight.numel() for weight in stepper.weights)
    place = f"{team.size} {model.device.type} processes" if team.size > 1 else model.device
    reporter.say(f"Training {weights:,} weights for {steps:,} steps on {place} in {stepper.precision}")
    if saved:
        stepper.restore(saved["stepper"])
        progress.losses = [loss.to(model.device) for loss in progress.losses]
        reporter.say(f"Resuming after step {progress.step:,}")

    def save() -> None:
        _check_finite(progress, model)  # so that the last good checkpoint stays
        progress.seconds = time.perf_counter() - start
        if checkpoint and team.leads:
            checkpoint.save({"seconds": progress.seconds, "progress": vars(progress), "stepper": stepper.state()})

    if schedule.minutes and not saved:
        save()  # the step count came from a timing, which would not repeat
    # Batches depend only on the seed, so drawing the earlier ones again finds the place.
    groups = islice(_groups(jobs, schedule), progress.step, None)
    objectives = [job.objective for job in jobs]
    checks = {math.ceil(steps * check / _CHECKS) for check in range(1, _CHECKS + 1)}
    for _ in reporter.track(range(progress.step, steps), "Training", steps - progress.step):
        if progress.checks_since_best == schedule.patience:
            reporter.say(f"Stopped early: nothing validated better after step {progress.best_step:,}")
            break
        progress.losses.append(stepper.step(objectives, next(groups)))
        progress.step += 1
        if progress.step in checks:
            _check_finite(progress, model)
            _validate(stepper.kept, jobs, progress, reporter, log if team.leads else None)
        if progress.step in checks or time.perf_counter() - start > progress.seconds + _SECONDS_BETWEEN_SAVES:
            save()

    model.load_state_dict(progress.best_weights or stepper.kept.state_dict(), strict=False)
    model.eval()
    return {
        "steps": progress.step,
        "kept_step": progress.best_step or progress.step,
        "precision": stepper.precision,
        "device": model.device.type,
        "seconds": time.perf_counter() - start,
        "history": progress.history,
    }


def _groups(jobs: Sequence[Job], schedule: Schedule) -> Iterator[Sequence[list[Example]]]:
    return zip(*(job.stream(schedule) for job in jobs), strict=True)


def _steps_within(seconds: float, model: Model, jobs: Sequence[Job], schedule: Schedule, batch_tokens: int) -> int:
    """Return the steps that fit in `seconds` beside the validations, by timing both on a copy of the model."""
    start = time.perf_counter()
    with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
        spare = copy.deepcopy(model)
        stepper = Stepper(spare, replace(schedule, compile=False), 10**9, batch_tokens)
        objectives, groups, times = [job.objective for job in jobs], _groups(jobs, schedule), [time.perf_counter()]
        trial = min(_TRIAL_SHARE * seconds, _LONGEST_TRIAL_SECONDS)
        while stepper.team.agree(len(times) < 4 or times[-1] - times[1] < trial):
            stepper.step(objectives, next(groups)).cpu()
            times.append(time.perf_counter())
    _score(spare, jobs)
    now = time.perf_counter()
    left = seconds - (now - start) - _CHECKS * (now - times[-1])
    step = np.diff(times)[len(times) // 2 :].mean()  # the first steps warm caches
    return stepper.team.agree(max(1, int(left / step)))


def _check_finite(progress: _Progress, model: Model) -> None:
    finite = torch.stack(progress.losses).isfinite().tolist() if progress.losses else []
    if not all(finite):
        what = f"the loss is not finite at step {progress.step - len(finite) + 1 + finite.index(False)}"
    elif not torch.stack([weight.isfinite().all() for weight in model.parameters()]).all():
        what = f"the weights are not finite after step {progress.step}"
    else:
        return
    raise ValueError(f"{what}: lower learning_rate or core_rate, or look for extreme inputs")


def _score(model: Model, jobs: Sequence[Job]) -> tuple[Scores, float]:
    scored = [(job, job.objective.score(model, job.valid)) for job in jobs if job.valid]
    merged = {job.scope + name: metrics for job, scores in scored for name, metrics in scores.items()}
    # Devices may differ in the last digit, and every process must keep the same weights and stop at the same step.
    return current_team().agree((merged, sum(job.objective.shortfall(scores) for job, scores in scored)))


def _validate(model: Model, jobs: Sequence[Job], progress: _Progress, reporter: Reporter, log: Log | None) -> None:
    losses, (scores, shortfall) = torch.stack(progress.losses).tolist(), _score(model, jobs)
    loss, progress.losses = sum(losses) / len(losses), []
    progress.history.append({"step": progress.step, "loss": loss, "valid": scores})
    if log:
        log.write(progress.step, losses, scores)
    shown = "".join(f"  valid {name}: {format_metrics(metrics)}" for name, metrics in scores.items())
    reporter.say(f"step {progress.step:>{len(str(progress.steps))}}  loss {loss:.4f}{shown}")
    if scores and shortfall <= progress.best_shortfall:
        progress.best_shortfall, progress.best_step = shortfall, progress.step
        progress.best_weights = {k: w.detach().clone() for k, w in model.named_parameters() if w.requires_grad}
