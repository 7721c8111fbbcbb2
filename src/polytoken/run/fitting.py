"""`fit` and `fit_joint`: from the user's data to trained runs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from polytoken.files import as_path, suffix
from polytoken.progress import Reporter
from polytoken.recipes import Recipe
from polytoken.run.arguments import checked
from polytoken.run.destination import Destination
from polytoken.run.plans import read_plan
from polytoken.run.request import Request
from polytoken.run.run import Run, load
from polytoken.run.settings import resolve_settings
from polytoken.run.training import train_runs
from polytoken.training.acceleration import choose_device, choose_precision
from polytoken.training.distribution import join_team

_Path = str | os.PathLike[str]


def fit(
    data: Any,
    *,
    inputs: Mapping[str, str] | None = None,
    domain: str | None = None,
    target: str | Sequence[str] | None = None,
    task: str | None = None,
    objective: str = "supervised",
    split: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    out: _Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    init: Run | _Path | None = None,
    preset: str | None = None,
    device: str | torch.device | None = None,
    workers: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a model on a table, a folder of class folders, running text or a data set.

    Args:
        data: A path, a DataFrame, a dict of lists, a list of dicts, a PyTorch or Hugging Face data set, or
            "public:NAME".
        inputs: For a table, each input column and its domain.
        domain: For a folder, a file of molecules or text, or a data set of pairs, its domain.
        target: The column or columns to predict.
        task: "classification", "regression", "multilabel" or "tokens", in place of what the target suggests.
        objective: "supervised"; "masked" to pretrain without labels; "next" to learn to continue text; "seq2seq" to
            write the target's text; or "contrastive" to align two inputs.
        split: "random", "stratified" or "scaffold", in place of the recipe's way to draw held-out rows.
        split_column: The column that says train, valid or test. Without one, the rows are split here.
        group_column: A column, such as a patient's id, whose equal values stay on one side of that split.
        out: The folder to save the run in, and its checkpoints meanwhile.
        overwrite: Replace a run that is already in `out`.
        resume: Continue the run in `out`, which must have the same data and settings.
        init: A run, or what `load` takes, whose weights and tokenizer options to start from.
        preset: "tiny", "small", "base" or "classic". By default the recipe's own size, which suits a CPU.
        device: By default a CUDA device if there is one.
        workers: The processes that tokenize. By default one, or all cores if the job proves long.
        quiet: Print nothing.
        settings: Tokenizer options and changes to the recipe, such as `hydrogens=True`, `epochs=10` or `ensemble=5`.
    """
    if isinstance(data, str | os.PathLike) and objective == "supervised" and suffix(as_path(data)) == ".toml":
        raise ValueError(f"{data} is a plan for several data sets: give it to fit_joint")
    request = Request(
        data=data,
        inputs=inputs,
        domain=domain,
        target=target,
        task=task,
        objective=objective,
        split=split,
        split_column=split_column,
        group_column=group_column,
    )
    how: dict[str, Any] = {"init": init, "preset": preset, **settings}
    return fit_requests({"": request}, how, out, overwrite, resume, device, workers, quiet)[""]


def fit_joint(
    plan: _Path,
    *,
    out: _Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device | None = None,
    workers: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Run]:
    """Train one backbone on all the data sets of a TOML file, and return a run for each.

    The arguments are `fit`'s. `settings` take the place of the file's own, and each run is saved in `out/<name>`.
    """
    requests, shared = read_plan(as_path(plan), settings)
    return fit_requests(requests, shared, out, overwrite, resume, device, workers, quiet)


def fit_requests(
    requests: Mapping[str, Request],
    settings: Mapping[str, Any],
    out: _Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> dict[str, Run]:
    on, changes = choose_device(device), dict(settings)
    team = join_team(on)
    destination = Destination(None if out is None else as_path(out), tuple(requests), overwrite, resume, team)
    requests = team.in_turn(lambda: {name: request.resolved() for name, request in requests.items()})
    wanted, objectives = [r.recipes() for r in requests.values()], {r.objective for r in requests.values()}
    recipes: dict[str, Recipe] = {}
    for own in wanted:
        recipes |= {domain: recipe for domain, recipe in own.items() if domain not in recipes}
    if "seq2seq" in objectives and len(requests) > 1:
        raise ValueError("objective 'seq2seq' cannot share a backbone with other data sets; start from their run")
    if sum("number" in own for own in wanted) > 1:
        raise ValueError("only one of several data sets may have columns of numbers, since they share an encoder")
    init, preset = changes.pop("init", None), checked("preset", changes.pop("preset", None), str | None)
    start = init if init is None or isinstance(init, Run) else load(init, device="cpu")
    chosen = resolve_settings(recipes, preset, changes, start, objectives)
    choose_precision(chosen.schedule.precision, on)
    return train_runs(requests, chosen, destination, on, workers, Reporter(quiet or not team.leads))
