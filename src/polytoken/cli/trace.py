"""`polytoken trace`."""

from typing import Annotated

import typer


def trace(
    run: Annotated[str | None, typer.Argument(help="A run or a public model, in place of a preset.")] = None,
    preset: Annotated[str | None, typer.Option(help="tiny, small, base or classic, the default.")] = None,
    batch: Annotated[int, typer.Option(min=1, help="Samples.")] = 2,
    length: Annotated[int, typer.Option(min=1, help="Tokens of each input.")] = 8,
    domain: Annotated[str | None, typer.Option(help="What a preset reads. By default text.")] = None,
    vocab: Annotated[int | None, typer.Option(min=1, help="A preset's text ids. By default 30,000.")] = None,
    classes: Annotated[int | None, typer.Option(min=1, help="Trace a preset's encoder alone, with a head.")] = None,
) -> None:
    """Print the shape and parameters of each step of a forward pass."""
    from polytoken import profiling
    from polytoken.layers.config import get_preset

    if preset is not None:
        if run is not None:
            raise ValueError("give a run or a preset, not both")
        get_preset(preset)
    print(
        profiling.trace(
            run or preset or "classic", batch=batch, length=length, domain=domain, vocab=vocab, classes=classes
        )
    )
