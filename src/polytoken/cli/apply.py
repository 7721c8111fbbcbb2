"""The commands that apply a run: `predict`, `evaluate` and `embed`."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import polytoken
from polytoken.cli.options import Device, Quiet, RunName, Workers
from polytoken.files import check_writable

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
    frames = polytoken.load(run, device=device).predict_parts(data, classes=classes, workers=workers, quiet=quiet)
    tally = _Tally()
    write_table((tally.counted(frame, frame["error"]) for frame in frames), out)
    tally.report(data)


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
    from polytoken.datasets.export import write_vectors

    if out.suffix.lower() != ".npz":
        raise ValueError(f"{out}: name the output .npz")
    check_writable(out)
    parts = polytoken.load(run, device=device).embed_parts(data, input=input, workers=workers, quiet=quiet)
    tally = _Tally()
    write_vectors((tally.counted(part, part.error) for part in parts), out)
    tally.report(data)


@dataclass
class _Tally:
    """The rows that could not be read."""

    rows: int = 0
    failed: int = 0
    first: str | None = None

    def counted(self, part: Any, errors: Iterable[str | None]) -> Any:
        for error in errors:
            self.rows, self.failed, self.first = self.rows + 1, self.failed + bool(error), self.first or error
        return part

    def report(self, data: Path) -> None:
        message = f"{data}: {self.failed:,} of {self.rows:,} rows could not be read; see `error`."
        if self.failed == self.rows > 0:
            raise ValueError(f"{message} The first: {self.first}")
        if self.failed:
            warnings.warn(f"{message} The first: {self.first}", stacklevel=1)
