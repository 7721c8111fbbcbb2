"""From what a user stores or asks to unit vectors, through a run."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from polytoken.datasets.examples import Input, Reader
from polytoken.datasets.tables import Table
from polytoken.files import as_path, describe, suffix
from polytoken.memory.passages import count_tokens, divide, size_check
from polytoken.registry import get_domain, tokenize
from polytoken.run import Run
from polytoken.run.queries import open_query
from polytoken.tokenizers.text.tokenizer import read_text_file

_NO_DIRECTION = "its vector is zero or not finite"


@dataclass(frozen=True)
class Item:
    """What becomes one vector."""

    cells: tuple[Any, ...]  # one for each input
    text: str | None = None
    language: str | None = None  # of source code, where it is not the run's own
    error: str | None = None
    file: str | None = None  # the name of the file that it is


@dataclass(frozen=True)
class Embedder:
    run: Run
    side: str | None  # the column that `run` reads, where it is one side of a contrastive run

    @classmethod
    def of(cls, run: Run, input: str | None, query: Any = None) -> "Embedder":
        """Choose the side that `input` names, or else that suits `query`, or else the first."""
        if input is None and query is not None and run.sides:
            input = max(run.sides, key=lambda side: _suits(query, side)).column
        chosen = run.side(input)
        return cls(chosen, chosen.reader.inputs[0].column if run.sides else None)

    @property
    def reader(self) -> Reader:
        return self.run.reader

    @property
    def domain(self) -> str | None:
        """None where a sample has several inputs."""
        return self.reader.inputs[0].domain if len(self.reader.inputs) == 1 else None

    def read(self, x: Any, column: str | None = None) -> tuple[Table, list[Item]]:
        """Return the rows of what `Run.embed` takes, except that a `str` is never a table or a folder."""
        reader = self.reader
        if column is not None:
            if self.domain is None:
                raise ValueError("this run reads several columns, so the table must have their names")
            spec = Input(column, self.domain, files=not get_domain(self.domain).written)
            reader = replace(reader, inputs=(spec,))
        table, reader = open_query(reader, [x] if isinstance(x, str) else x)
        rows = zip(*(_as_written(spec, table) for spec in reader.inputs), strict=True)
        return table, [self._item(cells, table.errors.get(row)) for row, cells in enumerate(rows)]

    def embed(
        self, items: Sequence[Item], workers: int | None = None, quiet: bool = True
    ) -> tuple[np.ndarray, list[str | None]]:
        """Return unit vectors [items, D], and for each item why it has none, or None."""
        vectors = np.zeros((len(items), self.run.model.config.backbone.width), np.float32)
        errors = [item.error for item in items]
        groups: dict[str | None, list[tuple[int, tuple[Any, ...], float]]] = {}
        for row, item in enumerate(items):
            if not item.error:
                language = item.language if self.domain == "code" else None
                groups.setdefault(language, []).extend((row, *part) for part in self._parts(item))
        for language, parts in groups.items():
            rows, cells, weights = zip(*parts, strict=True)
            found, causes = self._embed_cells(cells, language, workers, quiet)
            np.add.at(vectors, list(rows), found * np.array(weights, np.float32)[:, None])
            for row, cause in zip(rows, causes, strict=True):
                errors[row] = errors[row] or cause
        vectors, sound = unit_vectors(vectors)
        return vectors, [error or (None if ok else _NO_DIRECTION) for error, ok in zip(errors, sound, strict=True)]

    def _item(self, cells: tuple[Any, ...], error: str | None) -> Item:
        written = [get_domain(spec.domain).written for spec in self.reader.inputs]
        cells = tuple(
            as_path(x) if isinstance(x, str) and not own else x for x, own in zip(cells, written, strict=True)
        )
        file = next((str(cell) for cell in cells if isinstance(cell, Path)), None)
        if self.domain not in ("text", "code") or file is None:
            return Item(cells, "\n".join(x for x in cells if isinstance(x, str)) or None, error=error, file=file)
        try:
            text = read_text_file(cells[0])
        except (ValueError, OSError) as cause:
            return Item(cells, error=describe(cause))
        return Item((text,) if self.domain == "text" else cells, text, error=error, file=file)

    def _parts(self, item: Item) -> list[tuple[tuple[Any, ...], float]]:
        """Return what to embed, with weights: a text past the model's limit is the mean of its passages."""
        text = item.cells[0]
        if self.domain == "code" and isinstance(text, str):
            return [((textwrap.dedent(text),), 1)]  # a method reads as it would by itself
        if self.domain == "text" and isinstance(text, str):
            options = self.reader.options["text"]
            if options["limit"] and count_tokens(text, options) + 2 > options["limit"]:
                spans = divide(text, size_check("text", options), 0, len(text))
                return [((text[start:stop],), stop - start) for start, stop in spans]
        return [(item.cells, 1)]

    def _embed_cells(
        self, rows: Sequence[tuple[Any, ...]], language: str | None, workers: int | None, quiet: bool
    ) -> tuple[np.ndarray, list[str | None]]:
        options = dict(self.reader.options)
        if "text" in options:
            options["text"] = {**options["text"], "truncate": False}
        if language is not None:
            options["code"] = {**options["code"], "language": language}
        run = replace(self.run, reader=replace(self.reader.for_values(), options=options))  # a file is a `Path` by now
        columns = {spec.column: [cells[at] for cells in rows] for at, spec in enumerate(self.reader.inputs)}
        return run.embed_table(Table(name="input", columns=columns), workers=workers, quiet=quiet)[1:]


def unit_vectors(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row at length 1, and whether it has a direction."""
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.einsum("nd,nd->n", vectors, vectors))
        return vectors / lengths[:, None], np.isfinite(lengths) & (lengths > 0)


def language_of(code: str, languages: Sequence[str]) -> str | None:
    """Return the first of `languages` in which `code` parses, or else the first."""
    code = textwrap.dedent(code)
    sound = (own for own in languages if not tokenize("code", code, language=own, relations=[]).info["has_error"])
    return next(sound, languages[0] if languages else None)


def _as_written(spec: Input, table: Table) -> list[Any]:
    """Return an input's cells, with a text that spells a list left as it is: that is what a search gives back."""
    pairs = zip(table.column(spec.column), spec.cells(table), strict=True)
    return [own if isinstance(own, str) and isinstance(cell, str) else cell for own, cell in pairs]


def _suits(query: Any, side: Input) -> tuple[bool, bool, bool]:
    """Rank a side for a query: by a file's suffix, then by whether it is written, with text before other writing."""
    domain, is_file = get_domain(side.domain), isinstance(query, PurePath)
    may_be_file = is_file or (isinstance(query, str) and not domain.written)
    named = may_be_file and suffix(PurePath(query)) in domain.suffixes
    return named, domain.written == isinstance(query, str), isinstance(query, str) and side.domain == "text"
