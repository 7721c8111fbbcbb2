"""`polytoken train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import polytoken
from polytoken.cli.options import Assignments, Device, Quiet, Workers, parse_assignments


def train(
    data: Annotated[Path, typer.Argument(help="A table, a folder of class folders, or a file of text.")],
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="COLUMN:DOMAIN", help="A table's input column. Repeatable.")
    ] = None,
    domain: Annotated[str | None, typer.Option(help="The domain of a folder, a molecule file or a text.")] = None,
    targets: Annotated[list[str] | None, typer.Option("--target", help="A column to predict. Repeatable.")] = None,
    split_column: Annotated[str | None, typer.Option(help="The column that says train, valid or test.")] = None,
    task: Annotated[str | None, typer.Option(help="classification or regression. By default inferred.")] = None,
    objective: Annotated[str, typer.Option(help="supervised, or next to learn to continue text.")] = "supervised",
    out: Annotated[Path | None, typer.Option(help="The run's folder. By default runs/<name of the data>.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run that is already there.")] = False,
    preset: Annotated[str | None, typer.Option(help="tiny, small or base. By default the recipe's size.")] = None,
    epochs: Annotated[float | None, typer.Option(help="By default what a few minutes on a CPU allow.")] = None,
    steps: Annotated[int | None, typer.Option(help="In place of epochs.")] = None,
    seed: int = 0,
    assignments: Assignments = None,
    device: Device = None,
    workers: Workers = None,
    quiet: Quiet = False,
) -> None:
    """Train a model on your own table or folder."""
    columns = {}
    for named in inputs or ():
        column, colon, column_domain = named.rpartition(":")
        if not colon:
            raise ValueError(f"--input takes COLUMN:DOMAIN, such as smiles:molecule, not {named!r}")
        columns[column] = column_domain
    settings = {"epochs": epochs, "steps": steps, "seed": seed} | parse_assignments(assignments)
    arguments: dict[str, Any] = {
        "inputs": columns or None,
        "domain": domain,
        "target": targets,
        "split_column": split_column,
        "task": task,
        "objective": objective,
        "out": out or Path("runs", data.resolve().name.lstrip(".").partition(".")[0]),
        "overwrite": overwrite,
        "preset": preset,
        "device": device,
        "workers": workers,
        "quiet": quiet,
    }
    polytoken.fit(data, **arguments | settings)
