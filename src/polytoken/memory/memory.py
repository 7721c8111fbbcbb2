"""`Memory`: what a run has embedded, found again by similarity."""

import json
import os
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from polytoken.files import as_path, storable
from polytoken.memory import folder as layout
from polytoken.memory import indexing
from polytoken.memory.embedding import Embedder, Item, language_of, unit_vectors
from polytoken.memory.fingerprint import fingerprint
from polytoken.memory.store import Columns, Store, library
from polytoken.run import Run, load
from polytoken.run.arguments import checked, texts

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]
Metadata = Mapping[str, Any]

_SHOWN = ("id", "source", "text", "metadata", "path")


@dataclass(frozen=True, kw_only=True)
class Entry:
    id: str
    source: str  # where it came from, for people: "src/app.py:10-24"
    text: str | None  # the content, where the domain is written
    metadata: dict[str, Any]
    path: str | None  # the absolute path of the file that `index` found it in


@dataclass(frozen=True, kw_only=True)
class Hit(Entry):
    score: float  # cosine similarity to the query


class Memory:
    """The memory in `folder`. With `run`, it is made if there is none, and refused if it is another model's.

    `run` is a `Run`, or what `load` takes. The folder keeps a copy of it, so later it need not be named.
    """

    def __init__(
        self, folder: PathLike, run: Run | PathLike | None = None, *, device: str | torch.device | None = None
    ) -> None:
        library()
        if isinstance(folder, str) and "://" in folder:
            raise ValueError(f"a memory is a folder on this machine, not {folder}")
        self.folder, self._device = as_path(folder).absolute(), device
        if run is not None:
            self.run = run if isinstance(run, Run) else load(run, device=device)
            given = fingerprint(self.run)
            layout.create(self.folder, self.run, given)
        self.fingerprint = layout.stored_fingerprint(self.folder)
        if run is not None:
            self._check_model(given)
        self._store, self._lock = Store(self.folder / layout.STORE), layout.write_lock(self.folder)

    @cached_property
    def run(self) -> Run:
        """The run that embeds what is added and asked."""
        run = load(self.folder / layout.RUN, device=self._device)
        self._check_model(run)
        return run

    def __len__(self) -> int:
        return len(self._store)

    def __repr__(self) -> str:
        return f"Memory({str(self.folder)!r}, {len(self):,} entries)"

    def add(
        self,
        x: Any,
        *,
        ids: Names | None = None,
        sources: Names | None = None,
        metadata: Metadata | Sequence[Metadata] | None = None,
        input: str | None = None,
        workers: int | None = None,
    ) -> list[str]:
        """Store one input or a list of them, and return their ids. If any cannot be read, none is stored.

        One source or one dict of metadata holds for all. By default a source is the file's name, or else the id.
        """
        embedder = Embedder.of(self.run, input)
        items = embedder.read(x)[1]
        columns = _described([item.file for item in items], ids, sources, metadata)
        return self._append({**columns, "text": [item.text for item in items]}, _vectors(embedder, items, workers))

    def add_vectors(
        self,
        vectors: Any,
        *,
        model: Run | str,
        ids: Names | None = None,
        sources: Names | None = None,
        metadata: Metadata | Sequence[Metadata] | None = None,
    ) -> list[str]:
        """Store vectors [rows, D] that `model` has embedded already. It is a run, or a memory's `fingerprint`."""
        vectors = self._checked_vectors(vectors, model)
        return self._append(_described([None] * len(vectors), ids, sources, metadata), vectors)

    def get(self, id: str) -> Entry:
        rows = self._store.read(_SHOWN, [checked("id", id, str)]).to_pylist()
        if not rows:
            raise ValueError(f"{self.folder} has no entry {id!r}")
        return Entry(**_with_metadata(rows[0]))

    def update(
        self,
        id: str,
        x: Any = None,
        *,
        source: str | None = None,
        metadata: Metadata | None = None,
        input: str | None = None,
    ) -> None:
        """Replace whichever of an entry's content, source and metadata are given."""
        columns: dict[str, list[str | None]] = {"id": [id], "stamp": [None]}  # no stamp: `index` reads it anew
        vectors = None
        if x is not None:
            embedder = Embedder.of(self.run, input)
            item = _one_item(embedder, x)
            columns["text"], vectors = [item.text], _vectors(embedder, [item])
            source = item.file if source is None else source
        if source is not None:
            columns["source"] = [checked("source", source, str)]
        if metadata is not None:
            columns["metadata"] = [_metadata_json(metadata)]
        with self._writing():
            self.get(id)
            self._store.change(columns, vectors)

    def delete(self, ids: Names) -> int:
        """Remove the entries with those ids, and return how many there were."""
        with self._writing():
            return self._store.delete(texts("an id", ids))

    def index(
        self,
        path: PathLike,
        *,
        column: str | None = None,
        input: str | None = None,
        workers: int | None = None,
        quiet: bool = True,
    ) -> indexing.Changes:
        """Make the memory agree with a folder, a table or one file: only what is new or changed is embedded.

        Source files are stored by function, prose by passage, and tables by row. `column` names a table's input.
        """
        embedder = Embedder.of(self.run, input)
        with self._writing():
            return indexing.index(self._store, embedder, as_path(path), self.folder, column, workers, quiet)

    def forget(self, path: PathLike) -> int:
        """Remove what was indexed from a file or folder, which need not exist now, and return how many entries."""
        with self._writing():
            rows = indexing.under(self._store.read(["id", "path"]), as_path(path).resolve())
            return self._store.delete(rows["id"].to_pylist())

    def search(self, query: Any, k: int = 10, *, input: str | None = None, language: str | None = None) -> list[Hit]:
        """Return the `k` entries that are most like one input, the best first.

        Code in a `str` is read in `language`; by default in the commonest indexed one in which it parses.
        """
        embedder = Embedder.of(self.run, input, query)
        item = _one_item(embedder, query)
        if embedder.domain == "code" and isinstance(item.cells[0], str) and language is None:
            held = Counter(self._store.read(["language"])["language"].drop_null().to_pylist())
            language = language_of(item.cells[0], [name for name, _ in held.most_common()])
        return self._nearest(_vectors(embedder, [replace(item, language=language)])[0], k)

    def search_vector(self, vector: Any, k: int = 10, *, model: Run | str) -> list[Hit]:
        """Return the `k` entries nearest to a vector [D] that `model` has embedded."""
        vectors = self._checked_vectors(vector, model)
        if len(vectors) != 1:
            raise ValueError(f"expected one vector, not {len(vectors):,}")
        return self._nearest(vectors[0], k)

    def _nearest(self, vector: np.ndarray, k: int) -> list[Hit]:
        return [Hit(**_with_metadata(row)) for row in self._store.nearest(vector, checked("k", k, int, 1), _SHOWN)]

    def _append(self, columns: Mapping[str, Any], vectors: np.ndarray) -> list[str]:
        with self._writing():
            if taken := self._store.taken(columns["id"]):
                raise ValueError(f"{self.folder} has an entry {taken[0]!r} already; update or delete it")
            self._store.append(columns, vectors)
        return columns["id"]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            yield
            self._store.tidy()

    def _check_model(self, model: Run | str) -> None:
        if (fingerprint(model) if isinstance(model, Run) else model) != self.fingerprint:
            advice = f"use its own run, which {self.folder / layout.RUN} keeps, or another folder"
            raise ValueError(f"{self.folder} holds the vectors of another model; {advice}")

    def _checked_vectors(self, vectors: Any, model: Run | str) -> np.ndarray:
        self._check_model(model)
        vectors, width = np.atleast_2d(np.asarray(vectors, np.float32)), self.run.model.config.backbone.width
        if vectors.shape[1:] != (width,):
            raise ValueError(f"this model's vectors have the shape [rows, {width}], not {list(vectors.shape)}")
        vectors, sound = unit_vectors(vectors)
        if not sound.all():
            raise ValueError(f"vector {sound.argmin()} is zero or not finite")
        return vectors


