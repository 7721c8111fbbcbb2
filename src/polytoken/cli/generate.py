"""`polytoken generate`."""

from typing import Annotated

import typer

import polytoken
from polytoken.cli.options import Device, RunName


def generate(
    run: RunName,
    prompt: Annotated[str, typer.Argument(help="The text to continue.")] = "",
    max_new_tokens: Annotated[int, typer.Option(min=0, help="The most tokens to add.")] = 200,
    temperature: Annotated[float, typer.Option(help="0 always takes the likeliest token.")] = 0.8,
    top_k: Annotated[int | None, typer.Option(help="Draw from this many of the likeliest tokens.")] = None,
    top_p: Annotated[float, typer.Option(help="Draw from the likeliest tokens with this much probability.")] = 1.0,
    stop: Annotated[list[str] | None, typer.Option(help="End before this text. Repeatable.")] = None,
    seed: Annotated[int | None, typer.Option(help="By default each call differs.")] = None,
    device: Device = None,
) -> None:
    """Print a language model's continuation of a prompt, as it is made."""
    pieces = polytoken.load(run, device=device).generate(
        prompt,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        stop=stop,
        seed=seed,
        stream=True,
    )
    for piece in pieces:
        print(piece, end="", flush=True)
    print()
