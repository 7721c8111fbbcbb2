"""Reading and writing files: the one place where bytes become text and where outputs are made whole."""

import errno
import glob
import gzip
import io
import os
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO, Any

MAX_FILE_BYTES = 2**31

# Unicode, and what Windows saves in its large markets.
# Left unrestricted, a detector takes short files for rare code pages.
_ENCODINGS = "utf-8 utf-8-sig utf-16 cp1250 cp1251 cp1252 cp1253 cp1254 cp932 cp949 gb18030 big5".split()  # noqa: SIM905
# One accent among ASCII fits every code page about alike, and is most often Western.
_HEAD_START: dict[str | None, float] = {"Windows-1252": 0.08}
_SAMPLE_BYTES, _CHUNK_BYTES = 2**16, 2**20
_STALE_SECONDS = 3600


def as_path(path: object) -> Path:
    """Return a path that a user gave, with `~` expanded."""
    if not isinstance(path, str | os.PathLike) or path == "":
        raise ValueError(f"expected a path, not {path!r:.80}")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises for a name like ~draft.csv)


def describe(error: Exception) -> str:
    """Return an error's message; a system error as `file: cause`."""
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


def suffix(path: PurePath) -> str:
    """Return the lower-case suffix that names the format: `.csv` for `DATA.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Return a file's content, unpacked if its name ends in `.gz`. Content past `limit` bytes is refused."""
    _check_size(path, path.stat().st_size, limit)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with _unpacked(path) as stream:
        return b"".join(_chunks(stream, path, limit))


def decode(data: bytes, name: object) -> str:
    """Return `data` as text, without a byte-order mark and with its line endings as they are."""
    with _decoding(name):
        return data.decode(_encoding(io.BytesIO(data), name, len(data)))


def read_lines(path: Path, limit: int = MAX_FILE_BYTES) -> Iterator[str]:
    """Yield the lines of what `read_text` returns, with their ends, holding few at a time."""
    _check_size(path, path.stat().st_size, limit)
    # A pipe can be read only once.
    with _unpacked(path) if path.is_file() else io.BytesIO(read_bytes(path, limit)) as stream, _decoding(path):
        encoding = _encoding(stream, path, limit)
        stream.seek(0)
        with io.TextIOWrapper(stream, encoding, newline="") as lines:
            yield from lines


def _check_size(name: object, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{name}: larger than the limit of {limit / 2**20:,.0f} MiB")


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: damaged gzip file ({error})") from error


def _chunks(stream: IO[bytes], name: object, limit: int) -> Iterator[bytes]:
    while chunk := stream.read(_CHUNK_BYTES):
        _check_size(name, stream.tell(), limit)
        yield chunk


@contextmanager
def _decoding(name: object) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"{name}: not text in a known encoding; save it as UTF-8") from error


def _encoding(stream: IO[bytes], name: object, limit: int) -> str:
    """Read `stream` to its end. The detector is slow, so of a long text it sees the start and some lines past ASCII."""
    from chardet import detect_all

    sample = stream.read(_SAMPLE_BYTES) + stream.readline(_CHUNK_BYTES)
    for chunk in _chunks(stream, name, limit):
        if sample.isascii() and b"\0" not in sample and not chunk.isascii():
            lines = (chunk + stream.readline(_CHUNK_BYTES)).splitlines(True)
            sample = b"".join(line for line in lines if not line.isascii())
    guesses = detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1)
    encoding = max(guesses, key=lambda guess: guess["confidence"] + _HEAD_START.get(guess["encoding"], 0))["encoding"]
    return encoding or "utf-8"  # the detector names none for text with control characters


def storable(text: str) -> str:
    """Return text that UTF-8 can hold: half a surrogate pair, as JSON and file names allow, is spelt out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def unify_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return decode(read_bytes(path, limit), path)


def check_writable(path: Path) -> None:
    """Refuse a file that could not be written, before the work is done."""
    if path.is_dir():
        raise IsADirectoryError(f"{path}: is a folder")
    parent = nearest_parent(path)
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise OSError(f"cannot write {path}: {parent} is not a folder that can be written")


def nearest_parent(path: Path) -> Path:
    """Return the nearest of the parents of `path` that exists."""
    return next(parent for parent in path.absolute().parents if parent.exists())


@contextmanager
def writing_to(path: Path | None) -> Iterator[None]:
    """Make the error of a full disk name `path`, by default the system's temporary folder."""
    try:
        yield
    except OSError as error:
        if error.filename or error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path or tempfile.gettempdir())) from error


@contextmanager
def temporary_file(folder: Path | None) -> Iterator[IO[bytes]]:
    """Yield a file that is in memory while it is small. On disk it has no name, so not even a kill leaves it behind."""
    file = tempfile.SpooledTemporaryFile(_CHUNK_BYTES, dir=str(folder) if folder else None)  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # what a full disk did not take is no longer wanted
            file.close()


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.partial.{path.name}")
    try:
        with writing_to(path):
            yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_stale_scratch(path: Path) -> None:
    """Delete what processes left that were killed in `written_whole(path)`, an hour or more ago."""
    for scratch in path.parent.glob(f".{'[0-9a-f]' * 8}.partial.{glob.escape(path.name)}"):
        with suppress(OSError):
            if time.time() - scratch.stat().st_mtime > _STALE_SECONDS:
                scratch.unlink()


def write_together(folder: Path, contents: Mapping[str, bytes], replacing: Iterable[Path]) -> None:
    """Put the files of `contents` in `folder` in place of those of `replacing`: all of them, or on any error none."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        for name, content in contents.items():
            Path(scratch, name).write_bytes(content)
        moves = [(old, Path(scratch, f"{old.name}.old")) for old in replacing]
        moves += [(Path(scratch, name), folder / name) for name in contents]
        try:
            for source, destination in moves:
                source.replace(destination)
        except BaseException:
            for source, destination in reversed(moves):
                if not source.exists():
                    destination.replace(source)
            raise
