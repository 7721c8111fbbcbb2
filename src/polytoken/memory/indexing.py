"""Making a memory agree with a file or a folder."""

import hashlib
import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from polytoken.datasets.export import json_value
from polytoken.datasets.folders import holds_records, list_files
from polytoken.datasets.tables import TABLE_SUFFIXES, read_table
from polytoken.files import describe, storable, suffix
from polytoken.memory.embedding import Embedder, Item
from polytoken.memory.passages import read_passages, size_check
from polytoken.memory.store import COLUMNS, Columns, Store
from polytoken.progress import Reporter
from polytoken.registry import get_domain
from polytoken.walk import visible_files

_ENTRIES_A_WRITE = 4096  # as much work as a kill can lose


@dataclass(frozen=True)
class Changes:
    """What `Memory.index` did, in entries."""

    added: int  # new or changed content, which was embedded
    updated: int  # the same content at other lines, or with other metadata
    removed: int
    unchanged: int
    skipped: tuple[str, ...]  # each file or row that could not be read, with the cause


class _Found(NamedTuple):
    file: Path
    source: str
    item: Item
    metadata: dict[str, Any]


def metadata_json(metadata: dict[str, Any]) -> str:
    return json.dumps(json_value(metadata))


def index(
    store: Store, embedder: Embedder, path: Path, home: Path, column: str | None, workers: int | None, quiet: bool
) -> Changes:
    """Store what `path` holds and the store lacks, then remove what it no longer holds. `home` is not read."""
    path.stat()  # a drive that is not mounted must not empty the memory
    root, side, reporter = path.resolve(), embedder.side, Reporter(quiet)
    stored = store.read(["id", "path", "input", "stamp"])
    own = [row for row in under(stored, root).to_pylist() if row["input"] == side]
    stamps = {row["id"]: row["stamp"] for row in own}
    files = _files(embedder, path, home, column, may_be_empty=bool(own))
    places = {file: storable(str(root / file.relative_to(path))) for file in files}

    skipped, kept, copies = list[str](), set[str](), Counter[str]()
    new, moved = list[tuple[dict[str, Any], Item]](), list[dict[str, Any]]()
    added = 0

    def write() -> int:
        vectors, errors = embedder.embed([item for _, item in new], workers, quiet)
        rows = [row for (row, _), error in zip(new, errors, strict=True) if not error]
        skipped.extend(_explain(row["source"], error) for (row, _), error in zip(new, errors, strict=True) if error)
        store.delete([row["id"] for row in rows if row["id"] in stamps])
        store.append(_columns(rows, COLUMNS), vectors[[not error for error in errors]])
        kept.update(row["id"] for row in rows)
        new.clear()
        return len(rows)

    for file, source, item, metadata in (found for one in files for found in _read(embedder, one, path, column)):
        # An id follows from the content and not from its place, so that what only moves is not embedded again.
        content = _digest(places[file], side, item.language, *item.cells)
        copies[content] += 1
        id, described = _digest(content, copies[content]), metadata_json(metadata)
        row = {"id": id, "source": source, "text": item.text, "metadata": described, "language": item.language}
        row |= {"path": places[file], "input": side, "stamp": _digest(source, described)}
        if item.error or stamps.get(id) is None or _refers_to_others(embedder, item):
            new.append((row, item))
        else:
            kept.add(id)
            moved += [row] * (stamps[id] != row["stamp"])
        if len(new) == _ENTRIES_A_WRITE:
            added += write()
            reporter.say(f"{added:,} entries added so far")
    added += write() if new else 0
    if skipped and not kept:  # a wrong column, or files on a drive that is not mounted, must not empty the memory
        raise ValueError(f"nothing in {path} could be read. The first: {skipped[0]}")
    store.change(_columns(moved, ("id", "source", "metadata", "stamp")))

    # A file that this walk passes over, such as a table, may have been indexed by its own name.
    passed_over = set(filter(os.path.exists, {row["path"] for row in own} - set(places.values())))
    removed = store.delete([row["id"] for row in own if row["id"] not in kept and row["path"] not in passed_over])
    if skipped:
        warnings.warn(
            f"{path}: left out {len(skipped):,} that could not be read. The first: {skipped[0]}", stacklevel=3
        )
    elsewhere = set(stored["path"].drop_null().unique().to_pylist()) - {row["path"] for row in own}
    if lost := sorted(place for place in elsewhere if not Path(place).exists()):
        advice = "their entries stay until their folder is indexed again or forgotten"
        warnings.warn(f"{len(lost):,} other indexed file(s) are gone, such as {lost[0]}; {advice}", stacklevel=3)
    return Changes(added, len(moved), removed, len(kept) - added - len(moved), tuple(skipped))


