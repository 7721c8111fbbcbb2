"""`polytoken inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import polytoken
from polytoken.cli.options import Assignments, parse_assignments
from polytoken.files import as_path

if TYPE_CHECKING:
    from torch import Tensor

_VALUES_SHOWN = 6


def inspect(
    domain: Annotated[str, typer.Argument(help="text, code, image, points, molecule, protein, mesh, cad ...")],
    file: Annotated[Path | None, typer.Argument(help="The file to tokenize.")] = None,
    content: Annotated[str | None, typer.Option(help="A text, source code or SMILES, in place of a file.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="The tokens to list.")] = 20,
    out: Annotated[Path | None, typer.Option(help="Also draw the tokens, as .png, .svg, .pdf or .html.")] = None,
    assignments: Assignments = None,
) -> None:
    """Show the tokens of one input."""
    from rich.console import Console
    from rich.table import Table

    from polytoken.registry import get_domain
    from polytoken.views import plot
    from polytoken.views.picture import picture_format

    if (file is None) == (content is None):
        raise ValueError("give a file, or --content with the input itself")
    if file is not None and get_domain(domain).written and not file.exists():
        raise FileNotFoundError(f"{file}: no such file; to tokenize these very characters, put --content before them")
    if out is not None:
        picture_format(out := as_path(out))
        if file is not None and out.exists() and file.exists() and out.samefile(file):
            raise ValueError(f"{out} is the input; give the picture another name")
    options = parse_assignments(assignments)
    tokens = polytoken.tokenize(domain, file or content, **options)

    print(tokens)
    for name, value in tokens.info.items():
        print(f"{name}: {value!r:.200}")
    if tokens.relations is not None:
        counts = zip(
            get_domain(domain).layout(options).relations, tokens.relations.long().bincount().tolist(), strict=False
        )
        print("relations:", ", ".join(f"{name} {count:,}" for name, count in counts if count) or "none")

    fields = {
        name: value for name in ("ids", "positions", "coords", "source") if (value := getattr(tokens, name)) is not None
    }
    table = Table("token", "label", *fields, box=None, pad_edge=False)
    for row in range(min(limit, len(tokens))):
        label = "" if tokens.labels is None else f"{tokens.labels[row]!r:.40}"
        table.add_row(str(row), label, *(_values(value[row]) for value in fields.values()))
    Console(markup=False, emoji=False, highlight=False).print(table)
    if len(tokens) > limit:
        print(f"... and {len(tokens) - limit:,} more")
    if out is not None:
        plot(tokens, names=get_domain(domain).layout(options).relations).save(out)
        print(f"The picture is in {out}")


def _values(row: "Tensor") -> str:
    values = [f"{value:.3g}" if isinstance(value, float) else str(value) for value in row.flatten().tolist()]
    return " ".join(values[:_VALUES_SHOWN] + ["..."] * (len(values) > _VALUES_SHOWN))
