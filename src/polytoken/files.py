"""Reading and writing files: the one place where bytes become text and where outputs are made whole."""

import gzip
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_FILE_BYTES = 2**31

# Unicode, and what Windows saves in its large markets.
# Left unrestricted, a detector takes short files for rare code pages.
_ENCODINGS = "utf-8 utf-8-sig utf-16 cp1250 cp1251 cp1252 cp1253 cp1254 cp932 cp949 gb18030 big5".split()  # noqa: SIM905


def suffix(path: Path) -> str:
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
    from chardet import detect

    encoding = detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    try:
        return data.decode(encoding or "utf-8")  # the detector names none for text with control characters
    except UnicodeDecodeError as error:
        raise ValueError(f"{name}: not text in a known encoding; save it as UTF-8") from error


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return decode(read_bytes(path, limit), path)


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
