"""Options that several subcommands share."""

import json
from typing import Annotated, Any

import typer

Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An option of the tokenizer, or of the recipe. Repeatable."),
]
RunName = Annotated[str, typer.Argument(help="The folder that `train` wrote, or a public model's folder or hub name.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 ... By default a GPU if there is one.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Processes that tokenize. By default as many as pay.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    """Read each value as JSON where it is that (`3`, `true`, `[4, 4]`), and as text where not."""
    values: dict[str, Any] = {}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, not {assignment!r}")
        try:
            value = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except json.JSONDecodeError:
            value = text
        values[name.strip().replace("-", "_")] = value
    return values
