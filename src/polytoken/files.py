"""Reading and writing files: the one place where bytes become text and where outputs are made whole."""

import gzip
import os
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath

MAX_FILE_BYTES = 2**31

# Unicode, and what Windows saves in its large markets.
# Left unrestricted, a detector takes short files for rare code pages.
_ENCODINGS = "utf-8 utf-8-sig utf-16 cp1250 cp1251 cp1252 cp1253 cp1254 cp932 cp949 gb18030 big5".split()  # noqa: SIM905
# One accent among ASCII fits every code page about alike, and is most often Western.
_HEAD_START: dict[str | None, float] = {"Windows-1252": 0.08}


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
    too_large = ValueError(f"{path}: larger than the limit of {limit / 2**20:,.0f} MiB")
    if path.stat().st_size > limit:
        raise too_large
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    content = bytearray()
    try:
        with gzip.open(path) as stream:
            while chunk := stream.read(2**24):
                content += chunk
                if len(content) > limit:
                    raise too_large
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: damaged gzip file ({error})") from error
    return bytes(content)


def decode(data: bytes, name: object) -> str:
    """Return `data` as text, without a byte-order mark and with its line endings as they are."""
    from chardet import detect_all

    guesses = detect_all(data, ignore_threshold=True, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    encoding = max(guesses, key=lambda guess: guess["confidence"] + _HEAD_START.get(guess["encoding"], 0))["encoding"]
    try:
        return data.decode(encoding or "utf-8")  # the detector names none for text with control characters
    except UnicodeDecodeError as error:
        raise ValueError(f"{name}: not text in a known encoding; save it as UTF-8") from error


def unify_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return decode(read_bytes(path, limit), path)


def check_writable(path: Path) -> None:
    """Refuse a file that could not be written, before the work is done."""
    if path.is_dir():
        raise IsADirectoryError(f"{path}: is a folder")
    parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise OSError(f"cannot write {path}: {parent} is not a folder that can be written")


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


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