def _refers_to_others(embedder: Embedder, item: Item) -> bool:
    linking = [ending for spec in embedder.reader.inputs for ending in get_domain(spec.domain).linking]
    return any(isinstance(cell, Path) and suffix(cell) in linking for cell in item.cells)


def under(rows: pa.Table, root: Path) -> pa.Table:
    """Return the rows whose `path` is `root` or lies in it."""
    name = storable(str(root))
    inside = pc.starts_with(rows["path"], name.removesuffix(os.sep) + os.sep)
    return rows.filter(pc.or_(pc.equal(rows["path"], name), inside))


def _suffixes(domain: str | None) -> Sequence[str]:
    """Return the kinds of file that a domain's run indexes. A text model reads source files too."""
    names = [] if domain is None else [domain, "code"] if domain == "text" else [domain]
    return [ending for name in names for ending in get_domain(name).suffixes]


def _files(embedder: Embedder, path: Path, home: Path, column: str | None, may_be_empty: bool) -> list[Path]:
    if not path.is_dir():
        return [path]
    if embedder.domain is None or column is not None:
        raise ValueError(f"{path} is a folder, which has no columns to read: give a table")
    try:
        files = list_files(path, _suffixes(embedder.domain))
    except ValueError:
        if may_be_empty:
            return []
        raise
    root, home = path.resolve(), home.resolve()
    return [file for file in files if home not in (root / file.relative_to(path)).parents]


def _read(embedder: Embedder, file: Path, asked: Path, column: str | None) -> Iterator[_Found]:
    """Yield a file's passages, its rows, or itself. A faulty file is an error only if it is all that was `asked`."""
    domain, kind = embedder.domain, suffix(file)
    try:
        if domain in ("text", "code") and kind in _suffixes(domain) and column is None:
            for passage in read_passages(file, size_check(domain, embedder.reader.options[domain])):
                first, last = passage.first_line, passage.last_line
                metadata = {"file": str(file), "first_line": first, "last_line": last}
                metadata |= {name: own for name in ("function", "language") if (own := getattr(passage, name))}
                item = Item((passage.text,), passage.text, passage.language)
                yield _Found(file, f"{file}:{first}-{last}", item, metadata)
            return
        has_rows = kind in TABLE_SUFFIXES if file == asked else holds_records(file, get_domain(str(domain)))
        if column is not None:
            table, items = embedder.read(read_table(file, [column]), column)
        else:
            table, items = embedder.read(file if has_rows else [file])
    except (ValueError, OSError) as error:
        if file == asked:
            raise
        yield _Found(file, str(file), Item((), error=describe(error)), {})
        return
    for row, item in enumerate(items):
        if item.file == str(file):
            yield _Found(file, str(file), item, {"file": str(file)})
            continue
        # A mol block is the entry's text already, and a picture's bytes are no metadata.
        cells = {name: own[row] for name, own in table.columns.items() if not _is_bulk(own[row], name, table.structure)}
        yield _Found(file, table.where(row), item, cells)


def _is_bulk(cell: Any, column: str, structure: str | None) -> bool:
    if isinstance(cell, dict):
        return any(isinstance(own, bytes) for own in cell.values())
    return isinstance(cell, bytes) or (column == structure and isinstance(cell, str) and "\n" in cell)


def _explain(source: str, cause: str) -> str:
    return f"{source}: {cause.removeprefix(f'{source}: ')}"


def _columns(rows: Sequence[dict[str, Any]], names: Sequence[str]) -> Columns:
    return {name: [row[name] for row in rows] for name in names}


def _digest(*parts: Any) -> str:
    """Return 128 bits in hexadecimal. A `Path` stands for its content."""
    spelt = json.dumps([_file_digests(part) if isinstance(part, Path) else json_value(part) for part in parts])
    return hashlib.sha256(spelt.encode()).hexdigest()[:32]


def _file_digests(path: Path) -> list[str]:
    digests = []
    try:
        for file in visible_files(path) if path.is_dir() else [path]:
            with file.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    except (OSError, ValueError):  # the tokenizer meets it too, and reports it
        return []
    return digests
