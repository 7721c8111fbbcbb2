"""The kernels and the compiled model against their references, before anything is timed."""

from dataclasses import replace
from functools import partial

import torch

from gpu_sections.harness import DEVICE, DTYPE, PRECISION, TOLERANCE, TOY, Section, require_close
from gpu_sections.workloads import ALL_PAIRS, TREE, Samples
from polytoken.batch import pack
from polytoken.kernels import add_norm, add_norm_reference, attention, attention_reference, plan_attention
from polytoken.layers.config import BackboneConfig
from polytoken.models.model import Model, ModelConfig
from polytoken.models.planning import key_ranges
from polytoken.registry import get_domain
from polytoken.training.acceleration import autocast, training_twin

HEADS = 2
MOLECULES = Samples("molecule", 12, (1, 70), ALL_PAIRS, coords=True)


def with_gradients(forward, leaves, dtype=None):
    leaves = [leaf.detach().to(dtype or leaf.dtype).requires_grad_() for leaf in leaves]
    outputs = forward(*leaves)
    generator = torch.Generator(DEVICE).manual_seed(0)
    upstream = [torch.randn(out.shape, device=DEVICE, generator=generator).to(out.dtype) for out in outputs]
    gradients = torch.autograd.grad(outputs, leaves, upstream, allow_unused=True)
    return [*outputs, *(gradient for gradient in gradients if gradient is not None)]


def against_reference(forward, reference, leaves):
    got, again = with_gradients(forward, leaves), with_gradients(forward, leaves)
    want = with_gradients(reference, leaves, torch.float64)
    worst = max(require_close(*pair) for pair in zip(got, want, strict=True))
    if not all(map(torch.equal, got, again)):
        raise AssertionError("two runs differ")
    return [f"{worst:.1e}"]


def check_attention(samples, width, causal=False, window=None):
    s = pack(samples.make()).structure
    lo, hi = key_ranges(s, {samples.domain: replace(samples.layout(), window=window)}, causal)
    arrays = {"lo": lo, "hi": hi, "coords": s.coords, "edges": s.edges, "relations": s.relations}
    host = {name: torch.from_numpy(array) for name, array in arrays.items() if array is not None}
    plan = plan_attention(**host, device=DEVICE, triton=True)
    placed = {name: tensor.to(DEVICE) for name, tensor in host.items()}
    radii = torch.tensor([1.0, 4.0], device=DEVICE)

    def ours(q, k, v, coefficients, table):
        return [attention(q, k, v, plan, radii=radii, coefficients=coefficients, table=table)]

    def reference(q, k, v, coefficients, table):
        return [attention_reference(q, k, v, **placed, radii=radii.double(), coefficients=coefficients, table=table)]

    qkv = torch.randn(len(lo), 3, HEADS, width, device=DEVICE, dtype=DTYPE).unbind(1)
    bias = torch.randn(HEADS, 4, device=DEVICE), torch.randn(1, HEADS, 16, device=DEVICE)
    return against_reference(ours, reference, [*qkv, *bias])


def check_norm():
    x, residual = torch.randn(2, 5 if TOY else 1001, 768, device=DEVICE)
    return against_reference(add_norm, add_norm_reference, [x.to(DTYPE), residual, torch.randn(768, device=DEVICE)])


def check_graphs():
    """Replays must follow each batch, also where a scene larger than its window calls the backbone twice a step."""
    scenes = Samples("points", 2, (300, 310), coords=True)
    layouts = {"points": replace(get_domain("points").layout(), window=8 if TOY else 256)}
    shape = BackboneConfig(depth=1, width=32 if TOY else 128, heads=HEADS)
    model = Model(ModelConfig(backbone=shape, layouts=layouts)).to(DEVICE)
    twin, errors = training_twin(model, PRECISION, compile=not TOY, batch_tokens=1), []
    direction = torch.randn(shape.width, device=DEVICE)

    def gradients(network, batch):
        with autocast(PRECISION, DEVICE):
            (network(batch).tokens * direction).square().mean().backward()
        found = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
        model.zero_grad()
        return found

    for seed in range(1 if TOY else 6):
        batch = pack(scenes.make(seed))
        errors.append(require_close(gradients(twin, batch), gradients(model, batch), 3 * TOLERANCE))
    return [f"{max(errors):.1e}"]


EXACT = "under 2e-2, and repeatable"
SECTIONS = {
    "check": Section(
        "Correctness",
        "The greatest relative error of the output and of every gradient, against the dense reference in float64. "
        "Two runs must agree bit for bit.",
        ["error"],
        {
            "molecules, both biases, heads of 64": (EXACT, partial(check_attention, MOLECULES, 64)),
            "code, heads of 32": (EXACT, partial(check_attention, Samples("code", 3, (100, 700), TREE), 32)),
            "points in a window, heads of 128": (
                EXACT,
                partial(check_attention, Samples("points", 2, (200, 600), coords=True), 128, window=5 if TOY else 100),
            ),
            "causal text": (EXACT, partial(check_attention, Samples("text", 4, (2, 300)), 64, causal=True)),
            "add + norm + cast": (EXACT, check_norm),
        },
    ),
    "check-graphs": Section(
        "Correctness of CUDA graphs",
        "The greatest relative error of the gradients over six batches, against the same model run eagerly.",
        ["error"],
        {"scenes that call the backbone twice a step": ("under 6e-2", check_graphs)},
    ),
}
