"""`fit`: from the user's data to a trained run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any

import torch

from polytoken.files import as_path
from polytoken.models.model import Model, ModelConfig
from polytoken.progress import Reporter
from polytoken.recipes import Recipe, get_recipe
from polytoken.recipes.text import CONTEXT, NEXT_TOKEN_RECIPE
from polytoken.registry import get_domain
from polytoken.run.arguments import checked
from polytoken.run.destination import Destination
from polytoken.run.preparation import Prepared, prepare_labelled, prepare_running_text
from polytoken.run.run import Run, load
from polytoken.run.settings import Settings, resolve_settings
from polytoken.run.sources import open_source
from polytoken.run.splitting import find_copies
from polytoken.run.storage import check_storable
from polytoken.training.acceleration import choose_device, choose_precision
from polytoken.training.checkpoints import fingerprint
from polytoken.training.loop import train
from polytoken.training.metrics import format_metrics
from polytoken.training.objectives import Supervised

OBJECTIVES = ("supervised", "next")


def fit(
    data: Any,
    *,
    inputs: Mapping[str, str] | None = None,
    domain: str | None = None,
    target: str | Sequence[str] | None = None,
    task: str | None = None,
    objective: str = "supervised",
    split_column: str | None = None,
    group_column: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    preset: str | None = None,
    device: str | torch.device | None = None,
    workers: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a model on a table, a folder of class folders, or running text.

    Args:
        data: A path, a DataFrame, a dict of lists or a list of dicts.
        inputs: For a table, each input column and its domain.
        domain: For a folder, a file of molecules or a file of text, its domain.
        target: The column or columns to predict.
        task: "classification" or "regression", in place of what the target's values suggest.
        objective: "supervised", or "next" to learn to continue text.
        split_column: The column that says train, valid or test. Without one, the rows are split here.
        group_column: A column, such as a patient's id, whose equal values stay on one side of that split.
        out: The folder to save the run in, and its checkpoints meanwhile.
        overwrite: Replace a run that is already in `out`.
        resume: Continue the run in `out`, which must have the same data and settings.
        preset: "tiny", "small" or "base". By default the recipe's own size, which suits a CPU.
        device: By default a CUDA device if there is one.
        workers: The processes that tokenize. By default one, or all cores if the job proves long.
        quiet: Print nothing.
        settings: Tokenizer options and changes to the recipe, such as `hydrogens=True` or `epochs=10`.
    """
    reporter = Reporter(quiet)
    targets = [checked("target", name, str) for name in _listed(target)]
    if inputs is not None and not (isinstance(inputs, Mapping) and inputs):
        raise ValueError(f"inputs maps each column to its domain, as in {{'smiles': 'molecule'}}, not {inputs!r}")
    domains = list(inputs.values()) if inputs else [domain] if domain else []
    chosen = resolve_settings(
        _recipes(domains, objective, targets, task), checked("preset", preset, str | None), settings
    )
    on = choose_device(device)
    choose_precision(chosen.schedule.precision, on)
    if group_column is not None and chosen.split == "scaffold":
        raise ValueError("give either a scaffold split or a group column")
    destination = Destination(None if out is None else as_path(out), overwrite, resume)

    labelled = objective == "supervised"
    source = open_source(
        data,
        inputs=inputs,
        domain=domain,
        targets=targets,
        split_column=split_column,
        group_column=group_column,
        labelled=labelled,
    )
    prepared = (
        prepare_labelled(source, chosen, task, workers, reporter)
        if labelled
        else prepare_running_text(source, chosen, reporter)
    )
    if out is not None:
        check_storable(prepared.reader)
    learnt = prepared.objective.targets if isinstance(prepared.objective, Supervised) else ()
    tasks = {found.name: found.describe() for found in learnt} or {"text": "next token"}
    reporter.say("Task: " + "; ".join(f"{name}: {kind}" for name, kind in tasks.items()))
    reporter.say("Examples: " + ", ".join(f"{len(found):,} {name}" for name, found in prepared.examples.items()))

    copies = find_copies(source, prepared.rows, reporter)

    examples = prepared.examples
    outputs = {found.name: found.outputs for found in learnt}
    config = ModelConfig(
        backbone=chosen.backbone,
        layouts=chosen.layouts(prepared.reader),
        outputs=outputs,
        pooling=chosen.lead.pooling,
        causal=not labelled,
    )
    digest = None if out is None else _fingerprint(config, chosen, prepared)
    if destination.is_finished(digest):
        reporter.say(f"The run in {out} is already finished")
        return load(str(out), device=on)
    checkpoint = destination.checkpoint(digest)
    with torch.random.fork_rng(devices=[on] if on.type == "cuda" else []):  # the caller's random state is left alone
        torch.manual_seed(chosen.schedule.seed)
        model = Model(config).to(on)
        record = train(model, [prepared.job()], chosen.schedule, reporter, checkpoint)

    report = {
        "tasks": tasks,
        **_score(model, prepared, reporter),
        "examples": {name: len(found) for name, found in examples.items()},
        "skipped": prepared.skipped,
        "schedule": asdict(chosen.schedule),
        "augment": chosen.augmenting,
        "label_smoothing": chosen.lead.label_smoothing,
        **record,
        "held_out_rows": {name: prepared.rows[name] for name in ("valid", "test")},
        "also_in_train": copies,
        "fingerprint": digest,
    }
    run = Run(
        model=model, reader=prepared.reader, targets=tuple(learnt), context=None if labelled else CONTEXT, report=report
    )
    if checkpoint is not None:
        run.save(checkpoint.folder, overwrite=overwrite or resume)
        checkpoint.remove()
        reporter.say(f"Saved to {out}")
    return run


def _fingerprint(config: ModelConfig, settings: Settings, prepared: Prepared) -> str:
    choices = [config.to_json(), asdict(settings.schedule), settings.augmenting, settings.lead.label_smoothing]
    sizes = [len(found) for found in prepared.examples.values()]
    return fingerprint([*choices, sizes], chain(*prepared.examples.values()))


def _listed(names: Any) -> list[Any]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(names)
    return [] if names is None else [names]


def _recipes(domains: list[str], objective: str, targets: Sequence[str], task: str | None) -> dict[str, Recipe]:
    if objective not in OBJECTIVES:
        raise ValueError(f"unknown objective {objective!r}; choose from {', '.join(OBJECTIVES)}")
    if not domains:
        raise ValueError("say what the data holds: an input column and its domain for a table, or a folder's domain")
    if objective == "supervised":
        return {get_domain(domain).name: get_recipe(domain) for domain in domains}
    if domains != ["text"] or targets or task:
        raise ValueError(
            "objective 'next' takes one input of the domain text, which may be code or SMILES, and no target or task"
        )
    return {"text": NEXT_TOKEN_RECIPE}


def _score(model: Model, prepared: Prepared, reporter: Reporter) -> dict[str, Any]:
    held_out = {name: found for name, found in prepared.examples.items() if found and name != "train"}
    scores = {name: prepared.objective.score(model, found) for name, found in held_out.items()}
    baseline = {
        name: prepared.objective.baseline(prepared.examples["train"], found) for name, found in held_out.items()
    }
    for split, by_target in scores.items():
        for name, metrics in by_target.items():
            reporter.say(
                f"{split} {name}: {format_metrics(metrics)}  (baseline: {format_metrics(baseline[split][name])})"
            )
    if not scores:
        reporter.say("No rows were held out, so there is no score")
    return {"scores": scores, "baseline": baseline}
