"""From prompts to continuations, as text."""

import codecs
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from polytoken.models.generation import Sampling, continue_ids
from polytoken.models.model import Model
from polytoken.registry import Options
from polytoken.tokenizers.text import Vocabulary

_PROMPTS_AT_ONCE, _CACHE_BYTES = 64, 2**31


class Continuation:
    """Turns one prompt's new ids into text. It holds back half a character, and what may become a stop string."""

    def __init__(self, vocabulary: Vocabulary, stops: Sequence[str]) -> None:
        self.vocabulary, self.stops, self.held, self.done = vocabulary, stops, "", False
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, id: int | None) -> str:
        """Return the text that is now certain. None is the end."""
        if self.done:
            return ""
        self.done = id is None or id in self.vocabulary.ends
        text = self.held + self.decoder.decode(b"" if id is None else self.vocabulary.piece(id), self.done)
        if found := [text.index(stop) for stop in self.stops if stop in text]:
            self.done = True
            return text[: min(found)]
        undecided = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self.stops))
        cut = len(text) if self.done else next(undecided, len(text))
        self.held = text[cut:]
        return text[:cut]


def prompt_ids(prompts: Sequence[str], options: Options, context: int) -> list[list[int]]:
    vocabulary, found = options["vocab"], []
    for index, prompt in enumerate(prompts):
        ids = vocabulary.encode(prompt).tolist()
        # Our own models always trained after the start mark; a pretrained one may never have had it.
        marks = [vocabulary.start] * (not ids or vocabulary.controls is None or options["marks"] != "none")
        if len(marks + ids) > context:
            which = f"prompt {index}" if len(prompts) > 1 else "the prompt"
            raise ValueError(f"{which} has {len(ids):,} tokens; this run reads at most {context - len(marks):,}")
        found.append(marks + ids)
    return found


def pieces_of_text(
    model: Model,
    vocabulary: Vocabulary,
    prompts: Sequence[Sequence[int]],
    count: int,
    context: int,
    sampling: Sampling,
    stops: Sequence[str],
    seed: int | None,
) -> Iterator[tuple[int, str]]:
    """Yield each prompt's index with each new piece of its continuation."""
    seeds = np.random.SeedSequence(seed).generate_state(len(prompts), np.uint64).tolist()
    shape, longest = model.config.backbone, min(context, max(map(len, prompts), default=1) + count)
    each = 8 * shape.depth * shape.key_heads * shape.head_width * longest
    size = min(max(_CACHE_BYTES // each, 1), _PROMPTS_AT_ONCE)
    for first in range(0, len(prompts), size):
        generators = [torch.Generator().manual_seed(own) for own in seeds[first : first + size]]
        texts = [Continuation(vocabulary, stops) for _ in generators]
        steps = continue_ids(model, "text", prompts[first : first + size], count, context, sampling, generators)
        while not all(text.done for text in texts):
            ids: Sequence[int | None] = next(steps, ()) or [None] * len(texts)
            for index, (text, id) in enumerate(zip(texts, ids, strict=True), first):
                if piece := text.add(id):
                    yield index, piece
