"""Sampling ordered ids from a causal model."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from polytoken.batch import pack
from polytoken.models.model import Model
from polytoken.tokens import TokenSet


def sample(logits: Tensor, temperature: float, top_k: int | None, top_p: float, generator: torch.Generator) -> int:
    """Draw one id from `logits` [vocabulary]; at temperature 0, take the likeliest."""
    if temperature == 0:
        return int(logits.argmax())
    best, ids = logits.topk(min(top_k or len(logits), len(logits)))
    chances = ((best - best[0]) / temperature).softmax(0)
    chances[1:] *= chances.cumsum(0)[:-1] < top_p
    return int(ids[torch.multinomial(chances, 1, generator=generator)])


def continue_ids(
    model: Model,
    domain: str,
    prompt: Sequence[int],
    *,
    context: int,
    banned: Sequence[int],
    temperature: float,
    top_k: int | None,
    top_p: float,
    seed: int | None,
) -> Iterator[int]:
    """Yield ids without end, each drawn given the last `context` ones."""
    if temperature < 0 or not 0 < top_p <= 1 or (top_k is not None and top_k < 1):
        raise ValueError("sampling needs temperature >= 0, top_k >= 1 and 0 < top_p <= 1")
    generator = torch.Generator()
    generator.manual_seed(generator.seed() if seed is None else seed)
    ids = list(prompt)
    while True:
        recent = torch.tensor(ids[-context:])
        with torch.inference_mode():
            last = model(pack([TokenSet(domain=domain, ids=recent, positions=torch.arange(len(recent)))])).tokens[-1]
            logits = (model.next_token_table(domain) @ last).float().cpu()
            logits[list(banned)] = -torch.inf
            ids.append(sample(logits, temperature, top_k, top_p, generator))
        yield ids[-1]
