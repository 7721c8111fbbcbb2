"""A training step as separate operations, each with its real inputs and its least arithmetic and traffic."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from polytoken.batch import Batch
from polytoken.kernels import add_norm, attention
from polytoken.kernels.cross_entropy import linear_cross_entropy
from polytoken.layers.config import ACTIVATIONS
from polytoken.layers.rope import rotate, rotation
from polytoken.models.model import Model
from polytoken.models.planning import key_ranges, plan
from polytoken.training.acceleration import PRECISIONS, autocast

NORM = "add + norm + cast"

# Arithmetic on one element, forward and backward.
_NORM_FLOPS, _ROPE_FLOPS, _SWIGLU_FLOPS, _CLIP_FLOPS, _UPDATE_FLOPS = 14, 6, 14, 3, 12


class Work(NamedTuple):
    """One call of an operation, forward and backward."""

    name: str
    calls: int  # in a step
    run: Callable[[], object]
    flops: float
    bytes: float


def differentiated(
    forward: Callable[..., Any], inputs: Sequence[Tensor], weights: Iterable[Tensor] = ()
) -> tuple[Callable[[], object], int]:
    """Return a function that runs `forward(*inputs)` and its backward pass, and the bytes that must move for it.

    Those are each input, weight and output once, and its gradient once. What is read again is the caller's to add.
    """
    leaves = [*(x.detach().requires_grad_() for x in inputs), *weights]

    def outputs() -> Sequence[Tensor]:
        found = forward(*leaves[: len(inputs)])
        return [found] if isinstance(found, Tensor) else found

    upstream = [torch.randn_like(output) for output in outputs()]
    moved = 2 * sum(x.nbytes for x in (*leaves, *upstream))
    return lambda: torch.autograd.grad(outputs(), leaves, upstream, allow_unused=True), moved


def unfused_add_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """What `add_norm` stands in for: PyTorch's own add, RMSNorm and cast."""
    summed = x + residual
    return nn.functional.rms_norm(summed, weight.shape, weight, 1e-6).to(x.dtype), summed


def norm_work(norm: Callable[..., Any], x: Tensor, residual: Tensor, calls: int = 1) -> Work:
    run, moved = differentiated(norm, [x, residual, residual.new_ones(x.shape[1])])
    return Work(NORM, calls, run, _NORM_FLOPS * x.numel(), moved + residual.nbytes)


def model_work(model: Model, batch: Batch, precision: str) -> Iterator[Work]:
    """Yield the operations of the encoder, the blocks and a language model's loss, in the order that they run."""
    config, backbone, dtype = model.config, model.backbone, PRECISIONS[precision]
    shape, block = config.backbone, backbone.blocks[0]

    def mixed(forward: Callable[..., Any]) -> Callable[..., Any]:
        return autocast(precision, model.device)(forward)

    def random(*size: int) -> Tensor:
        return torch.randn(tokens, *size, device=model.device, dtype=dtype)

    def projection(name: str, *layers: Any) -> Work:
        x, weights = random(layers[0].in_features), [layer.weight for layer in layers]
        run, moved = differentiated(mixed(lambda x: [layer(x) for layer in layers]), [x], weights)
        return Work(name, shape.depth, run, 6 * tokens * sum(map(torch.numel, weights)), moved + x.nbytes)

    with torch.no_grad():
        stream, structure, _ = model._encode(batch)
    tokens = len(stream)
    weights = [*model.encoders.parameters(), *model.resamplers.parameters()]
    run, moved = differentiated(mixed(lambda: model._encode(batch)[0]), [], weights)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model._encode(batch)
    lookups = sum(content.ids.numel() for content in batch.contents.values() if content.ids is not None)
    yield Work("encoder", 1, run, 3 * counter.get_total_flops() + 2 * lookups * shape.width + stream.numel(), moved)

    yield norm_work(add_norm, random(shape.width), stream, 2 * shape.depth + 1)
    yield projection("q, k, v projection", block.get_submodule("attention.qkv"))

    attention_plan, positions = plan(structure, config.layouts, config.causal, model.device)
    if positions is not None and shape.rope:
        turn = rotation(positions, shape.head_width, shape.rope_base)
        qk = random(shape.heads + shape.key_heads, shape.head_width)
        run, moved = differentiated(lambda qk: rotate(qk, turn), [qk])
        yield Work("RoPE", shape.depth, run, _ROPE_FLOPS * qk.numel(), moved + 2 * turn.nbytes)

    def attend(q: Tensor, k: Tensor, v: Tensor, coefficients: Tensor, table: Tensor) -> Tensor:
        return attention(q, k, v, attention_plan, radii=backbone.radii, coefficients=coefficients, table=table)

    qkv = [random(heads, shape.head_width) for heads in (shape.heads, shape.key_heads, shape.key_heads)]
    run, moved = differentiated(attend, [*qkv, backbone.distance_bias[0], model.relation_bias[0][:1]])
    lo, hi = key_ranges(structure, config.layouts, config.causal)
    yield Work("attention", shape.depth, run, 12 * int((hi - lo).sum()) * shape.width, moved * 1.5)
    yield projection("output projection", block.get_submodule("attention.out"))

    *widening, down = block.get_submodule("feed_forward").children()
    yield projection("gate and up projection" if len(widening) == 2 else "up projection", *widening)
    halves, activate = [random(shape.hidden_width) for _ in widening], ACTIVATIONS[shape.activation]
    run, moved = differentiated(lambda x, *up: math.prod(up, start=activate(x)), halves)
    name, moved = "SwiGLU" if len(halves) == 2 else "activation", moved + len(halves) * halves[0].nbytes
    yield Work(name, shape.depth, run, _SWIGLU_FLOPS * halves[0].numel(), moved)
    yield projection("down projection", down)

    domain = next(iter(config.layouts))
    if config.causal and config.layouts[domain].sequential:
        table = model.next_token_table(domain)
        wanted = torch.randint(len(table), (tokens,), device=model.device)
        run, moved = differentiated(mixed(lambda x: linear_cross_entropy(x, table, wanted)), [stream], [table])
        yield Work("next-token loss", 1, run, 6 * tokens * table.numel(), moved)


def optimizer_work(model: Model, optimizers: Iterable[torch.optim.Optimizer]) -> Iterator[Work]:
    weights = list(model.parameters())
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    clip = partial(nn.utils.clip_grad_norm_, weights, 1.0, foreach=True)
    count, size = sum(map(torch.numel, weights)), sum(weight.nbytes for weight in weights)
    yield Work("gradient clipping", 1, clip, _CLIP_FLOPS * count, 3 * size)
    for optimizer in optimizers:
        with FlopCounterMode(display=False) as counter:
            optimizer.step()
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        state = [array for arrays in optimizer.state.values() for array in arrays.values()]
        # The gradients are read; the weights and the state are read and written.
        moved = 3 * sum(weight.nbytes for weight in weights) + 2 * sum(array.nbytes for array in state)
        flops = counter.get_total_flops() + _UPDATE_FLOPS * sum(map(torch.numel, weights))
        yield Work(type(optimizer).__name__, 1, optimizer.step, flops, moved)
