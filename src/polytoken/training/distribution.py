"""Training in several processes under `torchrun`. Alone, a process is a team of one."""

import atexit
import gc
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

_Value = TypeVar("_Value")
_PATIENCE = timedelta(hours=2)  # for a process that is downloading or saving; `torchrun` itself notices a dead one


@dataclass(frozen=True)
class Team:
    """Every process draws the same batch and learns from its own share, so their number does not change the result."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that prints and writes."""
        return self.rank == 0

    def share(self, batch: Sequence[_Value]) -> Sequence[_Value]:
        return batch[self.rank :: self.size]

    def gather(self, value: _Value) -> list[_Value]:
        """Return every process's `value`, once all have come this far."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def agree(self, value: _Value) -> _Value:
        """Return the leader's `value`."""
        return self.gather(value)[0]

    def wait(self) -> None:
        self.gather(None)

    def in_turn(self, work: Callable[[], _Value]) -> _Value:
        """Return `work()`, which the leader does first: it may download what the others then find."""
        if not self.leads:
            self.wait()
        result = work()
        if self.leads:
            self.wait()
        return result

    def sum(self, value: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(value)
        return value

    def replicate(self, module: nn.Module) -> nn.Module:
        """Return `module` with its gradients averaged over the team."""
        if self.size == 1:
            return module
        # A batch may lack a domain or a target, whose weights then get no gradient.
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


def current_team() -> Team:
    return Team(dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else Team()


def join_team(device: torch.device) -> Team:
    """Meet the other processes that `torchrun` started, if there are any."""
    if launched() and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        atexit.register(_leave)
    return current_team()


def _leave() -> None:
    """End the exchange threads while Python still runs; one that outlives it aborts the process."""
    gc.collect()  # a DDP module in a reference cycle would keep them alive
    if dist.is_initialized():
        dist.destroy_process_group()


def launched() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched() and int(os.environ.get("WORLD_SIZE", "1")) > 1
