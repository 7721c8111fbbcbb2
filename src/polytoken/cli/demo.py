"""`polytoken demo`."""

from typing import Annotated

import typer

import polytoken


def demo(steps: Annotated[int, typer.Option(min=1, help="Training steps.")] = 600) -> None:
    """Train one model on real text, code, images, point clouds and molecules."""
    from polytoken.datasets.demo import demo_sets
    from polytoken.run.demo import train_shared_model

    sets = demo_sets()
    print("One input of each domain, tokenized:")
    for found in sets:
        x = found.inputs[0]
        shown = f"{x!r:.70}" if isinstance(x, str) else f"an array of shape {x.shape}"
        print(f"\n  {shown}\n  {polytoken.tokenize(found.domain, x)}\n  Data: {found.credit}")

    print("\nOne model, with all five domains in every batch:\n", flush=True)
    scores = train_shared_model(sets, steps)
    print(f"\n{'domain':<10}{'question':<40}{'held out':>9}{'accuracy':>10}{'chance':>8}")
    for found in sets:
        score = scores[found.domain]
        print(f"{found.domain:<10}{found.question:<40}{score.examples:>9}{score.accuracy:>10.0%}{score.chance:>8.0%}")
    print("\nNext, your own data: polytoken train --help")
