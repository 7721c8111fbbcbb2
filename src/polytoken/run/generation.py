"""From prompts to continuations, as text."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch

from polytoken.models.generation import Prompt, Sampling, continue_ids, prompts_at_once, search_ids
from polytoken.models.model import Model
from polytoken.run.arguments import checked, texts
from polytoken.tokenizers.text import Vocabulary

_TEMPERATURE, _MOST_BEAMS, _LONGEST_ANSWER = 0.8, 64, 2**16


class Sourced(NamedTuple):
    """A continuation, and what a memory put into its prompt."""

    text: str
    sources: list[Any]  # the memory's hits, best first


class VerificationError(ValueError):
    """No attempt passed the check. `results` has each prompt's text that did pass, or None."""

    def __init__(self, message: str, results: Sequence[str | None] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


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


@dataclass(frozen=True, kw_only=True)
class Writer:
    model: Model
    vocabulary: Vocabulary
    count: int  # the most new tokens
    context: int | None  # past it, a text goes on from its later half
    sampling: Sampling
    beams: int
    stops: Sequence[str]
    seeds: Iterator[int]  # one for each text that is drawn

    def pieces(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, str]]:
        """Yield each prompt's index with each new piece of its continuation."""
        longest = max((prompt.rows(self.model) for prompt in prompts), default=1) + self.count
        size = max(prompts_at_once(self.model, min(self.context or longest, longest)) // self.beams, 1)
        for first in range(0, len(prompts), size):
            some = prompts[first : first + size]
            texts, steps = [Continuation(self.vocabulary, self.stops) for _ in some], self._steps(some)
            while not all(text.done for text in texts):
                ids: Sequence[int | None] = next(steps, ()) or [None] * len(texts)
                for index, (text, id) in enumerate(zip(texts, ids, strict=True), first):
                    if piece := text.add(id):
                        yield index, piece

    def texts(self, prompts: Sequence[Prompt]) -> list[str]:
        found = [""] * len(prompts)
        for index, piece in self.pieces(prompts):
            found[index] += piece
        return found

    def checked_texts(self, prompts: Sequence[Prompt], passes: Callable[[int, str], bool], attempts: int) -> list[Any]:
        """Return each prompt's first text that `passes`, which takes the prompt's index too."""
        attempts = checked("attempts", attempts, int, 1)
        attempts = attempts if self.sampling.temperature else 1  # a search would repeat itself
        found: list[str | None] = [None] * len(prompts)
        tried, last = 0, ""
        while None in found and tried < attempts:
            # Rounds double, since a batch costs little more than one text.
            round = min(max(tried, 1), attempts - tried)
            owners = [index for index, text in enumerate(found) if text is None for _ in range(round)]
            for index, text in zip(owners, self.texts([prompts[index] for index in owners]), strict=True):
                if found[index] is None:
                    found[index], last = (text, last) if passes(index, text) else (None, text)
            tried += round
        if None in found:
            which = f" for {found.count(None)} of {len(found)} prompts" * (len(found) > 1)
            how = f"none of {tried} attempts" if tried > 1 else "no attempt"
            raise VerificationError(f"{how} passed the check{which}; the last was {last!r:.200}", found)
        return found

    def _steps(self, prompts: Sequence[Prompt]) -> Iterator[Sequence[int | None]]:
        model, vocabulary = self.model.eval(), self.vocabulary
        if self.beams > 1:
            if self.context and max(prompt.rows(model) for prompt in prompts) + self.count > self.context:
                raise ValueError(f"with beams, the prompt and max_new_tokens must fit in {self.context:,} tokens")
            return zip_longest(
                *search_ids(model, prompts, self.count, self.beams, vocabulary.ends, vocabulary.unwritten)
            )
        generators = [torch.Generator().manual_seed(next(self.seeds)) for _ in prompts]
        return continue_ids(model, "text", prompts, self.count, self.context, self.sampling, generators)


def create_writer(
    model: Model,
    vocabulary: Vocabulary,
    context: int | None,
    *,
    count: int,
    temperature: float | None,
    top_k: int | None,
    top_p: float,
    beams: int | None,
    stop: str | Sequence[str] | None,
    seed: int | None,
) -> Writer:
    """Check the arguments of `Run.generate`."""
    usual = _TEMPERATURE if beams is None else 0
    beams = checked("beams", 1 if beams is None else beams, int, 1, _MOST_BEAMS)
    if beams > 1 and (temperature or top_k is not None or top_p != 1):
        raise ValueError("beams search for the likeliest text, so they take no temperature, top_k or top_p")
    if "" in (stops := texts("stop", () if stop is None else stop)):
        raise ValueError("a stop string cannot be empty")
    sampling = Sampling(
        temperature=checked("temperature", usual if temperature is None else temperature, float),
        top_k=checked("top_k", top_k, int | None),
        top_p=checked("top_p", top_p, float),
        banned=vocabulary.unwritten,
    )
    return Writer(
        model=model,
        vocabulary=vocabulary,
        count=checked("max_new_tokens", count, int, 0, 2**63 - 1 if context else _LONGEST_ANSWER),
        context=context,
        sampling=sampling,
        beams=beams,
        stops=stops,
        seeds=_seeds(np.random.SeedSequence(checked("seed", seed, int | None))),
    )


def _seeds(sequence: np.random.SeedSequence) -> Iterator[int]:
    given = 0
    while True:  # a longer state begins with the shorter one
        state = sequence.generate_state(2 * given + 64, np.uint64).tolist()
        yield from state[given:]
        given = len(state)
