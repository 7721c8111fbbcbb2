"""Where a run errs on held-out rows: a confusion matrix or a parity plot, and the worst examples."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from polytoken.datasets.examples import Example
from polytoken.datasets.targets import UNSEEN_CLASS, Target
from polytoken.models.model import Model
from polytoken.run.preparation import Prepared
from polytoken.run.quoting import Quoter, excerpt
from polytoken.training.inference import infer
from polytoken.training.objectives import Contrastive, Seq2Seq
from polytoken.training.objectives.supervised import Answers
from polytoken.views import charts
from polytoken.views.lettering import cells
from polytoken.views.markup import Markup, table, tag
from polytoken.views.picture import Picture, framed

WORST, MOST_CLASSES = 8, 20
_MOST_TRIED, _TOKENS_TRIED, _MOST_WRITTEN = 32, 6144, 5
_UNSEEN = "(never trained)"


def mistakes(target: Target, answers: Answers, split: str, quoter: Quoter) -> Iterator[Markup]:
    """Show a supervised run's mistakes, from the answers that it was scored on."""
    truth, predicted, weights, owners = answers
    if target.classes is None:
        yield framed(charts.parity(truth, predicted)).svg()
        errors = abs(predicted - truth)
    elif target.multilabel:
        yield from _by_label(target, truth[:, :-1], predicted > 0.5)
        wrong = (truth[:, :-1] != (predicted > 0.5)).any(1) | truth[:, -1]
        errors = wrong * (abs(truth[:, :-1] - predicted).sum(1) + truth[:, -1])
    else:
        truth, chosen = truth.astype(np.int64), predicted.argmax(1)
        yield framed(_confusion(target, truth, chosen, weights)).svg()
        doubt = 2 - np.where(truth == UNSEEN_CLASS, 0, predicted[np.arange(len(truth)), truth])
        errors = (truth != chosen) * (1 if target.per_token else doubt)
    if target.per_token:
        counts = np.bincount(owners, weights)
        errors, owners = np.bincount(owners, errors * weights) / counts.clip(1), np.arange(len(counts))

    def verdict(index: int) -> list[str]:
        if target.per_token:
            return [f"{counts[index]:,.0f}", f"{errors[index]:{'.4g' if target.classes is None else '.1%'}}"]
        if target.classes is None:
            return [f"{truth[index]:.5g}", f"{predicted[index]:.5g}"]
        if target.multilabel:
            sets = np.flatnonzero(truth[index]), np.flatnonzero(predicted[index] > 0.5)
            return [excerpt(", ".join(_name(target, label) for label in labels.tolist())) or "none" for labels in sets]
        return [_name(target, truth[index]), f"{_name(target, chosen[index])} ({predicted[index].max():.0%})"]

    worst = [index for index in np.argsort(-errors, kind="stable")[:WORST].tolist() if errors[index] > 0]
    header = ["Elements", "Wrong" if target.classes else "Mean error"] if target.per_token else ["True", "Predicted"]
    rows = [(quoter.example(split, owners[index]), *verdict(index)) for index in worst]
    yield tag("h3", "The worst examples")
    yield table(["Input", *header], rows) if rows else tag("p", "None is wrong.")


def _name(target: Target, number: int) -> str:
    assert target.classes is not None
    return excerpt(str(target.classes[number])) if 0 <= number < target.outputs else _UNSEEN


def _confusion(target: Target, truth: np.ndarray, chosen: np.ndarray, weights: np.ndarray) -> Picture:
    truth, wrong = truth % (target.outputs + 1), weights * (truth != chosen)  # a class that never trained goes last
    present = np.union1d(truth, chosen)
    blame = np.bincount(np.concatenate([truth, chosen]), np.tile(wrong, 2))[present]
    shown = np.sort(present[np.argsort(-blame, kind="stable")[:MOST_CLASSES]])
    place = np.full(target.outputs + 1, len(shown))
    place[shown] = np.arange(len(shown))
    counts = np.zeros((len(shown) + 1,) * 2)
    np.add.at(counts, (place[truth], place[chosen]), weights)
    others = len(shown) < len(present)
    counts = counts[:-1, : len(shown) + others]

    names = columns = [_name(target, number) for number in shown.tolist()]
    side = max(44, 12 + 6.5 * max(map(cells, names)))
    if side * (len(names) + others) > 700:
        columns = [str(number + 1) for number in range(len(names))]
        names, side = [f"{number}. {name}" for number, name in zip(columns, names, strict=True)], 32
    texts = [[f"{count:.0f}" if count else "" for count in row] for row in counts]
    side = max(side, 4 + 6 * len(f"{counts.max():.0f}"))
    shares = np.sqrt(counts / counts.sum(1, keepdims=True).clip(1)) * (1 - 2 * np.eye(*counts.shape))
    drawn = charts.shaded_table(names, [*columns, *["other"] * others], shares, texts, side)
    note = "A row is a true class, and a column a predicted one. Colour is the share of the row; orange is wrong."
    most = f"The {len(shown)} most confused of {len(present):,} classes are shown."
    return replace(drawn, notes=[note, *[most] * others])


def _by_label(target: Target, truth: np.ndarray, chosen: np.ndarray) -> Iterator[Markup]:
    counts = np.stack([(truth & chosen), (truth & ~chosen), (~truth & chosen), ~(truth | chosen)], 2).sum(0)
    shown = np.sort(np.argsort(-counts[:, 1:3].sum(1), kind="stable")[:MOST_CLASSES])
    rows = ([_name(target, label), *(f"{count:,}" for count in counts[label])] for label in shown.tolist())
    yield table(["Label", "Found", "Missed", "Wrongly given", "Rightly absent"], rows)
    if len(shown) < target.outputs:
        yield tag("p", f"The {len(shown)} of {target.outputs:,} labels with the most mistakes are shown.")


def weakest(model: Model, prepared: Prepared, split: str, quoter: Quoter) -> Iterator[Markup]:
    """Show the worst examples of another objective. It scored them only together, so a few are scored again."""
    objective, examples = prepared.objective, prepared.examples[split]

    def shortfall(example: Example) -> float:
        if isinstance(objective, Contrastive):
            first, second = next(infer(model, [example], objective.samples))[1].pooled
            return 1 - float(first @ second)
        return objective.shortfall(objective.score(model, [example]))

    losses, room = {}, _TOKENS_TRIED
    for index in np.random.default_rng(0).permutation(len(examples))[:_MOST_TRIED].tolist():
        if 1 < len(examples[index]) <= room:
            losses[index], room = shortfall(examples[index]), room - len(examples[index])
    worst = sorted(losses, key=losses.__getitem__, reverse=True)[:WORST]
    header = ["Input", "1 - cosine" if isinstance(objective, Contrastive) else "Loss"]
    texts = [list[str]() for _ in worst]
    if isinstance(objective, Seq2Seq):
        chosen = [examples[index] for index in worst[:_MOST_WRITTEN]]
        wanted = objective.wanted(chosen)
        texts = [list(map(excerpt, pair)) for pair in zip(wanted, objective.write(model, chosen), strict=True)]
        header += ["True", "Written"]
    rows = [(quoter.example(split, i), f"{losses[i]:.2f}", *own) for i, own in zip(worst, texts, strict=False)]
    if rows:
        yield table(header, rows)
    if len(losses) < len(examples):
        yield tag("p", f"Only {len(losses):,} of the {len(examples):,} examples were looked at, drawn at random.")
