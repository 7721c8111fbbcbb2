"""One optimiser step, and the state that carries from each to the next."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from polytoken.datasets.examples import Example, pack_examples
from polytoken.kernels.dispatch import uses_triton
from polytoken.models.model import Model
from polytoken.training.acceleration import autocast, choose_precision, training_twin
from polytoken.training.distribution import Team, current_team
from polytoken.training.objectives import Objective
from polytoken.training.optimizers import create_optimizers
from polytoken.training.schedule import Schedule, pace

_STEPS_WORTH_COMPILING = 2000


class _Loss(nn.Module):
    """This process's part of a step's loss. A module, since DDP must see every weight used in one call."""

    def __init__(self, model: Model, team: Team) -> None:
        super().__init__()
        self.model, self.team = model, team

    def forward(self, objectives: Sequence[Objective], groups: Sequence[Sequence[Example]]) -> Tensor:
        # A process with no share must still take part in the exchange of gradients: it reads an example for nothing.
        shares = [self.team.share(group) or group[:1] for group in groups]
        samples = [
            [sample for example in share for sample in objective.samples(example)]
            for objective, share in zip(objectives, shares, strict=True)
        ]
        out = self.model(pack_examples(list(chain(*samples)), self.model.config.shared_frame))
        losses, start = [], 0
        for objective, group, share, own in zip(objectives, groups, shares, samples, strict=True):
            whole = group if self.team.size > 1 else None
            loss = objective.loss(self.model, out.select(start, start + len(own)), share, whole)
            losses.append(loss if self.team.rank < len(group) else loss * 0)
            start += len(own)
        return torch.stack(losses).mean()


def _learning(model: Model) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]


class Stepper:
    """Takes optimiser steps. Nothing in one waits for the device."""

    def __init__(self, model: Model, schedule: Schedule, steps: int, batch_tokens: int) -> None:
        device = model.device
        self.precision = choose_precision(schedule.precision, device)
        worth_compiling = uses_triton(device) and steps >= _STEPS_WORTH_COMPILING
        compile = worth_compiling if schedule.compile is None else schedule.compile
        self.team, self.seed = current_team(), schedule.seed
        self.model = training_twin(model, self.precision, compile, batch_tokens // self.team.size)
        self.loss = self.team.replicate(_Loss(self.model, self.team))
        self.weights = _learning(model)
        self.memory = schedule.averaging * steps  # of the running mean, in steps
        self.kept = copy.deepcopy(model) if self.memory > 1 else model  # the weights to validate and to keep
        self.means = _learning(self.kept) if self.memory > 1 else []
        dtype = torch.bfloat16 if choose_precision("auto", device) == "bf16" else torch.float32
        self.optimizers = create_optimizers(model, schedule, dtype)
        self.schedulers = [LambdaLR(optimizer, lambda step: pace(step, steps)) for optimizer in self.optimizers]
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")

    def step(self, objectives: Sequence[Objective], groups: Sequence[Sequence[Example]]) -> Tensor:
        """Learn from one group of examples for each objective, all in one batch. Returns the loss."""
        self._seed_dropout()
        with autocast(self.precision, self.model.device):
            loss = self.loss(objectives, groups)
        self.scaler.scale(loss * self.team.size).backward()  # DDP takes the mean of the parts
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        for optimizer, scheduler in zip(self.optimizers, self.schedulers, strict=True):
            self.scaler.step(optimizer)
            optimizer.zero_grad()
            scheduler.step()
        self.scaler.update()
        if self.means:
            with torch.no_grad():
                torch._foreach_lerp_(self.means, self.weights, 1 / min(self.memory, self.schedulers[0].last_epoch))
        return self.team.sum(loss.detach())

    def state(self) -> dict[str, Any]:
        """Return all that the next step depends on, but for its batch."""
        return {
            "weights": [weight.detach() for weight in self.weights + self.means],
            "parts": [part.state_dict() for part in self._stateful()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        with torch.no_grad():
            for weight, saved in zip(self.weights + self.means, state["weights"], strict=True):
                weight.copy_(saved)
        for part, saved in zip(self._stateful(), state["parts"], strict=True):
            if saved:  # a loss scaler has no state unless the precision was fp16
                part.load_state_dict(saved)

    def _seed_dropout(self) -> None:
        """Derive the random state from the step, so that a checkpoint holds none and suits any number of processes."""
        entropy = [self.seed, self.schedulers[0].last_epoch, self.team.rank]
        seed, device = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]), self.model.device
        (torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator).manual_seed(
            seed
        )

    def _stateful(self) -> list[Any]:
        return [*self.optimizers, *self.schedulers, self.scaler]
