"""What `explain` explains for each kind of run: one number, and how to measure it with some tokens hidden."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from polytoken.datasets.examples import Example
from polytoken.datasets.references import token_shares
from polytoken.datasets.tables.table import listed
from polytoken.datasets.targets import Target
from polytoken.run.arguments import checked
from polytoken.run.prompts import expects_start
from polytoken.tokens import TokenSet
from polytoken.training.inference import infer
from polytoken.training.objectives import Seq2Seq, Supervised
from polytoken.training.objectives.seq2seq import marked_answer

if TYPE_CHECKING:
    from polytoken.run.run import Run

_SUREST = 1e-15  # keeps log-odds finite


@dataclass(frozen=True)
class Question:
    sets: Sequence[TokenSet]  # the inputs, whose N tokens are explained
    samples: Sequence[Sequence[TokenSet]]  # all that the backbone reads, which begins with `sets`
    subject: str
    measure: Callable[[np.ndarray], float]  # of the [N] tokens to hide
    readers: Sequence[int] | None = None  # the tokens that the answer is read from, where not from the pooled vector


def ask(run: "Run", x: Any, target: str | None, label: Any, token: int | None) -> Question:
    if run.targets:
        return _prediction(run, run.tokenize(x), _chosen_target(run.targets, target), label, token)
    writes = run.context is not None or run.answer is not None
    for name, value in {"target": target, "token": token, "label": None if writes else label}.items():
        if value is not None:
            raise ValueError(f"{name} does not apply to this run, which predicts no classes or values")
    if writes:
        label = checked("label", label, str | None)
        return _next_token(run, x, label) if run.answer is None else _written(run, run.tokenize(x), label)
    if run.aligned and isinstance(x, Mapping) and len(x) > 1:
        return _likeness(run, run.tokenize(x))
    named = next(iter(x), None) if run.aligned and isinstance(x, Mapping) else None
    return _embedding(run, run.side(named).tokenize(x))


def _chosen_target(targets: Sequence[Target], name: str | None) -> Target:
    for target in targets:
        if name in (None, target.name):
            return target
    raise ValueError(f"this run has no target {name!r}; choose from {listed([target.name for target in targets])}")


def _prediction(run: "Run", sets: list[TokenSet], target: Target, label: Any, token: int | None) -> Question:
    def predict(hidden: np.ndarray | None) -> np.ndarray:
        return next(Supervised([target]).predict(run.models, [Example(sets, hidden=hidden)]))[1][0].mean(0)

    whole, row, where = predict(None), 0, ""
    if target.per_token:
        own = whole[: len(sets[0])]
        unusual = abs(own - target.mean) if target.classes is None else -own[:, np.argmax(target.shares)]
        row = int(unusual.argmax()) if token is None else checked("token", token, int, 0)
        if row >= len(own):
            raise ValueError(f"token must be from 0 to {len(own) - 1:,}, not {row}")
        where = f" at token {row}"
    elif token is not None:
        raise ValueError(f"token does not apply: {target.name} has one answer for a whole sample")
    readers = [row] if target.per_token else None

    if target.classes is None:
        if label is not None:
            raise ValueError(f"label does not apply: {target.name} is a value, not a class")
        # What a kind of token adds by itself is outside the model, and goes when the token is hidden.
        own = token_shares(target, sets[0])
        subject = f"the predicted {target.name}{where} ({whole[row]:.5g})"
        return Question(sets, [sets], subject, lambda hidden: predict(hidden)[row] - own @ hidden[: len(own)], readers)

    names = list(map(str, target.classes))
    if label is not None and str(label) not in names:
        raise ValueError(f"{target.name} has no class {label!r}; choose from {listed(target.classes)}")
    number = int(whole[row].argmax()) if label is None else names.index(str(label))

    def log_odds(hidden: np.ndarray) -> float:
        chances = predict(hidden)[row]
        others = 1 - chances[number] if target.multilabel else np.delete(chances, number).sum()
        return np.log(max(chances[number], _SUREST) / max(others, _SUREST))

    subject = f"the log-odds that {target.name}{where} is {names[number]} ({whole[row, number]:.1%})"
    return Question(sets, [sets], subject, log_odds, readers)


def _pooled(run: "Run", samples: Sequence[Sequence[TokenSet]], hidden: np.ndarray) -> np.ndarray:
    """Return the samples' vectors at unit length."""
    parts = np.split(hidden, np.cumsum([sum(map(len, sets)) for sets in samples])[:-1])
    examples = [Example(sets, hidden=part) for sets, part in zip(samples, parts, strict=True)]
    vectors = np.concatenate([out.pooled.cpu().double().numpy() for _, out in infer(run.model, examples)])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _embedding(run: "Run", sets: list[TokenSet]) -> Question:
    whole = _pooled(run, [sets], np.zeros(sum(map(len, sets)), bool))[0]
    subject = "the cosine of the embedding with that of the whole input"
    return Question(sets, [sets], subject, lambda hidden: _pooled(run, [sets], hidden)[0] @ whole)


def _likeness(run: "Run", sets: list[TokenSet]) -> Question:
    samples = [[tokens] for tokens in sets]
    subject = f"the cosine between {' and '.join(spec.column for spec in run.sides)}"
    return Question(sets, samples, subject, lambda hidden: _pooled(run, samples, hidden).prod(0).sum())


def _next_token(run: "Run", x: Any, label: str | None) -> Question:
    options = run.reader.options["text"]
    vocabulary = options["vocab"]
    marks = "start" if expects_start(options) else "none"
    prompt = {**options, "marks": marks, "limit": None}
    sets = replace(run, reader=replace(run.reader, options={"text": prompt})).tokenize(x)
    if run.context is not None and len(sets[0]) > run.context:
        raise ValueError(
            f"the prompt has {len(sets[0]):,} tokens with its marks; this run reads at most {run.context:,}"
        )

    def chances(hidden: np.ndarray | None) -> np.ndarray:
        last = next(infer(run.model, [Example(sets, hidden=hidden)]))[1].tokens[-1]
        return (run.model.next_token_table("text").detach() @ last).double().log_softmax(0).cpu().numpy()

    if label is not None and not len(vocabulary.encode(label)):
        raise ValueError("label must be a text of at least one token")
    whole = chances(None)
    wanted = int(whole.argmax() if label is None else vocabulary.encode(label)[0])
    subject = f"the log-probability that {vocabulary.labels([wanted])[0]!r} is next ({np.exp(whole[wanted]):.1%})"
    return Question(sets, [sets], subject, lambda hidden: chances(hidden)[wanted], [len(sets[0]) - 1])


def _written(run: "Run", sets: list[TokenSet], label: str | None) -> Question:
    assert run.answer is not None
    vocabulary, model, count = run.reader.options["text"]["vocab"], run.model, sum(map(len, sets))
    objective = Seq2Seq(run.answer, vocabulary, model.decoder is not None)
    text = next(objective.write(model, [Example(sets)])) if label is None else label
    ids = marked_answer(vocabulary.encode(text), vocabulary)
    example = Example(sets, answer=ids)
    (sample,) = objective.samples(example)
    read = len(sample)

    def log_probability(hidden: np.ndarray) -> float:
        _, out = next(infer(model, [replace(sample, hidden=np.pad(hidden, (0, read - count)))]))
        return -float(objective.loss(model, out, [example])) * (len(ids) - 1)

    subject = f"the log-probability of writing {text!r:.200}"
    return Question(sets, [sample.sets], subject, log_probability, range(count, read) or None)
