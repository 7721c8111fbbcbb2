"""Sampling ordered ids, or searching for the likeliest, with a KV cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from polytoken.batch import pack
from polytoken.kernels.linear import linear
from polytoken.layers.cache import Context, KVCache
from polytoken.models.model import Model
from polytoken.tokens import TokenSet

_PROMPTS_AT_ONCE, _CACHE_BYTES = 64, 2**31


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
        logits = _without(logits, self.banned)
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


def _without(logits: Tensor, banned: Sequence[int]) -> Tensor:
    return logits.index_fill(1, torch.tensor(banned, device=logits.device), -math.inf) if banned else logits


def id_set(ids: Any, domain: str = "text") -> TokenSet:
    return TokenSet(domain=domain, ids=ids, positions=torch.arange(len(ids)))


class Prompt(NamedTuple):
    ids: Sequence[int]  # the text to go on from; for a model with a decoder, one id
    sets: Sequence[TokenSet] = ()  # what comes before it, of any domain

    def rows(self, model: Model) -> int:
        """Return the places that it takes in the cache."""
        latents = model.config.latents
        return len(self.ids) + (0 if model.decoder else sum(latents.get(t.domain, len(t)) for t in self.sets))


class Decoder:
    """Reads prompts, and then one more id of each at a time. Each call returns the next logits, [B, vocabulary].

    With `copies`, each prompt is read once and then fills that many rows, one after another.
    """

    def __init__(self, model: Model, domain: str, samples: int, capacity: int, copies: int = 1) -> None:
        self.model, self.domain, self.capacity, self.copies = model, domain, capacity, copies
        self.table = model.next_token_table(domain)
        self.cache = KVCache(model.config.backbone, samples * copies, capacity, self.table)
        self.ids, self.slots, self.skipped = torch.zeros(3, samples * copies, dtype=torch.int64, device=model.device)
        self.contexts: Sequence[Context] = ()
        self.graph: torch.cuda.CUDAGraph | None = None
        self.reach = 0

    def read(self, prompts: Sequence[Prompt]) -> Tensor:
        model, shared = self.model, self.model.config.shared_frame
        owners = self.cache.rows // self.copies
        if model.decoder is not None:
            out = model(pack([prompt.sets for prompt in prompts], shared_frame=shared))
            seen = (torch.arange(int(out.lengths.max())) < out.lengths[:, None]).to(model.device)
            padded = pad_sequence(list(out.tokens.split(out.lengths.tolist())), batch_first=True)
            self.contexts = model.decoder.contexts(padded, seen[:, None, None])
            return self.step([id for prompt in prompts for _ in range(self.copies) for id in prompt.ids])
        out = model(pack([[*prompt.sets, id_set(prompt.ids, self.domain)] for prompt in prompts]), self.cache)
        self.slots.copy_(out.lengths.repeat_interleave(self.copies))
        self.skipped.copy_(torch.tensor([self._skipped(prompt) for prompt in prompts]).repeat_interleave(self.copies))
        self.reach = int(out.lengths.max())
        if self.copies > 1:
            self.cache.reorder(owners, self.reach)
        return linear(out.tokens[out.lengths.cumsum(0) - 1], self.table)[owners]

    def _skipped(self, prompt: Prompt) -> int:
        """Return how far positions lag behind slots: a set's latents share one, and sinusoids restart in each set."""
        config = self.model.config
        if not config.backbone.rope:
            return prompt.rows(self.model) - len(prompt.ids)
        return sum(config.latents.get(tokens.domain, 1) - 1 for tokens in prompt.sets)

    def step(self, ids: Sequence[int] | Tensor) -> Tensor:
        self.ids.copy_(torch.as_tensor(ids))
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
        tokens = self.model.decode(self.domain, self.ids, self.slots - self.skipped, layers, self.contexts)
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
    prompts: Sequence[Prompt],
    count: int,
    context: int | None,
    sampling: Sampling,
    generators: Sequence[torch.Generator],
) -> Iterator[list[int]]:
    """Yield the next id of every prompt, `count` times. Ids that fill `context` go on from their later half."""
    texts, capacity = [list(prompt.ids) for prompt in prompts], max(prompt.rows(model) for prompt in prompts) + count
    context = context or capacity
    decoder = Decoder(model, domain, len(texts), min(context, capacity))
    for step in range(count):
        if step and max(map(len, texts)) <= context:
            logits = decoder.step([text[-1] for text in texts])
        else:
            texts = [text if len(text) <= context else text[-(context + 1) // 2 :] for text in texts]
            logits = decoder.read([Prompt(text, prompt.sets) for text, prompt in zip(texts, prompts, strict=True)])
        drawn = sampling.draw(logits, generators)
        for text, id in zip(texts, drawn, strict=True):
            text.append(id)
        yield drawn


@torch.inference_mode()
def search_ids(
    model: Model, prompts: Sequence[Prompt], count: int, beams: int, ends: Sequence[int], banned: Sequence[int] = ()
) -> list[list[int]]:
    """Return each prompt's text of at most `count` ids with the best mean log-probability that beam search finds."""
    samples, device = len(prompts), model.device
    decoder = Decoder(model, "text", samples, max(prompt.rows(model) for prompt in prompts) + count, beams)
    first_rows, stops = torch.arange(samples, device=device)[:, None] * beams, torch.tensor(ends, device=device)
    totals = torch.full((samples, beams), -math.inf, device=device)
    totals[:, 0] = 0  # the other beams begin as copies of it
    lengths, texts = torch.zeros_like(totals), first_rows.new_empty(samples * beams, 0)
    ended = torch.zeros_like(totals, dtype=torch.bool)
    for step in range(count):
        logits = decoder.step(texts[:, -1]) if step else decoder.read(prompts)
        gains, ids = _without(logits.float(), banned).log_softmax(1).view(samples, beams, -1).topk(beams)
        # An ended text keeps one place in the beam, and its score, for as long as nothing beats it.
        gains = torch.where(ended[..., None], (torch.arange(beams, device=device) == 0).log(), gains)
        lengths, candidates = lengths + ~ended, totals[..., None] + gains
        chosen = (candidates / lengths[..., None]).flatten(1).topk(beams).indices
        parents, new = chosen // beams, ids.flatten(1).gather(1, chosen)
        totals, lengths = candidates.flatten(1).gather(1, chosen), lengths.gather(1, parents)
        ended = ended.gather(1, parents) | torch.isin(new, stops)
        rows = (first_rows + parents).flatten()
        texts = torch.cat([texts[rows], new.view(-1, 1)], 1)
        if ended.all():
            break
        decoder.cache.reorder(rows, decoder.reach)
    return [list(takewhile(lambda id: id not in ends, text)) for text in texts[::beams].tolist()]


def prompts_at_once(model: Model, longest: int) -> int:
    """Return how many texts of that many tokens to decode together."""
    shape = model.config.backbone
    each = 8 * (shape.decoder_depth or shape.depth) * shape.key_heads * shape.head_width * longest
    return min(max(_CACHE_BYTES // each, 1), _PROMPTS_AT_ONCE)
