"""`trace`: the shape of each step of a real forward pass, in the padded form of textbooks."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.batch import pack
from polytoken.layers.config import PRESETS
from polytoken.models.backbone import Stack
from polytoken.models.model import Model, ModelConfig
from polytoken.profiling.stand_ins import stand_in
from polytoken.profiling.subjects import Subject, as_run, positive
from polytoken.registry import Layout, get_domain
from polytoken.tokens import TokenSet

_VOCABULARY, _MOST_VOCABULARY, _MOST_TOKENS = 30_000, 2**20, 2**13
_TOKEN_AXES, _HEAD_AXES, _SCORE_AXES = (
    "batch, tokens, width",
    "batch, heads, tokens, width",
    "batch, heads, queries, keys",
)


class Step(NamedTuple):
    name: str
    shape: tuple[int, ...]  # empty for a heading
    axes: str = ""
    parameters: int = 0


@dataclass(frozen=True)
class Trace:
    steps: tuple[Step, ...]
    parameters: int

    def __str__(self) -> str:
        rows = [("step", "shape", "axes", "parameters")]
        rows += [
            (s.name, str(list(s.shape) or ""), s.axes, f"{s.parameters:,}" * bool(s.parameters)) for s in self.steps
        ]
        rows.append(("total", "", "", f"{self.parameters:,}"))
        name, shape, axes, count = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(f"{a:<{name}}  {b:<{shape}}  {c:<{axes}}  {d:>{count}}".rstrip() for a, b, c, d in rows)


@torch.no_grad()
def trace(
    model: Subject = "classic",
    *,
    batch: int = 2,
    length: int = 8,
    domain: str | None = None,
    vocab: int | None = None,
    classes: int | None = None,
) -> Trace:
    """Pass `batch` random samples through a preset or a run, with `length` tokens of each input, and list each step.

    A preset reads text of `vocab` ids, or `domain`. With `classes`, it is the encoder alone with a head.
    """
    batch, length, run = positive("batch", batch, 2), positive("length", length, 8), as_run(model)
    if batch * length > _MOST_TOKENS:
        raise ValueError(f"{batch:,} samples of {length:,} tokens are past the limit of {_MOST_TOKENS:,} tokens")
    if run is None:
        with torch.random.fork_rng(devices=[]):
            network, domains = Model(_config(str(model), domain or "text", vocab, classes)), [domain or "text"]
    elif (domain, vocab, classes) != (None, None, None):
        raise ValueError("a run has its own domains, vocabulary and classes")
    else:
        network, domains = run.model, [spec.domain for spec in run.side().reader.inputs]
        domains = [name for name in domains if name != "number"] + ["number"] * ("number" in domains)  # one token set
        domains += ["text"] * (run.answer is not None and network.decoder is None)
    config, rng, tracer = network.eval().config, np.random.default_rng(0), _Tracer(batch)

    def random(name: str) -> TokenSet:
        return stand_in(name, config.layouts[name], length, rng)

    with tracer.hooks:
        tracer.watch(network)
        out = network(pack([[random(name) for name in domains] for _ in range(batch)]))
        tokens = network.write(pack([random("text") for _ in range(batch)]), out) if network.decoder else out.tokens
    if network.decoder or config.causal or (run is None and domains == ["text"] and not classes):
        table = network.next_token_table("text")
        tracer.add("logits", tracer.padded(tokens @ table.T), "batch, tokens, vocabulary", [table])
    else:
        own = [network.class_token] if network.class_token is not None else []
        tracer.add(f"pooled ({config.pooling})", out.pooled, "batch, width", own)
    for name, answer in out.answers.items():
        tracer.add(f"head {name}", answer, "batch, outputs", network.head(name).parameters())
    tracer.heading("structural biases and the rest", network.parameters())
    return Trace(tuple(tracer.steps), sum(weight.numel() for weight in network.parameters()))


def _config(preset: str, domain: str, vocab: int | None, classes: int | None) -> ModelConfig:
    if (size := positive("vocab", vocab, _VOCABULARY)) > _MOST_VOCABULARY or (classes or 0) > _MOST_VOCABULARY:
        raise ValueError(f"vocab and classes must be at most {_MOST_VOCABULARY:,}")
    shape, text = PRESETS[preset], {"text": Layout(id_sizes=(size,), axes=1)}
    layouts = text if domain == "text" else {domain: get_domain(domain).layout()}
    if classes is None:
        return ModelConfig(backbone=shape, layouts=layouts | text if shape.decoder_depth else layouts)
    return ModelConfig(
        backbone=replace(shape, decoder_depth=0),
        layouts=layouts,
        outputs={"classes": positive("classes", classes, 2)},
        pooling="class" if preset == "classic" else "mean",
    )


@dataclass
class _Tracer:
    """Lists what modules return. Each weight is counted at the first step that uses it."""

    batch: int
    steps: list[Step] = field(default_factory=list)
    counted: set[Tensor] = field(default_factory=set)
    hooks: ExitStack = field(default_factory=ExitStack)

    def add(self, name: str, x: Tensor | None, axes: str = "", weights: Iterable[Tensor] = ()) -> None:
        new = set(weights) - self.counted
        self.counted |= new
        self.steps.append(Step(name, () if x is None else tuple(x.shape), axes, sum(map(torch.numel, new))))

    def heading(self, name: str, weights: Iterable[Tensor] = ()) -> None:
        self.add(name, None, weights=weights)

    def padded(self, x: Tensor) -> Tensor:
        return x.unflatten(0, (self.batch, -1))

    def watch(self, model: Model) -> None:
        for domain, encoder in zip(model.config.layouts, model.encoders, strict=True):
            self._watch_encoder(domain, encoder)
        for domain, resampler in zip(model.config.latents, model.resamplers, strict=True):
            self._watch_tokens(f"{domain} latents", resampler)
        self._watch_stack("encoder" if model.decoder else "backbone", model.backbone)
        if model.decoder:
            self._watch_stack("decoder", model.decoder)

    def _after(self, module: Any, record: Callable[[Any, Any], None]) -> None:
        self.hooks.enter_context(module.register_forward_hook(lambda _, given, out: record(given, out)))

    def _watch_tokens(self, name: str, module: nn.Module, counted: Iterable[nn.Module | None] = ()) -> None:
        weights = [weight for part in (module, *counted) if part is not None for weight in part.parameters()]
        self._after(
            module,
            lambda _, out: self.add(name, self.padded(out[0] if isinstance(out, tuple) else out), _TOKEN_AXES, weights),
        )

    def _watch_encoder(self, domain: str, encoder: nn.Module) -> None:
        def record(given: Any, out: Tensor) -> None:
            if (ids := given[0].ids) is not None:
                self.add(
                    f"{domain} ids", self.padded(ids.squeeze(1)), "batch, tokens" + ", fields" * (ids.shape[1] > 1)
                )
            if (features := given[0].features) is not None:
                self.add(f"{domain} features", self.padded(features), "batch, tokens, ...")
            self.add("embeddings", self.padded(out), _TOKEN_AXES, encoder.parameters())

        self._after(encoder, record)

    def _watch_stack(self, name: str, stack: Stack) -> None:
        shape, depth, across = stack.config, len(stack.blocks), []
        block: Any = stack.blocks[0]

        def heads(x: Tensor) -> Tensor:
            return self.padded(x).unflatten(2, (-1, shape.head_width)).transpose(1, 2)

        def attend(kind: str, q: Tensor, k: Tensor, projections: Iterable[nn.Module]) -> None:
            self.add(f"  {kind} heads", q, _HEAD_AXES, (w for part in projections for w in part.parameters()))
            if k.shape != q.shape:
                self.add(f"  {kind} keys and values", k, _HEAD_AXES)
            # The kernels never write the scores out, so their shape is that of this product.
            scores = q.to("meta") @ k.to("meta").repeat_interleave(q.shape[1] // k.shape[1], 1).mT
            self.add(f"  {kind} scores", scores, _SCORE_AXES)

        def own(_: Any, qkv: Tensor) -> None:
            self.heading(f"{name} layer 1 of {depth}")
            q, k, _ = heads(qkv).split([shape.heads, shape.key_heads, shape.key_heads], 1)
            attend("self-attention", q, k, [block.attention.qkv])

        self._after(block.attention.qkv, own)
        self._watch_tokens("  self-attention output", block.attention, [block.attention_norm])
        if (cross := block.cross_attention) is not None:
            self._after(cross.kv, lambda _, kv: across.append(heads(kv).chunk(2, 1)[0]))
            self._after(cross.q, lambda _, q: attend("cross-attention", heads(q), across.pop(), [cross.q, cross.kv]))
            self._watch_tokens("  cross-attention output", cross, [block.cross_norm])
        self._watch_tokens("  feed-forward", block.feed_forward.up, [block.feed_forward.gate])
        self._watch_tokens("  feed-forward output", block.feed_forward, [block])
        later = f"{name} layers 2 to {depth}, norms" if depth > 1 else f"{name} norms"
        self._watch_tokens(later, stack.output_norm or stack.norm, stack.children())
