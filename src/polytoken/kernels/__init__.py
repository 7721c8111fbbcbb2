"""The operators that the backbone runs on. They know no domain."""

from polytoken.kernels.attention import attention
from polytoken.kernels.dispatch import backend
from polytoken.kernels.norm import add_norm, add_norm_reference
from polytoken.kernels.plan import Plan, plan_attention
from polytoken.kernels.reference import attention_reference
from polytoken.kernels.transfer import bucket

__all__ = [
    "Plan",
    "add_norm",
    "add_norm_reference",
    "attention",
    "attention_reference",
    "backend",
    "bucket",
    "plan_attention",
]
