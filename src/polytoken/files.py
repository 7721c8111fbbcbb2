"""Reading and writing files: the one place where bytes become text and where outputs are made whole."""

import codecs
import errno
import glob
import gzip
import io
import os
import re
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
    with suppress(UnicodeDecodeError):
        if b"\0" not in data[: _SAMPLE_BYTES + 1]:
            return data.decode("utf-8-sig")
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
    """Read `stream` to its end and name its encoding. The detector is slow, so it sees only a sample."""
    head, sample, valid = stream.read(_SAMPLE_BYTES + 1), b"", True
    stream.seek(0)
    utf8 = codecs.getincrementaldecoder("utf-8")()
    for chunk in _chunks(stream, name, limit):
        if len(sample) <= _SAMPLE_BYTES and not chunk.isascii():
            chunk += stream.readline(_CHUNK_BYTES)  # so that the sample cuts no character in two
            sample += b"".join(line for line in chunk.splitlines(True) if not line.isascii())
        try:
            utf8.decode(chunk if valid else b"")
        except UnicodeDecodeError:
            valid = False
    wide = b"\0" in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if valid and not utf8.getstate()[0] and not wide:
        return "utf-8-sig"

    from chardet import detect_all

    first = re.search(rb"[\x80-\xff]", sample)
    sample = head if wide or len(head) <= _SAMPLE_BYTES or not first else sample[max(first.start() - 200, 0) :]
    guesses = detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS, max_bytes=_SAMPLE_BYTES)
    encoding = max(guesses, key=lambda guess: guess["confidence"] + _HEAD_START.get(guess["encoding"], 0))["encoding"]
    return "utf-8" if encoding in (None, "ascii") else str(encoding)  # none is named for text with control characters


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
