"""What one batch's attention needs, worked out once and shared by every layer."""

from typing import Any, NamedTuple

from torch import Tensor


class Plan(NamedTuple):
    lo: Tensor
    hi: Tensor
    structure: dict[str, Tensor]


def plan_attention(
    lo: Tensor, hi: Tensor, keys: int | None = None, *, device: Any = "cpu", padded: bool = False, **structure: Any
) -> Plan:
    return Plan(lo.to(device), hi.to(device), {name: x.to(device) for name, x in structure.items() if x is not None})
