"""Sampling ordered ids from a causal model, with a KV cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from polytoken.batch import pack
from polytoken.kernels.linear import linear
from polytoken.layers.cache import KVCache
from polytoken.models.model import Model
from polytoken.tokens import TokenSet


@dataclass(frozen=True, kw_only=True)
class Sampling:
    temperature: float = 1.0  # 0 takes the likeliest id
    top_k: int | None = None
    top_p: float = 1.0
    banned: Sequence[int] = ()

    def __post_init__(self) -> None:
        if not (self.temperature >= 0 and 0 < self.top_p <= 1 and (self.top_k is None or self.top_k >= 1)):
            raise ValueError("sampling needs temperature >= 0, top_k >= 1 and 0 < top_p <= 1")

    def draw(self, logits: Tensor, generators: Sequence[torch.Generator]) -> list[int]:
        """Draw an id from each row of `logits` [B, vocabulary], with that row's own generator."""
        if self.banned:
            logits = logits.index_fill(1, torch.tensor(self.banned, device=logits.device), -math.inf)
        if self.temperature == 0:
            return logits.argmax(1).tolist()
        best, ids = logits.float(), None
        if self.top_k is not None or self.top_p < 1:
            best, ids = best.topk(min(self.top_k or best.shape[1], best.shape[1]))
        totals = ((best - best.amax(1, keepdim=True)) / self.temperature).softmax(1).cumsum(1)
        # The mass of the fewest ids that reach `top_p`, and then the id at a random point of it.
        mass = totals.gather(1, torch.searchsorted(totals, totals[:, -1:] * self.top_p))
        points = 1 - torch.stack([torch.rand(1, generator=generator) for generator in generators])
        chosen = torch.searchsorted(totals, points.to(mass.device) * mass)
        return (chosen if ids is None else ids.gather(1, chosen))[:, 0].tolist()


class Decoder:
    """Reads prompts, and then one more id of each at a time. Each call returns the next logits, [B, vocabulary]."""

    def __init__(self, model: Model, domain: str, samples: int, capacity: int) -> None:
        self.model, self.domain, self.capacity = model, domain, capacity
        self.table = model.next_token_table(domain)
        self.cache = KVCache(model.config.backbone, samples, capacity, self.table)
        self.ids, self.slots = torch.zeros(2, samples, dtype=torch.int64, device=model.device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self.reach = 0

    def read(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        sets = [
            TokenSet(domain=self.domain, ids=torch.tensor(ids), positions=torch.arange(len(ids))) for ids in prompts
        ]
        out = self.model(pack(sets), self.cache)
        self.slots.copy_(out.lengths)
        self.reach = int(out.lengths.max())
        return linear(out.tokens[out.lengths.cumsum(0) - 1], self.table)

    def step(self, ids: Sequence[int]) -> Tensor:
        self.ids.copy_(torch.tensor(ids))
        self.reach += 1
        if self.model.device.type != "cuda":
            logits = self._logits(self.reach)
        else:  # launching a small model's kernels one by one takes longer than running them
            if self.graph is None:
                self.graph = self._capture()
            self.graph.replay()
            logits = self.captured
        self.slots += 1
        return logits

    def _logits(self, reach: int) -> Tensor:
        layers = self.cache.for_step(self.slots, reach, self.model.config.layouts[self.domain].window)
        tokens = self.model.decode(self.domain, self.ids, self.slots, layers)
        return linear(tokens, self.table)

    def _capture(self) -> torch.cuda.CUDAGraph:
        """Record a step over the whole capacity, so that its shapes never change. Repeating a step is harmless."""
        with torch.cuda.device(self.model.device):
            graph, aside = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            aside.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(aside):
                self._logits(self.capacity)  # kernels compile and allocate on their first call
            torch.cuda.current_stream().wait_stream(aside)
            with torch.cuda.graph(graph):
                self.captured = self._logits(self.capacity)
        return graph


@torch.inference_mode()
def continue_ids(
    model: Model,
    domain: str,
    prompts: Sequence[Sequence[int]],
    count: int,
    context: int,
    sampling: Sampling,
    generators: Sequence[torch.Generator],
) -> Iterator[list[int]]:
    """Yield the next id of every prompt, `count` times. A text that fills `context` goes on from its later half."""
    texts = [list(prompt) for prompt in prompts]
    decoder = Decoder(model, domain, len(texts), min(context, max(map(len, texts)) + count))
    for step in range(count):
        if step and max(map(len, texts)) <= context:
            logits = decoder.step([text[-1] for text in texts])
        else:
            texts = [text if len(text) <= context else text[-(context + 1) // 2 :] for text in texts]
            logits = decoder.read(texts)
        drawn = sampling.draw(logits, generators)
        for text, id in zip(texts, drawn, strict=True):
            text.append(id)
        yield drawn
