"""The commands that apply a run: `predict`, `evaluate` and `embed`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import polytoken
from polytoken.cli.options import Device, Quiet, RunName, Workers
from polytoken.files import check_writable, written_whole

Data = Annotated[Path, typer.Argument(help="A table, a folder of files, or one file.")]


def predict(
    run: RunName,
    data: Data,
    out: Annotated[Path | None, typer.Option(help=".csv, .tsv, .jsonl, .parquet or .xlsx. By default printed.")] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="For a contrastive run, a class to choose. Repeatable.")
    ] = None,
    device: Device = None,
    workers: Workers = None,
    quiet: Quiet = False,
) -> None:
    """Add a prediction to each row of a table or each file of a folder."""
    from polytoken.datasets.export import check_output, write_table

    check_output(out)
    if out is not None and out.exists() and out.samefile(data):
        raise ValueError(f"{out} is the input; write the predictions to another file")
    frame = polytoken.load(run, device=device).predict(data, classes=classes, workers=workers, quiet=quiet)
    write_table(frame, out)
    _report_errors(data, list(frame["error"]))


def evaluate(
    run: RunName,
    data: Annotated[Path, typer.Argument(help="A table with the run's targets, class folders, or text.")],
    split_column: Annotated[str | None, typer.Option(help="Score only the rows that it marks as test.")] = None,
    device: Device = None,
    workers: Workers = None,
    quiet: Quiet = False,
) -> None:
    """Score a run on labelled data."""
    from polytoken.training.metrics import format_metrics

    found = polytoken.load(run, device=device).evaluate(
        str(data), split_column=split_column, workers=workers, quiet=quiet
    )
    for name, metrics in found["scores"].items():
        print(f"{name}: {format_metrics(metrics)}")
    print(f"examples: {found['examples']:,}")


def embed(
    run: RunName,
    data: Data,
    out: Annotated[Path, typer.Option(help="A .npz file with the arrays vectors, source and error.")],
    input: Annotated[str | None, typer.Option(help="For a contrastive run, the side. By default the first.")] = None,
    device: Device = None,
    workers: Workers = None,
    quiet: Quiet = False,
) -> None:
    """Write a vector for each row of a table or each file of a folder."""
    import numpy as np

    if out.suffix.lower() != ".npz":
        raise ValueError(f"{out}: name the output .npz")
    check_writable(out)
    loaded = polytoken.load(run, device=device)
    table, vectors, errors = loaded.embed_table(data, input=input, workers=workers, quiet=quiet)
    sources = np.array([table.where(row) for row in range(len(table))], dtype=str)
    with written_whole(out) as scratch, scratch.open("wb") as stream:
        # An array of strings pads each to the longest, and compression takes that back.
        np.savez_compressed(
            stream, vectors=vectors, source=sources, error=np.array([e or "" for e in errors], dtype=str)
        )
    _report_errors(data, errors)


def _report_errors(data: Path, errors: Sequence[str | None]) -> None:
    if causes := [error for error in errors if error]:
        message = (
            f"{data}: {len(causes):,} of {len(errors):,} rows could not be read; see `error`. The first: {causes[0]}"
        )
        if len(causes) == len(errors):
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)
