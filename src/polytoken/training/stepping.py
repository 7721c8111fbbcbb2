"""One optimiser step, and the state that carries from each to the next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from polytoken.batch import pack
from polytoken.datasets.examples import Example
from polytoken.kernels.dispatch import uses_triton
from polytoken.models.model import Model
from polytoken.training.acceleration import autocast, choose_precision, training_twin
from polytoken.training.objectives import Objective
from polytoken.training.optimizers import create_optimizers
from polytoken.training.schedule import Schedule, pace

_STEPS_WORTH_COMPILING = 2000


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

    def state(self) -> dict[str, Any]:
        """Return all that the next step depends on, but for its batch."""
        device = self.model.device
        return {
            "weights": [weight.detach() for weight in self.weights],
            "parts": [part.state_dict() for part in self._stateful()],
            "random": {
                device.type: torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()
            },
        }

    def restore(self, state: dict[str, Any]) -> None:
        with torch.no_grad():
            for weight, saved in zip(self.weights, state["weights"], strict=True):
                weight.copy_(saved)
        for part, saved in zip(self._stateful(), state["parts"], strict=True):
            if saved:  # a loss scaler has no state unless the precision was fp16
                part.load_state_dict(saved)
        device = self.model.device
        if (random := state["random"].get(device.type)) is not None:
            torch.cuda.set_rng_state(random, device) if device.type == "cuda" else torch.set_rng_state(random)

    def _stateful(self) -> list[Any]:
        return [*self.optimizers, *self.schedulers, self.scaler]
