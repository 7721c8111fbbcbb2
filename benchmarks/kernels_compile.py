"""Compile the Triton kernels for GPUs that need not be present, and print what each would use.

    python benchmarks/kernels_compile.py [--quick] [ARCHITECTURE ...]

The kernels are reached through the public functions, so these are the variants that a device would run.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from timing import print_table
from triton.backends.compiler import GPUTarget

from polytoken.kernels import add_norm, attention, plan_attention


def run_attention(dtype, width, lengths, biases):
    lengths = torch.tensor(lengths)
    hi = lengths.cumsum(0).repeat_interleave(lengths)
    parts = {"coords": torch.zeros(len(hi), 3)} if "distance" in biases else {}
    if "frames" in biases:
        parts["frames"] = torch.arange(len(hi)) % 2
    if "relations" in biases:
        parts |= {"edges": torch.tensor([[0], [1]]), "relations": torch.tensor([0])}
    plan = plan_attention(hi - lengths.repeat_interleave(lengths), hi, **parts, triton=True)
    q = torch.zeros(len(hi), 8, width, dtype=dtype, requires_grad=True)
    table = torch.ones(1 if biases == "relations" else 5, 8, 16)  # Triton compiles a count of one separately
    out = attention(q, q[:, :4], q[:, 4:], plan, radii=torch.ones(8), coefficients=torch.ones(8, 4), table=table)
    out.backward(out.detach())


def run_norm(dtype, width, centre):
    x, weight = torch.zeros(64, width, dtype=dtype, requires_grad=True), torch.ones(width)
    outputs = add_norm(x, torch.zeros(64, width), weight, weight if centre else None, centre=centre, triton=True)
    torch.autograd.backward(outputs, [output.detach() for output in outputs])


def cases(quick):
    both = "distance and relations"
    yield run_attention, torch.bfloat16, 64, (40, 100), both
    yield run_norm, torch.bfloat16, 768, True
    if not quick:
        for dtype, widths in ((torch.bfloat16, (24, 128, 256)), (torch.float32, (32, 64, 128, 256))):
            yield from ((run_attention, dtype, width, (40, 100), both) for width in widths)
        for biases in ("none", "distance", "distance in frames", "relations"):
            yield run_attention, torch.bfloat16, 64, (40, 100), biases
        yield from ((run_attention, torch.bfloat16, 64, (length,), both) for length in (16, 32))
        yield from ((run_norm, torch.bfloat16, width, centre) for width in (128, 8192) for centre in (False, True))


def compile_for(architecture, run, *arguments):
    """Return the kernels that `run` would launch."""
    kernels = {}
    launch = triton.JITFunction.run

    def compile_only(self, *args, grid, warmup, **options):
        kernel = launch(self, *args, grid=grid, warmup=True, **options)
        kernels[kernel.hash] = kernel

    target = GPUTarget("cuda", architecture, 32)
    # Triton caches by device, so each architecture poses as one.
    driver = SimpleNamespace(
        get_current_target=lambda: target, get_current_device=lambda: architecture, get_current_stream=lambda _: 0
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    try:
        run(*arguments)
    finally:
        triton.JITFunction.run = launch
    return list(kernels.values())


def resources(kernel):
    """Return registers a thread, bytes a thread spilled to its stack, and bytes of shared memory."""
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "kernel.cubin")
        binary.write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary], text=True)
    return *re.search(r"REG:(\d+) STACK:(\d+)", usage).groups(), kernel.metadata.shared


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", type=int, default=[80, 90])
    parser.add_argument("--quick", action="store_true", help="one attention and one norm")
    options = parser.parse_args()
    rows = [
        (f"sm_{architecture}", " ".join(map(str, arguments)), kernel.name, *resources(kernel))
        for architecture in options.architectures
        for run, *arguments in cases(options.quick)
        for kernel in compile_for(architecture, run, *arguments)
    ]
    print(f"Triton {triton.__version__}")
    print_table(["target", "case", "kernel", "registers", "spilled bytes", "shared bytes"], rows)


if __name__ == "__main__":
    main()
