"""`Vocabulary`: a frozen mapping between text and ids."""

import io
import json
import re
import warnings
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from polytoken.files import written_whole
from polytoken.tokenizers.text.engine import Engine
from polytoken.tokenizers.text.spec import PRE_TOKENIZER, is_byte_level, merge_pairs, read_pieces, unknown_id

MAX_TEXT_BYTES = 2**27
FILE_NAME = "tokenizer.json"
CONTROLS = ("start", "end", "mask", "separator")
SURROGATE = re.compile("([\ud800-\udfff])")

# `tokenizers` 0.x needs over 100 bytes of memory a character, so a long text is encoded in parts.
_PART = 2**18
_WORD_END = re.compile(r"[^\W_](?=[ \r\n,，。])")


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """The pieces of a `tokenizer.json`, followed by four control ids that no text encodes to.

    A pretrained model's has no such ids, and names its own in `controls`, followed by any others that end a text.
    Get one from `train_vocabulary` or `load_vocabulary`.
    """

    tokenizer_json: bytes
    controls: tuple[int, ...] | None = None

    _pieces: list[bytes] = field(init=False, compare=False)
    _byte_level: bool = field(init=False, compare=False)
    _unknown: int | None = field(init=False, compare=False)
    _splits_at_words: bool = field(init=False, compare=False)

    def __post_init__(self) -> None:
        try:
            spec = json.loads(self.tokenizer_json)
            vars(self).update(
                _pieces=read_pieces(spec),
                _byte_level=is_byte_level(spec),
                _unknown=unknown_id(spec),
                _splits_at_words=spec.get("pre_tokenizer") == PRE_TOKENIZER and not spec.get("added_tokens"),
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"not a {FILE_NAME} ({type(error).__name__}: {error})") from error
        for id in self.controls or ():
            if not 0 <= id < len(self._pieces):
                raise ValueError(f"its {FILE_NAME} has no control id {id}")
            self._pieces[id] = b""

    @property
    def size(self) -> int:
        """The number of ids, control ids included."""
        return len(self._pieces) + (0 if self.controls else len(CONTROLS))

    @property
    def start(self) -> int:
        return self._controls[0]

    @property
    def end(self) -> int:
        return self._controls[1]

    @property
    def mask(self) -> int:
        return self._controls[2]

    @property
    def separator(self) -> int:
        return self._controls[3]

    @property
    def ends(self) -> tuple[int, ...]:
        """Every id that ends a generated text."""
        return (self.end, *self._controls[len(CONTROLS) :])

    @cached_property
    def lead_in(self) -> int:
        """The id before an answer. A pretrained model's `start` would tell it to forget all that went before."""
        return self.start if self.controls is None else int(self.encode("a\n")[-1])

    @property
    def unwritten(self) -> tuple[int, ...]:
        """The ids that a generated text never holds."""
        return () if self.controls else (self.start, self.mask, self.separator)

    def encode(self, text: str) -> np.ndarray:
        """Return the int32 ids of `text`, [N]; none for the empty string."""
        if not isinstance(text, str):
            raise ValueError(f"expected text as a str, not {type(text).__name__}")
        if len(text) <= _PART:
            ids = self._encode_part(text)
        else:
            _check_length(text)
            parts = _parts(text) if self._splits_at_words else [text]
            ids = np.concatenate([self._encode_part(part) for part in parts])
        if not self._has_every_byte and self._loses(text, ids):
            warnings.warn("this vocabulary has no piece for some characters of the text; they are lost", stacklevel=2)
        return ids

    def encode_many(self, texts: Iterable[str]) -> list[np.ndarray]:
        """Return `encode` of each text. For short ones this loop is faster than the library's batch call."""
        if isinstance(texts, str):
            raise ValueError("expected a list of texts, not a single one")
        return [self.encode(text) for text in texts]

    def encode_flat(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the int32 ids of all `texts` end to end, and how many each has. It suits many short texts."""
        rows = self._encode_rows(texts)
        return np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.intp, len(rows))

    def decode(self, ids: Any) -> str:
        """Return the text of `ids`, [N] or [N, 1]. Control ids give nothing, and a broken character gives U+FFFD."""
        ids = self._checked(ids)
        if not self._byte_level:
            return self._engine.decode(ids[~np.isin(ids, self._controls)].tolist())
        return spell(join(self._piece_table[ids]), errors="replace")

    def pieces(self, ids: Any) -> np.ndarray:
        """Return `piece` of each id, as an [N] array of objects."""
        return self._piece_table[self._checked(ids)]

    def spans(self, ids: Any) -> np.ndarray:
        """Return each id's [start, stop) in the characters that `ids` spell, [N, 2] int32."""
        spans = self._extent_table[self._checked(ids)]
        reach, begun = spans.T
        begun.cumsum(out=begun)
        np.subtract(begun, reach, out=reach)
        return spans

    def labels(self, ids: Any) -> list[str]:
        """Return each id as a person would read it: its text, with escapes for parts of a character."""
        return self._label_table[self._checked(ids)].tolist()

    def piece(self, id: int) -> bytes:
        """Return the bytes that one id stands for; none for a control id."""
        if not 0 <= id < self.size:
            raise ValueError(f"ids of this vocabulary run from 0 to {self.size - 1}, not {id}")
        return self._pieces[id] if id < len(self._pieces) else b""

    def save(self, path: str | PathLike[str]) -> None:
        """Write a standard `tokenizer.json` at `path`, or inside it if it is a folder."""
        with written_whole(file_at(Path(path))) as scratch:
            scratch.write_bytes(self.tokenizer_json)

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"Vocabulary(size={self.size})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._packed, self.controls)

    @cached_property
    def halves(self) -> np.ndarray:
        """The two ids that each was merged from, [size, 2]; -1 for one that was not."""
        spec, halves = json.loads(self.tokenizer_json), np.full((self.size, 2), -1, np.int32)
        ids = spec["model"]["vocab"]
        for left, right in merge_pairs(spec):
            if left + right in ids:
                halves[ids[left + right]] = ids[left], ids[right]
        return halves

    @cached_property
    def _controls(self) -> Sequence[int]:
        return self.controls or range(len(self._pieces), len(self._pieces) + len(CONTROLS))

    @cached_property
    def _packed(self) -> bytes:
        return zlib.compress(self.tokenizer_json, 1)

    @cached_property
    def _engine(self) -> Engine:
        return Engine(json.loads(self.tokenizer_json))

    @cached_property
    def _piece_table(self) -> np.ndarray:
        return np.array(self._pieces + [b""] * (self.size - len(self._pieces)), object)

    @cached_property
    def _extent_table(self) -> np.ndarray:
        """How many characters each piece touches, and how many of them begin in it: [size, 2]."""
        begins = [[byte & 0xC0 != 0x80 for byte in piece] for piece in self._piece_table]
        return np.array([(sum(flags[1:]) + bool(flags), sum(flags)) for flags in begins], np.int32)

    @cached_property
    def _label_table(self) -> np.ndarray:
        texts = [piece.decode(errors="backslashreplace") for piece in self._piece_table]
        for id, name in reversed(list(zip(self._controls, CONTROLS, strict=False))):
            texts[id] = f"<{name}>"
        return np.array(texts, object)

    @cached_property
    def _has_every_byte(self) -> bool:
        return self._byte_level and sum(len(piece) == 1 for piece in set(self._pieces)) == 256

    def _loses(self, text: str, ids: np.ndarray) -> bool:
        if self._unknown is not None:
            return self._unknown in ids
        kept, given = ("".join(whole.replace("\ufffd", "").split()) for whole in (self.decode(ids), text))
        return len(kept) < len(given)

    def _encode_rows(self, texts: Sequence[str]) -> Sequence[Collection[int]]:
        with suppress(TypeError, ValueError):  # `encode` names what is not text, and reads lone surrogates
            if self._has_every_byte and not isinstance(texts, str) and max(map(str.__len__, texts)) <= _PART:
                return self._engine.encode_short(texts)
        return self.encode_many(texts)

    def _encode_part(self, text: str) -> np.ndarray:
        try:
            return self._engine.encode(text)
        except ValueError:  # perhaps half of a surrogate pair, which Rust cannot hold
            runs = SURROGATE.split(text)
            if len(runs) == 1:
                raise
        if not self._has_every_byte:
            return self._engine.encode("\ufffd".join(runs[::2]))
        encoders = self._engine.encode, self._spell_surrogate
        return np.concatenate([encoders[index % 2](run) for index, run in enumerate(runs)])

    def _spell_surrogate(self, half: str) -> np.ndarray:
        return np.array([self._pieces.index(bytes([byte])) for byte in half.encode(errors="surrogatepass")], np.int32)

    def _checked(self, ids: Any) -> np.ndarray:
        ids = np.asarray(ids.cpu() if hasattr(ids, "cpu") else ids)
        if ids.size and (ids.dtype.kind not in "iu" or ids.shape[1:] not in ((), (1,))):
            raise ValueError(f"expected integer ids, [N] or [N, 1], not {list(ids.shape)} {ids.dtype}")
        if ids.size and not 0 <= ids.min() <= ids.max() < self.size:
            raise ValueError(f"ids of this vocabulary run from 0 to {self.size - 1}, not {ids.min()} to {ids.max()}")
        return ids.ravel() if ids.size else np.empty(0, np.int32)


def join(pieces: Iterable[bytes]) -> bytes:
    stream = io.BytesIO()
    stream.writelines(pieces)  # `bytes.join` takes 80 bytes of memory for each piece
    return stream.getvalue()


def spell(data: bytes, errors: str) -> str:
    """Return the text of joined pieces, which may hold halves of surrogate pairs and broken characters."""
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return data.decode(errors=errors)


def file_at(path: Path) -> Path:
    return path / FILE_NAME if path.is_dir() else path


@lru_cache(maxsize=8)
def _unpack(packed: bytes, controls: tuple[int, ...] | None) -> Vocabulary:
    # A worker is sent its vocabulary with every job, and must not compile it every time.
    return Vocabulary(zlib.decompress(packed), controls)


def _check_length(text: str) -> None:
    size = len(text)
    if not text.isascii() and size <= MAX_TEXT_BYTES < 4 * size:  # a character takes one to four bytes
        size = len(text.encode(errors="surrogatepass"))
    if size > MAX_TEXT_BYTES:
        raise ValueError(f"the text is longer than the limit of {MAX_TEXT_BYTES // 2**20} MiB; pass it in parts")


def _parts(text: str) -> Iterator[str]:
    """Cut `text` only where a word ends, so that the parts encode as the whole does."""
    start = 0
    while cut := _WORD_END.search(text, start + _PART):
        yield text[start : cut.end()]
        start = cut.end()
    yield text[start:]
