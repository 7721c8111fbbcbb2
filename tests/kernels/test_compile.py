"""What the interpreter cannot show: that the kernels compile for real devices, and that nothing needs Triton."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "kernels_compile.py"


def python(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


@pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")
def test_bfloat16_kernels_compile_and_fit_small_cards():
    rows = [line.strip("| ").split(" | ") for line in python(SCRIPT, "--quick").splitlines() if line.startswith("| sm")]
    for target in ("sm_80", "sm_90"):
        kernels = {row[2] for row in rows if row[0] == target}
        assert kernels == {"_fill_masks", "_forward", "_backward_queries", "_backward_keys", "_backward"}
    assert all(int(spilled) <= 256 and int(shared) <= 99 * 1024 for *_, spilled, shared in rows)


def test_a_cpu_needs_neither_triton_nor_the_compiler():
    code = """
import sys
sys.modules["triton"] = None
import torch
from polytoken.kernels import add_norm, attention, plan_attention
x = torch.ones(2, 1, 4, requires_grad=True)
out = attention(x, x, x, plan_attention(torch.tensor([0, 0]), torch.tensor([1, 2])))
add_norm(out, x, torch.ones(4))[0].sum().backward()
print(x.grad.shape, "torch._dynamo" in sys.modules)
"""
    assert python("-c", code) == "torch.Size([2, 1, 4]) False\n"
