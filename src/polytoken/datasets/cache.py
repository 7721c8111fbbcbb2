"""The token cache: tokenized rows on disk, found again by the content and the options that made them."""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from torch import Tensor

from polytoken.datasets.store import Row, read_rows, write_rows
from polytoken.files import as_path, describe, written_whole
from polytoken.tokenizers.text import Vocabulary

MOST_BYTES = 20 * 2**30  # beyond it, the files that were used longest ago go


class _NoDigest(Exception):
    """Content whose sameness cannot be proved, such as a folder or an object of another library."""


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return as_path(os.environ.get("POLYTOKEN_CACHE") or user_cache_path("polytoken"))


def cached_rows(recipe: Any, make: Callable[[], Iterable[Row]], sources: bool = False) -> Sequence[Row]:
    """Return the rows of `make()`, from disk. Its warnings are repeated whenever they are.

    `recipe` nests all that the rows depend on; a `Path` in it stands for the file's name and content. With None, or
    where no cache can be kept, the rows go to a temporary file.
    """
    from filelock import FileLock

    path = None if recipe is None else _place([recipe, sources])
    if path is None:
        with tempfile.TemporaryFile() as stream:
            _write(stream, make, sources)
            return _read(stream)
    with FileLock(path.with_suffix(".lock")):  # of several processes, one tokenizes and the others wait
        with suppress(ValueError, FileNotFoundError), path.open("rb") as stream:
            os.utime(path)
            return _read(stream)
        with written_whole(path) as scratch, scratch.open("wb") as out:
            _write(out, make, sources)
            os.fsync(out.fileno())
        _prune(path)
        with path.open("rb") as stream:
            return _read(stream)


def _write(stream: IO[bytes], make: Callable[[], Iterable[Row]], sources: bool) -> None:
    notes: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: notes.append(str(message))
        write_rows(stream, make(), notes, sources)


def _read(stream: IO[bytes]) -> Sequence[Row]:
    rows, notes = read_rows(stream)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return rows


def _place(recipe: Any) -> Path | None:
    folder, digest = cache_folder() / "tokens", hashlib.sha256(_software())
    try:
        for part in _parts(recipe):
            digest.update(len(part).to_bytes(8, "little"))
            digest.update(part)
        folder.mkdir(0o700, parents=True, exist_ok=True)  # tokens are as private as the data
    except (_NoDigest, OSError):
        return None
    return folder / f"{digest.hexdigest()}.tokens" if os.access(folder, os.W_OK) else None


def _parts(x: Any) -> Iterator[bytes]:
    yield type(x).__name__.encode()
    if x is None or isinstance(x, bool | int | float | np.generic):
        yield repr(x).encode()
    elif isinstance(x, str | bytes):
        yield x if isinstance(x, bytes) else x.encode(errors="surrogatepass")
    elif isinstance(x, Path):
        yield from (os.fsencode(x), _file_digest(x))
    elif isinstance(x, Vocabulary):
        yield from (x.tokenizer_json, repr(x.controls).encode())
    elif type(x) is np.ndarray and not x.dtype.hasobject:
        yield from (f"{x.dtype}{x.shape}".encode(), x.tobytes())
    elif isinstance(x, Tensor) and x.element_size() != 2:  # NumPy has no bfloat16
        yield from _parts(x.numpy(force=True))
    elif isinstance(x, Mapping | Sequence):
        yield str(len(x)).encode()
        for item in x.items() if isinstance(x, Mapping) else x:
            yield from _parts(item)
    else:
        raise _NoDigest


def _file_digest(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise _NoDigest
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()
    except (OSError, ValueError) as error:  # which the tokenizer meets too, and reports with its row
        return describe(error).encode(errors="surrogatepass")


@cache
def _software() -> bytes:
    """Return a digest of the code that tokenizes: this package's own files, and every installed library's version."""
    from importlib.metadata import distributions

    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.*")):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(path.read_bytes())
    digest.update(repr(sorted({f"{found.name} {found.version}" for found in distributions()})).encode())
    return digest.digest()


def _prune(newest: Path) -> None:
    with suppress(OSError):  # another process may be pruning too
        held = sorted(((path.stat(), path) for path in newest.parent.glob("*.tokens")), key=lambda x: -x[0].st_mtime)
        total = 0
        for status, path in held:
            total += status.st_size
            if total > MOST_BYTES and path != newest:
                path.unlink()
                path.with_suffix(".lock").unlink(missing_ok=True)
