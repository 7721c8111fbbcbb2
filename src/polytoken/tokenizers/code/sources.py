"""From a string, a file or a folder to source text with its language."""

import io
import tokenize
import warnings
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np

from polytoken import files
from polytoken.tokenizers.code.grammar import SUFFIXES
from polytoken.walk import visible_files

MAX_SOURCE_BYTES = 10 * 2**20

LANGUAGE_OF = {suffix: language for language, suffixes in SUFFIXES.items() for suffix in suffixes}
_ALIASES = {suffix[1:]: language for suffix, language in LANGUAGE_OF.items()} | {"golang": "go"}


@dataclass(frozen=True)
class Source:
    text: str
    language: str
    path: Path | None = None
    guessed: bool = False  # a `.h` or `.C` file, which may be C++

    def encoded(self) -> bytes:
        """Return the text as the parser reads it: UTF-8, with every line ending a line feed."""
        data = self.text.encode()
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data

    def characters(self, offsets: np.ndarray) -> np.ndarray:
        """Turn offsets into `encoded()` into offsets into `text`."""
        data = np.frombuffer(self.text.encode() + b" ", np.uint8)
        character = np.cumsum(data & 0xC0 != 0x80, dtype=np.int32) - 1
        joined = (data[:-1] == ord("\r")) & (data[1:] == ord("\n"))
        return np.delete(character, joined.nonzero()[0] + 1)[offsets]


def read_sources(x: object, language: str | None) -> list[Source]:
    language = language if language is None else _checked(language)
    if isinstance(x, str):
        if len(x) > MAX_SOURCE_BYTES or len(x.encode()) > MAX_SOURCE_BYTES:
            raise ValueError(f"the source is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
        return [Source(x, language or "python")]
    if not isinstance(x, PurePath):
        raise ValueError(f"expected source code as a str, or the Path of a file or folder, not {type(x).__name__}")
    path = Path(x)
    return _read_folder(path, language) if path.is_dir() else [_read_file(path, language)]


def _checked(language: object) -> str:
    name = language.lower() if isinstance(language, str) else ""
    name = _ALIASES.get(name, name)
    if name not in SUFFIXES:
        raise ValueError(f"unknown language {language!r}; choose from {', '.join(SUFFIXES)}")
    return name


def _read_file(path: Path, language: str | None) -> Source:
    data = files.read_bytes(path, MAX_SOURCE_BYTES)
    guessed = language is None and (files.suffix(path) == ".h" or path.suffix == ".C")
    language = language or LANGUAGE_OF.get(files.suffix(path))
    if language is None:
        raise ValueError(f"{path}: the name does not tell the language; pass language= one of {', '.join(SUFFIXES)}")
    text = _decode_python(data, path) if language == "python" else files.decode(data, path)
    if "\0" in text[:8000]:
        raise ValueError(f"{path}: holds null bytes, so it is binary or in an unexpected encoding; save it as UTF-8")
    return Source(text, language, path, guessed)


def _decode_python(data: bytes, path: Path) -> str:
    try:
        lines = io.TextIOWrapper(io.BytesIO(data), "latin-1")  # ends a line at a lone carriage return too
        return data.decode(tokenize.detect_encoding(lambda: lines.readline().encode("latin-1"))[0])
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise ValueError(f"{path}: not in UTF-8 or in an encoding that it declares ({error})") from error


def _read_folder(folder: Path, language: str | None) -> list[Source]:
    """Read the source files under `folder`, in order of their paths; only those of `language` if it is given."""
    wanted = {suffix for suffix, name in LANGUAGE_OF.items() if language in (None, name)}
    wanted |= {"cpp": {".h"}, "typescript": {".tsx"}}.get(language or "", set())
    sources, size = [], 0
    for path in visible_files(folder):
        if files.suffix(path) not in wanted:
            continue
        try:
            sources.append(_read_file(path, language if files.suffix(path) == ".h" else None))
        except (ValueError, OSError) as error:
            warnings.warn(f"left out of the folder: {error}", stacklevel=2)
            continue
        size += len(sources[-1].text)
        if size > 4 * MAX_SOURCE_BYTES:
            raise ValueError(f"{folder}: holds more source than the limit of {4 * MAX_SOURCE_BYTES >> 20} MiB")
    if not sources:
        raise ValueError(f"{folder}: holds no readable {language or 'source'} files")
    return sources