def _one_item(embedder: Embedder, x: Any) -> Item:
    return embedder.read([x])[1][0]


def _vectors(embedder: Embedder, items: Sequence[Item], workers: int | None = None) -> np.ndarray:
    vectors, errors = embedder.embed(items, workers)
    for row, error in enumerate(errors):
        if error:
            raise ValueError(f"input {row}: {error}" if len(items) > 1 else error)
    return vectors


def _described(files: Sequence[str | None], ids: Any, sources: Any, metadata: Any) -> Columns:
    """Return the columns id, source and metadata for inputs that came from `files`, or from none."""
    count = len(files)
    ids = [uuid.uuid4().hex for _ in files] if ids is None else texts("an id", ids)
    if sources is None:
        sources = [file or id for file, id in zip(files, ids, strict=False)]
    else:
        sources = [sources] * count if isinstance(sources, str) else texts("a source", sources)
    if isinstance(metadata, Iterable) and not isinstance(metadata, Mapping | str):
        metadata = list(map(_metadata_json, metadata))
    else:
        metadata = [_metadata_json({} if metadata is None else metadata)] * count
    for name, given in (("ids", ids), ("sources", sources), ("metadata", metadata)):
        if len(given) != count:
            raise ValueError(f"{name} must have one item for each of the {count:,} inputs, not {len(given):,}")
    if repeated := [id for id, times in Counter(map(storable, ids)).items() if times > 1]:
        raise ValueError(f"the id {repeated[0]!r} is given twice")
    return {"id": ids, "source": sources, "metadata": metadata}


def _metadata_json(metadata: Any) -> str:
    if not isinstance(metadata, Mapping):
        raise ValueError(f"an entry's metadata is a dict, not {metadata!r:.80}")
    return indexing.metadata_json(dict(metadata))


def _with_metadata(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"metadata": json.loads(row["metadata"])}
