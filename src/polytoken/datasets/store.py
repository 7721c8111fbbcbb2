"""Tokenized rows in one file, read through a memory map.

Each row is the length of its JSON header, that header, and its arrays' bytes. After the rows come their offsets, the
JSON notes of the whole file, and a footer that says where those two begin.
"""

import json
import math
import mmap
import struct
from array import array
from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np
import torch

from polytoken.datasets.lazy import Lazy
from polytoken.tokens import TENSOR_FIELDS, TokenSet

Row = Sequence[TokenSet] | str  # a sample, or why there is none

_MARK = b"polytoken rows 1"  # ends in the format version
_LENGTH, _FOOTER = struct.Struct("<Q"), struct.Struct(f"<QQ{len(_MARK)}s")
_SMALL_BYTES = 2**27  # rows that fit in this are decoded once, not at every epoch


def write_rows(stream: IO[bytes], rows: Iterable[Row], notes: list[str], sources: bool) -> None:
    """Write `rows`, and then `notes`, which may grow meanwhile. Labels are left out, and `source` unless asked for."""
    fields = (*TENSOR_FIELDS, "source") if sources else TENSOR_FIELDS
    offsets, end = array("Q"), 0
    for row in rows:
        offsets.append(end)
        end += stream.write(_encode(row, fields))
    tail = offsets.tobytes() + json.dumps(notes).encode() + _FOOTER.pack(end, len(offsets), _MARK)
    stream.write(tail)
    stream.flush()


def read_rows(stream: IO[bytes]) -> tuple[Sequence[Row], list[str]]:
    """Return the rows and notes of a file, which may then be closed. A damaged one raises a `ValueError`."""
    content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    if content[-len(_MARK) :] != _MARK or len(content) < _FOOTER.size:
        raise ValueError("not a whole file of tokens")
    end, count, _ = _FOOTER.unpack(content[-_FOOTER.size :])
    offsets = array("Q", content[end : end + 8 * count])
    notes = json.loads(content[end + 8 * count : -_FOOTER.size])
    rows = Lazy(lambda offset: _decode(content, offset), offsets)
    return list(rows) if end <= _SMALL_BYTES else rows, notes


def _encode(row: Row, fields: Sequence[str]) -> bytes:
    header: Any = row
    parts = []
    if not isinstance(row, str):
        header = []
        for tokens in row:
            arrays = {name: np.asarray(value) for name in fields if (value := getattr(tokens, name)) is not None}
            shapes = [(name, value.dtype.str, value.shape) for name, value in arrays.items()]
            header.append((tokens.domain, None if tokens.unit is None else float(tokens.unit), tokens.info, shapes))
            parts += [value.tobytes() for value in arrays.values()]
    # What JSON cannot hold of `info` is for people, not for training.
    text = json.dumps(header, separators=(",", ":"), skipkeys=True, default=lambda _: None).encode()
    return b"".join([_LENGTH.pack(len(text)), text, *parts])


def _decode(content: mmap.mmap, offset: int) -> Row:
    start = offset + _LENGTH.size
    offset = start + _LENGTH.unpack_from(content, offset)[0]
    header = json.loads(content[start:offset])
    if isinstance(header, str):
        return header
    sample = []
    for domain, unit, info, shapes in header:
        tensors: dict[str, Any] = {}
        for name, dtype, shape in shapes:
            values = np.frombuffer(content, dtype, math.prod(shape), offset)
            tensors[name] = torch.from_numpy(values.reshape(shape).copy())
            offset += values.nbytes
        sample.append(TokenSet(domain=domain, unit=unit, info=info, **tensors))
    return sample
