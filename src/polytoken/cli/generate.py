"""`polytoken generate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import polytoken
from polytoken.cli.options import Device, RunName


def generate(
    run: RunName,
    prompt: Annotated[list[str] | None, typer.Argument(help="The text to continue, or a seq2seq run's inputs.")] = None,
    files: Annotated[
        list[Path] | None, typer.Option("--file", help="A seq2seq run's input, before the others. Repeatable.")
    ] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=0, help="By default 200, or a seq2seq run's own.")] = None,
    temperature: Annotated[float | None, typer.Option(help="0 takes the likeliest token. By default 0.8.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Draw from this many of the likeliest tokens.")] = None,
    top_p: Annotated[float, typer.Option(help="Draw from the likeliest tokens with this much probability.")] = 1.0,
    beams: Annotated[int | None, typer.Option(help="Search, and do not draw. A seq2seq run's default is 4.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End before this text. Repeatable.")] = None,
    verify: Annotated[str | None, typer.Option(help="Draw until it is valid: smiles, cad, python ...")] = None,
    attempts: Annotated[int, typer.Option(help="The most draws for --verify.")] = 16,
    memory: Annotated[Path | None, typer.Option(help="An index whose nearest items go before the prompt.")] = None,
    recall: Annotated[int, typer.Option(help="How many items of the memory.")] = 3,
    seed: Annotated[int | None, typer.Option(help="By default each call differs.")] = None,
    device: Device = None,
) -> None:
    """Print a language model's continuation of a prompt, or a seq2seq run's answer."""
    loaded = polytoken.load(run, device=device)
    parts: list[Any] = [*(files or ()), *(prompt or ())]
    if not loaded.answer and (files or len(parts) > 1):
        raise ValueError("this run continues one text: put the prompt in quotes, and give no --file")
    stream = not (loaded.answer or beams or verify or memory)
    found = loaded.generate(
        [parts] if loaded.answer else "".join(parts),
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        beams=beams,
        stop=stop,
        seed=seed,
        stream=stream,
        verify=verify,
        attempts=attempts,
        memory=memory and polytoken.Memory(memory),
        recall=recall,
    )
    for piece in found if stream or loaded.answer else [found.text if memory else found]:
        print(piece, end="", flush=True)
    print()
    for hit in found.sources if memory else ():
        print(f"source: {hit.source}", file=sys.stderr)
