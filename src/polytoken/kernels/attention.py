"""Packed attention with a distance bias and a relation bias."""

from torch import Tensor

from polytoken.kernels.plan import Plan
from polytoken.kernels.reference import attention_reference


def attention(q: Tensor, k: Tensor, v: Tensor, plan: Plan, **parameters: Tensor | None) -> Tensor:
    return attention_reference(q, k, v, plan.lo, plan.hi, **plan.structure, **parameters)
