"""Rows of the user's data as a report shows them: short, and with no absolute path."""

import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from polytoken.datasets.examples import Field, fields_of
from polytoken.registry import tokenize
from polytoken.run.preparation import Prepared
from polytoken.tokens import TokenSet
from polytoken.views import Look, draw, relation_names
from polytoken.views.markup import Markup, tag

_CHARACTERS, _LINES = 300, 6
# The folders of a POSIX or a Windows path, at the start of a word: a SMILES has slashes too.
_FOLDERS = re.compile(
    r"""(?<![^\s'"=])(?: (?:file://)? (?:/[^/\s'"]+)+ / | (?:[A-Z]:|\\\\[\w.-]+) (?:[/\\]+[^/\\\s'"]+)* [/\\]+ )""",
    re.VERBOSE,
)


def excerpt(text: str) -> str:
    """Return the start of `text`, less the folders of any absolute path in it."""
    start = "\n".join(text.strip()[:_CHARACTERS].splitlines()[:_LINES])
    cut = len(text.strip()) > _CHARACTERS or len(text.strip().splitlines()) > _LINES
    return _FOLDERS.sub("…/", start) + " …" * cut


class Quoter:
    def __init__(self, prepared: Prepared) -> None:
        self.prepared, self.table = prepared, prepared.source.table

    @cached_property
    def _fields(self) -> list[Field]:
        return fields_of(self.table, self.prepared.source.inputs)

    def place(self, row: int) -> str:
        place = row + 1 if self.table.places is None else self.table.places[row]
        return self._file(place) if isinstance(place, PurePath) else f"{self.table.unit} {place}"

    def cause(self, row: int, cause: str) -> str:
        cause = cause.removeprefix(f"{self.table.where(row)}: ")
        # By name where it is known, since a pattern cannot tell where a path with spaces ends.
        files = [found.cells[row] for found in self._fields if isinstance(found.cells[row], PurePath)]
        for path in (*files, Path(self.table.where(row)), Path(self.table.name)):
            cause = cause.replace(str(path), self._file(path)) if path.is_absolute() else cause
        return excerpt(cause.replace(f"{self.table.folder.absolute()}{os.sep}", ""))

    def example(self, split: str, index: int) -> Markup:
        """Show the inputs of an example: words as they are, and anything else as a small picture."""
        sets, rows = self.prepared.examples[split][index].sets, self.prepared.rows[split]
        if self.prepared.passages:
            return tag("div", self._decoded(sets[0]))
        row = rows[index]
        parts = [self._input(found.cells[row], tokens, row) for found, tokens in zip(self._fields, sets, strict=True)]
        return tag("div", *parts, tag("small", self.place(row)))

    def _input(self, cell: Any, tokens: TokenSet, row: int) -> Markup:
        words = cell if isinstance(cell, str) else ""
        if isinstance(cell, PurePath):
            words = self._file(cell) * (self._file(cell) != self.place(row))
        if tokens.domain == "number":
            return tag("div", excerpt(", ".join(f"{k} = {'blank' if v is None else v}" for k, v in cell.items())))
        picture = Markup()
        with suppress(ValueError, OSError):  # the file may have gone since it was read
            if tokens.domain in ("text", "code"):
                from polytoken.tokenizers.text.tokenizer import read_text_file

                return tag("div", excerpt(read_text_file(cell) if isinstance(cell, Path) else str(cell)))
            if tokens.domain == "molecule":  # stored tokens keep no molecule
                tokens = tokenize("molecule", cell, coords=False)
            if tokens.original is not None or tokens.coords is not None or not isinstance(cell, str):
                picture = draw(Look(tokens, relation_names(tokens), small=True)).svg()
        return tag("div", picture, excerpt(words) if "\n" not in words or not picture else "")

    def _decoded(self, tokens: TokenSet) -> str:
        assert tokens.ids is not None
        return excerpt(self.prepared.reader.options["text"]["vocab"].decode(tokens.ids[:, 0].tolist()))

    def _file(self, path: PurePath) -> str:
        """Return a file's path from the data's own folder, or else only its name."""
        for folder in (Path(self.table.name), self.table.folder):
            if path != folder and path.is_relative_to(folder) and not (inside := path.relative_to(folder)).anchor:
                return inside.as_posix()
        return path.name
