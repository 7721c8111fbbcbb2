"""Writing a text that answers inputs of any domain: a translation, a caption."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from polytoken.batch import pack
from polytoken.datasets.examples import Example
from polytoken.datasets.sampling import batches
from polytoken.kernels.cross_entropy import linear_cross_entropy
from polytoken.kernels.transfer import upload
from polytoken.models.generation import Prompt, id_set, prompts_at_once, search_ids
from polytoken.models.model import Model, Output
from polytoken.tokenizers.text import Vocabulary
from polytoken.tokens import TokenSet
from polytoken.training.inference import infer
from polytoken.training.metrics import Metrics
from polytoken.training.objectives.objective import Objective, Scores

BEAMS = 4
_PROMPT_TOKENS_AT_ONCE = 8192
_REQUESTS = (
    "Describe it.",
    "What is this?",
    "Write a caption:",
    "Tell me what you see",
    "Name it, please.",
    "这是什么？",
)
_ASKED_SHARE = 0.3


@dataclass(frozen=True)
class Answer:
    """The column of text that a run writes."""

    name: str
    longest: int  # tokens, unless the caller asks for another limit


def answered(sets: Sequence[TokenSet], marks: str, vocabulary: Vocabulary) -> Example:
    """Return an example whose answer is the first of `sets`, which was tokenized with the option `marks`."""
    ids = np.asarray(sets[0].ids)[:, 0]
    own = ids[marks != "none" : len(ids) - (marks == "both")]
    return Example(sets[1:], answer=marked_answer(own, vocabulary))


def marked_answer(ids: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    return np.concatenate([[vocabulary.lead_in], ids, [vocabulary.end]], dtype=np.int64)


@dataclass(frozen=True)
class Seq2Seq(Objective):
    """The answer goes through the model's decoder; or, where it has none, follows the inputs through the backbone."""

    kind = "seq2seq"
    answer: Answer
    vocabulary: Vocabulary
    decoder: bool
    label_smoothing: float = 0.0

    def pose(self, example: Example, rng: np.random.Generator) -> Example:
        """Where the data has no prompts, sometimes add a request, so that a user's words do not derail the answer."""
        if self.decoder or any(tokens.domain == "text" for tokens in example.sets) or rng.random() >= _ASKED_SHARE:
            return example
        request = self.vocabulary.encode(_REQUESTS[rng.integers(len(_REQUESTS))])
        return replace(example, sets=[*example.sets, id_set(request)])

    def samples(self, example: Example) -> list[Example]:
        return [Example(example.sets if self.decoder else [*example.sets, id_set(_ids(example)[:-1])])]

    def describe(self) -> dict[str, str]:
        return {self.answer.name: "text to write"}

    def loss(
        self, model: Model, out: Output, examples: Sequence[Example], whole: Sequence[Example] | None = None
    ) -> Tensor:
        return self._summed_loss(model, out, examples, self.label_smoothing) / _count(whole or examples)

    def score(self, model: Model, examples: Sequence[Example]) -> Scores:
        with torch.no_grad():
            nats = sum(float(self._summed_loss(model, out, some)) for some, out in infer(model, examples, self.samples))
        return {self.answer.name: {"nats_per_token": nats / _count(examples)}}

    def final_score(self, models: Sequence[Model], examples: Sequence[Example]) -> Scores:
        overlap = _overlap(list(self.write(models[0], examples)), self.wanted(examples))
        return {self.answer.name: self.score(models[0], examples)[self.answer.name] | overlap}

    def baseline(self, train: Sequence[Example], examples: Sequence[Example]) -> Scores:
        seen = np.full(self.vocabulary.size, 0.1)
        for example in train:
            np.add.at(seen, _ids(example)[1:], 1)
        surprise = -np.log(seen / seen.sum())
        nats = sum(float(surprise[_ids(example)[1:]].sum()) for example in examples) / _count(examples)
        ((commonest, _),) = Counter(self.wanted(train[:: max(1, len(train) // 10_000)])).most_common(1)
        overlap = _overlap([commonest] * len(examples), self.wanted(examples))
        return {self.answer.name: {"nats_per_token": nats} | overlap}

    def shortfall(self, scores: Scores) -> float:
        return scores[self.answer.name]["nats_per_token"]

    def write(self, model: Model, examples: Iterable[Example]) -> Iterator[str]:
        """Yield each example's answer, by beam search."""
        vocabulary, longest = self.vocabulary, self.answer.longest
        most = max(prompts_at_once(model, 2 * longest) // BEAMS, 1)
        for batch in batches(examples, len, most, _PROMPT_TOKENS_AT_ONCE):
            prompts = [Prompt([vocabulary.lead_in], example.sets) for example in batch]
            found = search_ids(model.eval(), prompts, longest, BEAMS, vocabulary.ends, vocabulary.unwritten)
            yield from map(vocabulary.decode, found)

    def wanted(self, examples: Sequence[Example]) -> list[str]:
        return [self.vocabulary.decode(_ids(example)[1:]) for example in examples]

    def _summed_loss(self, model: Model, out: Output, examples: Sequence[Example], smoothing: float = 0.0) -> Tensor:
        answers = [_ids(example) for example in examples]
        if self.decoder:
            tokens = model.write(pack([id_set(ids[:-1]) for ids in answers]), out)
        else:
            ends = out.lengths.cumsum(0).tolist()
            rows = np.concatenate([np.arange(end - len(ids) + 1, end) for end, ids in zip(ends, answers, strict=True)])
            tokens = out.tokens.index_select(0, upload(rows, model.device))
        wanted = upload(np.concatenate([ids[1:] for ids in answers]), model.device)
        return linear_cross_entropy(tokens, model.next_token_table("text"), wanted, smoothing)


def _ids(example: Example) -> np.ndarray:
    assert example.answer is not None
    return example.answer


def _count(examples: Sequence[Example]) -> int:
    return sum(len(_ids(example)) - 1 for example in examples)


def _overlap(written: Sequence[str], wanted: Sequence[str]) -> Metrics:
    from sacrebleu import BLEU, CHRF

    # "zh" gives each Chinese character a word of its own, and splits other text by the usual rules.
    bleu = BLEU(tokenize="zh", force=True).corpus_score(written, [wanted]).score
    exact = float(np.mean([a.strip() == b.strip() for a, b in zip(written, wanted, strict=True)]))
    return {"bleu": bleu, "chrf": CHRF().corpus_score(written, [wanted]).score, "exact_match": exact}
