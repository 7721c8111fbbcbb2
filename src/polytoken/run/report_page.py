"""`report.html`: how a run trained and where it errs, as one page that loads nothing."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polytoken.files import written_whole
from polytoken.progress import Reporter
from polytoken.run import storage
from polytoken.run.mistakes import mistakes, weakest
from polytoken.run.preparation import Prepared
from polytoken.run.quoting import Quoter
from polytoken.run.run import Run
from polytoken.training.metrics import format_metrics
from polytoken.training.objectives import Supervised
from polytoken.training.objectives.supervised import Answers
from polytoken.views import charts
from polytoken.views.markup import Markup, page, table, tag
from polytoken.views.picture import flowed

MOST_SKIPPED, MOST_TARGETS, MOST_CURVES = 200, 6, 12
_PAGE_WIDTH = 940


def write_page(
    folder: Path, run: Run, scope: str, prepared: Prepared, answers: Mapping[str, Sequence[Answers]], reporter: Reporter
) -> None:
    """Write the page of a run that is already saved. `answers` are a supervised run's, by held-out split."""
    try:
        free = [path for name in storage.PAGES if not (path := folder / name).exists() or storage.is_page(path)]
        if not free:
            raise FileExistsError(f"{' and '.join(storage.PAGES)} are both your own files")
        title = "Training report: " + ", ".join(list(run.report["tasks"])[:MOST_TARGETS])
        content = page(title, _parts(title, run, scope, prepared, answers), storage.PAGE_MARK)
        with written_whole(free[0]) as scratch:
            scratch.write_bytes(content)
        reporter.say(f"The report is in {free[0]}")
    except Exception as error:  # whatever the fault, the caller must still get the trained run
        warnings.warn(f"the run is saved in {folder}, but without its report page: {error!r:.300}", stacklevel=2)


def _parts(
    title: str, run: Run, scope: str, prepared: Prepared, answers: Mapping[str, Sequence[Answers]]
) -> Iterator[Markup]:
    report, quoter = run.report, Quoter(prepared)
    yield tag("h1", title)
    yield tag("p", "This page quotes rows of the data. Leave it out when you share the run without the data.")
    yield table([], _facts(run))

    yield tag("h2", "Scores")
    yield from _scores(report)
    yield tag("h2", "Curves")
    yield from _curves(report, scope)

    if split := next((name for name in ("test", "valid") if name in report["scores"]), None):
        if isinstance(prepared.objective, Supervised):
            known = [(t, found) for t, found in zip(run.targets, answers[split], strict=True) if len(found.truth)]
            for target, found in known[:MOST_TARGETS]:
                yield tag("h2", f"{target.name} on the {split} split")
                yield from mistakes(target, found, split, quoter)
            if len(known) > MOST_TARGETS:
                yield tag("p", f"The mistakes on {len(known) - MOST_TARGETS:,} more targets are left out.")
        else:
            yield tag("h2", f"The worst examples of the {split} split")
            yield from weakest(run.model, prepared, split, quoter)

    yield tag("h2", "Rows skipped")
    rows = sorted(prepared.skipped)
    more = f" The first {MOST_SKIPPED} are listed, and report.json has every index." * (len(rows) > MOST_SKIPPED)
    yield tag("p", f"{len(rows):,} of {len(prepared.source.table):,}.{more}" if rows else "None.")
    if rows:
        listed = ((quoter.place(row), quoter.cause(row, prepared.skipped[row])) for row in rows[:MOST_SKIPPED])
        yield table(["Where", "Why"], listed)


def _facts(run: Run) -> Iterator[tuple[str, str]]:
    report, shape = run.report, run.model.config.backbone
    tasks = [f"{name}: {how}" for name, how in report["tasks"].items()]
    yield "Inputs", ", ".join(f"{spec.column} ({spec.domain})" for spec in run.reader.inputs)
    yield (
        "Task",
        "\n".join(tasks[:MOST_TARGETS] + [f"{len(tasks) - MOST_TARGETS:,} more"] * (len(tasks) > MOST_TARGETS)),
    )
    yield "Examples", ", ".join(f"{count:,} {split}" for split, count in report["examples"].items())
    for split, rows in report["also_in_train"].items():
        if rows:
            yield "Copies", f"{len(rows):,} {split} rows have an input that also trains, which flatters their score"
    size = f"{sum(weight.numel() for weight in run.model.parameters()):,} weights, depth {shape.depth}"
    yield (
        "Model",
        f"{size}, width {shape.width}" + f"; {len(run.models)} models, curves of the first" * (len(run.models) > 1),
    )
    yield "Training", f"{report['steps']:,} steps in {report['seconds']:,.1f} s on {report['device']}"


def _scores(report: Mapping[str, Any]) -> Iterator[Markup]:
    def shown(metric: str, scores: Mapping[str, float]) -> str:
        return format_metrics({metric: scores[metric]}).removeprefix(f"{metric} ") if metric in scores else ""

    rows = [
        (split, name, metric, tag("b", shown(metric, own)), shown(metric, report["baseline"][split].get(name, {})))
        for split in reversed(report["scores"])
        for name, own in report["scores"][split].items()
        for metric in own
    ]
    if rows:
        yield table(["Split", "Of", "Measure", "This run", "Baseline"], rows)
    baseline = "The baseline is a plain guess, such as the training mean or the class frequencies."
    yield tag("p", baseline if rows else "No rows were held out, so there is no score.")


def _curves(report: Mapping[str, Any], scope: str) -> Iterator[Markup]:
    history, kept = report["history"], report["kept_step"]
    steps = [check["step"] for check in history]
    curves = [
        charts.curve(
            "training loss" + ", all data sets" * bool(scope), steps, [check["loss"] for check in history], kept
        )
    ]
    own = {name.removeprefix(scope): own for name, own in history[-1]["valid"].items() if name.startswith(scope)}
    wanted, several = [(name, metric) for name, metrics in own.items() for metric in metrics], len(own) > 1
    for name, metric in wanted[: MOST_CURVES - 1]:
        values = [check["valid"].get(scope + name, {}).get(metric, np.nan) for check in history]
        baseline = report["baseline"].get("valid", {}).get(name, {}).get(metric)
        curves.append(charts.curve(f"valid {metric}" + f", {name}" * several, steps, values, kept, baseline))
    yield flowed(curves, _PAGE_WIDTH).svg()
    left_out = f" {len(wanted) + 1 - len(curves):,} more curves are left out." * (len(wanted) >= MOST_CURVES)
    yield tag("p", f"The ring marks step {kept:,}, whose weights were kept.{left_out}")
