"""The commands of the external memory: `index`, `search` and `forget`."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import polytoken
from polytoken.cli.options import Device, Quiet, RunName, Workers
from polytoken.files import suffix

Folder = Annotated[str, typer.Option("--memory", metavar="FOLDER", help="Where the memory is kept.")]
Side = Annotated[
    str | None, typer.Option("--input", help="Of a run with two sides, the column or domain that reads it.")
]

_FOLDER = ".polytoken-memory"  # hidden, so that indexing the current folder passes over it
_PREVIEW_CHARACTERS = 100


def index(
    run: RunName,
    path: Annotated[Path, typer.Argument(help="A repository, a folder of files, a table or one file.")],
    memory: Folder = _FOLDER,
    column: Annotated[str | None, typer.Option(help="The table's column to embed. By default the run's own.")] = None,
    input: Side = None,
    device: Device = None,
    workers: Workers = None,
    quiet: Quiet = False,
) -> None:
    """Store files or rows in a memory, or bring it up to date with them."""
    path.stat()  # before a memory is made for it
    found = polytoken.Memory(memory, run, device=device)
    done = found.index(path, column=column, input=input, workers=workers, quiet=quiet)
    counts = f"{done.added:,} added, {done.updated:,} updated, {done.removed:,} removed, {done.unchanged:,} unchanged"
    print(f"{counts}; {len(found):,} in {memory}")


def search(
    query: Annotated[str, typer.Argument(help="Text, code or a SMILES; for pictures and shapes, a file.")],
    memory: Folder = _FOLDER,
    k: Annotated[int, typer.Option("-k", "--top", min=1, help="How many entries to show.")] = 10,
    file: Annotated[bool, typer.Option("--file", help="The query is the name of a file.")] = False,
    input: Side = None,
    language: Annotated[str | None, typer.Option(help="Of code. By default an indexed one in which it parses.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of each entry, as a line of JSON.")] = False,
    device: Device = None,
) -> None:
    """Show the entries of a memory that are most like a query."""
    from polytoken.registry import get_domain

    found = polytoken.Memory(memory, device=device)
    domains = (get_domain(spec.domain) for spec in found.run.reader.inputs if spec.domain not in ("text", "code"))
    file = file or any(domain.written and suffix(Path(query)) in domain.suffixes for domain in domains)
    for hit in found.search(Path(query) if file else query, k, input=input, language=language):
        if as_json:
            print(json.dumps(asdict(hit)))
            continue
        is_row = not hit.source.startswith(str(hit.metadata.get("file")))
        cells = ", ".join(f"{name}={cell}" for name, cell in hit.metadata.items()) if is_row else ""
        preview = " ".join((cells or hit.text or "").split())
        preview = preview if len(preview) <= _PREVIEW_CHARACTERS else preview[: _PREVIEW_CHARACTERS - 3] + "..."
        print(_printable(f"{hit.score:.3f}  {hit.source}  {preview}".rstrip()))


def forget(
    path: Annotated[Path, typer.Argument(help="A file or folder that was indexed. It need not exist now.")],
    memory: Folder = _FOLDER,
) -> None:
    """Remove from a memory what was indexed from a file or folder."""
    print(f"{polytoken.Memory(memory).forget(path):,} removed")


def _printable(line: str) -> str:
    """Spell out control characters, with which a stored text could steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], line)
