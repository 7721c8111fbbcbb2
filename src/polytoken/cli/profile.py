"""`polytoken profile`."""

from pathlib import Path
from typing import Annotated

import typer

from polytoken.cli.options import Device


def profile(
    model: Annotated[
        str, typer.Argument(help="A preset (tiny, small, base, classic) or the folder of a run.")
    ] = "tiny",
    domain: Annotated[str | None, typer.Option(help="By default molecule, or the run's first.")] = None,
    length: Annotated[int | None, typer.Option(min=1, help="Tokens a sample. By default what is typical.")] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, help="Samples a batch. By default what suits the device.")
    ] = None,
    precision: Annotated[str, typer.Option(help="auto, float32, bf16 or fp16.")] = "auto",
    device: Device = None,
    plot: Annotated[Path, typer.Option(help="Where the plot goes: .png, .svg or .pdf.")] = Path("profile.png"),
) -> None:
    """Show where a training step's time goes, against this device's limits."""
    from polytoken import profiling
    from polytoken.profiling.plotting import plot_format

    plot_format(plot)
    found = profiling.profile(model, domain=domain, length=length, samples=samples, precision=precision, device=device)
    print(found)
    found.plot(plot)
    print(f"\nThe plot is in {plot}")
