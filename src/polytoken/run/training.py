"""One model, or one ensemble, trained on one or several prepared data sets; and a `Run` for each of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import torch

from polytoken.datasets.lazy import joined
from polytoken.models.model import Model, ModelConfig
from polytoken.models.transfer import transfer
from polytoken.models.tuning import tuning
from polytoken.progress import QUIET, Reporter
from polytoken.recipes.text import CONTEXT
from polytoken.registry import Layout
from polytoken.run.destination import Destination
from polytoken.run.preparation import Divided, DividedRows, Prepared
from polytoken.run.report_page import write_page
from polytoken.run.request import Request
from polytoken.run.run import Run, load
from polytoken.run.running_text import DividedText
from polytoken.run.settings import Settings
from polytoken.run.splitting import find_copies
from polytoken.run.storage import check_storable
from polytoken.training.checkpoints import fingerprint
from polytoken.training.loop import train
from polytoken.training.metrics import format_metrics
from polytoken.training.objectives import NextToken, Seq2Seq, Supervised
from polytoken.training.objectives.supervised import Answers


def train_runs(
    requests: Mapping[str, Request],
    settings: Settings,
    destination: Destination,
    device: torch.device,
    workers: int | None,
    reporter: Reporter,
) -> dict[str, Run]:
    """Return a run for each data set by its name, which is empty where there is only the one of `fit`."""
    if settings.ensemble > 1 and any(request.objective != "supervised" for request in requests.values()):
        raise ValueError("an ensemble averages predictions, so it needs a target")
    if settings.tune == "frozen" and not _has_new_parts(requests, settings):
        raise ValueError("tune='frozen' leaves this objective nothing to learn from text; use 'lora'")
    sets = _prepare(requests, settings, workers, reporter)
    copies = {name: _introduce(name, prepared, reporter) for name, prepared in sets.items()}
    if destination.folder is not None:
        for prepared in sets.values():
            check_storable(prepared.reader)
    config = _config(sets, settings)
    digest = _fingerprint(config, settings, sets) if destination.folder or destination.team.size > 1 else None
    if destination.begin(digest):
        reporter.say(f"The run in {destination.folder} is already finished")
        return {name: load(destination.folder_of(name), device=device) for name in sets}

    models, records = [], []
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):  # the caller's is left alone
        for member in range(settings.ensemble):
            if settings.ensemble > 1:
                reporter.say(f"Model {member + 1} of {settings.ensemble}")
            schedule, jobs = settings.member_schedule(member), [p.job(_scope(name)) for name, p in sets.items()]
            torch.manual_seed(schedule.seed)
            model = Model(config)
            kept = _begin(model, settings, QUIET if member else reporter)
            for job in jobs:
                job.objective.start(model)
            with tuning(model.to(device), settings.tune, settings.rank, kept):
                records.append(train(model, jobs, schedule, reporter, *destination.progress(digest, member)))
            models.append(model)
        own = {name: [_part_for(name, sets[name], settings, model) for model in models] for name in sets}

    runs, answers = {}, {}
    for name, prepared in sets.items():
        scores, answers[name] = _score(name, own[name], prepared, reporter)
        report = {
            "tasks": prepared.objective.describe(),
            **scores,
            "examples": {split: len(found) for split, found in prepared.examples.items()},
            "skipped": sorted(prepared.skipped),
            "schedule": asdict(settings.schedule),
            "augment": settings.augmenting,
            "label_smoothing": prepared.objective.label_smoothing,
            **records[0],
            "seconds": sum(record["seconds"] for record in records),
            "held_out_rows": {split: prepared.rows[split] for split in ("valid", "test")},
            "also_in_train": copies[name],
            "fingerprint": digest,
        }
        reader = replace(prepared.reader, options={**settings.unused_options, **prepared.reader.options})
        context = None
        if isinstance(prepared.objective, NextToken):  # a pretrained model keeps its own
            context = reader.options["text"]["limit"] or CONTEXT
        runs[name] = Run(
            models=tuple(own[name]),
            reader=reader,
            targets=tuple(prepared.objective.targets),
            context=context,
            answer=prepared.objective.answer if isinstance(prepared.objective, Seq2Seq) else None,
            aligned=prepared.objective.kind == "contrastive",
            report=report,
        )

    def describe(name: str) -> None:
        write_page(destination.folder_of(name), runs[name], _scope(name), sets[name], answers[name], reporter)

    destination.finish(runs, describe, reporter)
    return runs


def _has_new_parts(requests: Mapping[str, Request], settings: Settings) -> bool:
    """Return whether there is more to train than a backbone and its encoder of text."""
    headed = any(request.objective in ("supervised", "masked") for request in requests.values())
    known = {"text"} & set(settings.start.config.layouts if settings.start else ())
    return headed or settings.backbone.decoder_depth > 0 or set(settings.options) != known


def _prepare(
    requests: Mapping[str, Request], settings: Settings, workers: int | None, reporter: Reporter
) -> dict[str, Prepared]:
    divided = {name: _divide(request, settings, reporter) for name, request in requests.items()}
    options = {
        domain: settings.fitted_options(domain, joined([found.training_inputs(domain) for found in divided.values()]))
        for domain in settings.options
    }
    return {name: found.prepare(options, workers) for name, found in divided.items()}


def _divide(request: Request, settings: Settings, reporter: Reporter) -> Divided:
    identities = {domain: settings.keyed(domain, recipe.identity) for domain, recipe in settings.recipes.items()}
    source = replace(request.open(), identities=identities)
    first = source.inputs[0]
    if request.objective == "next" or (request.objective == "masked" and first.domain == "text" and first.files):
        return DividedText(source, settings, request.objective == "masked", reporter)
    return DividedRows(source, settings, request.task, request.objective, reporter)


def _begin(model: Model, settings: Settings, reporter: Reporter) -> list[str]:
    """Copy the weights to start from, if there are any, and return the domains whose encoders came with them."""
    if settings.start is None:
        return []
    if new := transfer(settings.start, model, anew=["number"]):  # another table's numbers mean other things
        reporter.say(f"Starting from the given weights, with a new encoder for {', '.join(new)}")
    return [domain for domain in model.config.layouts if domain not in new]


def _scope(name: str) -> str:
    return f"{name}/" if name else ""


def _introduce(name: str, prepared: Prepared, reporter: Reporter) -> dict[str, list[int]]:
    """Say what will be learnt from what, and return the held-out rows whose input also trains."""
    tasks = prepared.objective.describe()
    reporter.say("Task: " + "; ".join(f"{_scope(name)}{what}: {how}" for what, how in tasks.items()))
    reporter.say("Examples: " + ", ".join(f"{len(found):,} {split}" for split, found in prepared.examples.items()))
    for target in prepared.objective.targets:
        if target.imbalanced and not (target.balanced or target.multilabel):
            advice = "set balance to true to weigh the classes alike"
            reporter.say(f"The rarest class of {target.name} has {min(target.shares):.2%} of the labels; {advice}")
    return find_copies(prepared.source, prepared.rows, reporter)


def _config(sets: Mapping[str, Prepared], settings: Settings) -> ModelConfig:
    layouts: dict[str, Layout] = {}
    for name, prepared in sets.items():
        for domain, layout in settings.layouts(prepared.reader).items():
            if layouts.setdefault(domain, layout) != layout:
                raise ValueError(f"the {domain} inputs of {name} have other features than an earlier data set's")
    kinds = {prepared.objective.kind for prepared in sets.values()}
    causal = "next" in kinds or ("seq2seq" in kinds and not settings.backbone.decoder_depth)
    start = settings.start.config if settings.start is not None and settings.start.config.pretrained else None
    if start is not None:
        if causal and not start.causal:
            raise ValueError("only a pretrained language model can go on with objective 'next', or with no decoder")
        if start.causal and "masked" in kinds:
            raise ValueError("a pretrained language model goes on with objective 'next', not 'masked'")
        causal, layouts = start.causal, layouts | {k: start.layouts[k] for k in start.pretrained if k not in layouts}
    return ModelConfig(
        backbone=settings.backbone,
        layouts=layouts,
        outputs={
            head: n for name, found in sets.items() for head, n in found.objective.scoped(_scope(name)).outputs.items()
        },
        pooling=settings.lead.pooling,
        causal=causal,
        unit_length="contrastive" in kinds or (start is not None and start.unit_length),
        untied=start is not None and start.untied,
        pretrained=() if start is None else start.pretrained,
        bias=settings.lead.bias,
        latents=settings.latents,
        shared_frame=settings.shared_frame,
    )


def _fingerprint(config: ModelConfig, settings: Settings, sets: Mapping[str, Prepared]) -> str:
    choices = [config.to_json(), asdict(settings.schedule), settings.augmenting, settings.ensemble]
    choices += [settings.tune, settings.rank]
    choices += [recipe.masked_weight for recipe in settings.recipes.values()]
    data = [
        [
            found.objective.label_smoothing,
            [asdict(target) for target in found.objective.targets],
            list(map(len, found.examples.values())),
        ]
        for found in sets.values()
    ]
    examples = chain.from_iterable(part for found in sets.values() for part in found.examples.values())
    return fingerprint([*choices, data], examples, () if settings.start is None else settings.start.parameters())


def _part_for(name: str, prepared: Prepared, settings: Settings, model: Model) -> Model:
    """Return the shared backbone with one data set's own encoders and heads."""
    if not name:
        return model
    layouts = {domain: model.config.layouts[domain] for domain in (*prepared.reader.options, *model.config.pretrained)}
    part = Model(replace(model.config, layouts=layouts, outputs=prepared.objective.outputs))
    transfer(model, part.to(model.device), _scope(name))
    return part.eval()


def _score(
    name: str, models: Sequence[Model], prepared: Prepared, reporter: Reporter
) -> tuple[dict[str, Any], dict[str, list[Answers]]]:
    """Return the report's scores and baselines, and by split the answers that a supervised run was scored on."""
    objective, examples = prepared.objective, prepared.examples
    held_out = {split: found for split, found in examples.items() if found and split != "train"}
    answers = {}
    if isinstance(objective, Supervised):
        answers = {split: objective.answer(models, found) for split, found in held_out.items()}
        scores = {split: objective.score_answers(found) for split, found in answers.items()}
    else:
        scores = {split: objective.final_score(models, found) for split, found in held_out.items()}
    baseline = {split: objective.baseline(examples["train"], found) for split, found in held_out.items()}
    for split, by_target in scores.items():
        for what, metrics in by_target.items():
            beside = format_metrics(baseline[split].get(what, {}))
            reporter.say(f"{split} {_scope(name)}{what}: {format_metrics(metrics)}  (baseline: {beside})")
    if not scores:
        reporter.say("No rows were held out, so there is no score")
    return {"scores": scores, "baseline": baseline}, answers
