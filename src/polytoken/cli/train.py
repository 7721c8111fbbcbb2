"""`polytoken train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import polytoken
from polytoken.cli.options import Assignments, Device, Quiet, Workers, parse_assignments


def train(
    data: Annotated[
        Path, typer.Argument(help="A table, a folder, a text, public:NAME, or a .toml of several data sets.")
    ],
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="COLUMN:DOMAIN", help="A table's input column. Repeatable.")
    ] = None,
    domain: Annotated[str | None, typer.Option(help="The domain of a folder, a molecule file or a text.")] = None,
    targets: Annotated[list[str] | None, typer.Option("--target", help="A column to predict. Repeatable.")] = None,
    split_column: Annotated[str | None, typer.Option(help="The column that says train, valid or test.")] = None,
    group_column: Annotated[str | None, typer.Option(help="Rows with one value here stay in one split.")] = None,
    split: Annotated[str | None, typer.Option(help="random, stratified or scaffold. By default the recipe's.")] = None,
    task: Annotated[
        str | None, typer.Option(help="classification, regression, multilabel or tokens. By default inferred.")
    ] = None,
    objective: Annotated[
        str,
        typer.Option(help="supervised, masked (to pretrain), next, seq2seq or contrastive."),
    ] = "supervised",
    out: Annotated[Path | None, typer.Option(help="The run's folder. By default runs/<name of the data>.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run that is already there.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the unfinished run that is there.")] = False,
    init: Annotated[str | None, typer.Option(help="A run, or a public model, whose weights to start from.")] = None,
    ensemble: Annotated[int | None, typer.Option(help="Train this many models; predictions gain a spread.")] = None,
    preset: Annotated[str | None, typer.Option(help="tiny, small, base or classic. By default the recipe's.")] = None,
    epochs: Annotated[float | None, typer.Option(help="By default what a few minutes on a CPU allow.")] = None,
    steps: Annotated[int | None, typer.Option(help="In place of epochs.")] = None,
    minutes: Annotated[float | None, typer.Option(help="In place of epochs: train for about this long.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the split, the weights and the order. By default 0.")] = None,
    assignments: Assignments = None,
    device: Device = None,
    workers: Workers = None,
    quiet: Quiet = False,
) -> None:
    """Train a model on your own table or folder."""
    columns = {}
    for given in inputs or ():
        column, colon, column_domain = given.rpartition(":")
        if not colon:
            raise ValueError(f"--input takes COLUMN:DOMAIN, such as smiles:molecule, not {given!r}")
        if column in columns:
            raise ValueError(f"--input names {column!r} twice")
        columns[column] = column_domain
    what: dict[str, Any] = {
        "inputs": columns or None,
        "domain": domain,
        "target": targets,
        "split_column": split_column,
        "group_column": group_column,
        "task": task,
        "objective": objective,
    }
    name = data.resolve().name.removeprefix("public:").lstrip(".").partition(".")[0]
    how: dict[str, Any] = {
        "out": out or Path("runs", name),
        "overwrite": overwrite,
        "resume": resume,
        "device": device,
        "workers": workers,
        "quiet": quiet,
    }
    changes = parse_assignments(assignments)
    if taken := sorted(changes.keys() & {"data", "plan", "init", "preset", *what, *how}):
        raise ValueError(
            f"--set cannot change {taken[0]}, which has an argument of its own; see polytoken train --help"
        )
    named = {"epochs": epochs, "steps": steps, "minutes": minutes, "split": split, "seed": seed}
    model = {"init": init, "preset": preset, "ensemble": ensemble}
    settings: dict[str, Any] = {key: value for key, value in (named | model).items() if value is not None} | changes
    if data.suffix.lower() != ".toml" or objective != "supervised":
        polytoken.fit(str(data), **what, **how, **settings)
    elif split or any(value for key, value in what.items() if key != "objective"):
        raise ValueError(f"{data} names each data set's inputs, targets and splits itself")
    else:
        polytoken.fit_joint(data, **how, **settings)
