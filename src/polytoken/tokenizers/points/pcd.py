"""The Point Cloud Library's PCD: ascii, binary and binary_compressed."""

import re
import struct
from dataclasses import replace

import numpy as np

from polytoken.files import MAX_FILE_BYTES
from polytoken.tokenizers.points import columns
from polytoken.tokenizers.points.shape import Shape, check_count

_HEADER_END = re.compile(rb"^DATA[ \t]+(\w+)[ \t]*\r?\n", re.MULTILINE | re.IGNORECASE)


def read(data: bytes, name: str) -> Shape:
    end = _HEADER_END.search(data, 0, 2**16)
    if end is None:
        raise ValueError("not a PCD file: its header has no DATA line")
    lines = map(str.split, data[: end.start()].decode("latin-1").lower().splitlines())
    header = {words[0]: words[1:] for words in lines if words}
    names = header.get("fields") or header["columns"]
    count = int(header["points"][0]) if "points" in header else int(header["width"][0]) * int(header["height"][0])
    check_count(count)
    if not set(header.get("type", "f")) <= set("fiu"):
        raise ValueError("each PCD field's TYPE must be F, I or U")
    kinds = zip(
        header.get("type", "f" * len(names)),
        header.get("size", "4" * len(names)),
        header.get("count", "1" * len(names)),
        strict=True,
    )
    # Padding fields are all named "_", so the layout numbers them.
    layout = np.dtype([(f"f{i}", f"<{kind}{size}", (int(repeat),)) for i, (kind, size, repeat) in enumerate(kinds)])
    decoder = {b"ascii": _ascii, b"binary": _binary, b"binary_compressed": _compressed}.get(end[1].lower())
    if decoder is None or count <= 0:
        raise ValueError("the PCD header is damaged or promises no points")
    table = {key: values[:, 0] for key, values in zip(names, decoder(data[end.end() :], layout, count), strict=True)}

    shape = columns.from_named(table)
    packed = table.get("rgb", table.get("rgba"))
    if packed is None:
        return shape
    # The bytes are blue, green, red and alpha, whether the field is typed, or printed, as a float or an integer.
    if packed.dtype == np.float64:
        whole = (packed % 1 == 0).all() and np.abs(packed).max() < 2**32
        packed = packed.astype(np.int64).astype("<u4") if whole else packed.astype("<f4")
    return replace(shape, colours=columns.unit_colours(packed.copy().view(np.uint8).reshape(count, -1)[:, 2::-1]))


def _ascii(body: bytes, layout: np.dtype, count: int) -> list[np.ndarray]:
    widths = [layout[name].shape[0] for name in layout.names or ()]
    values = np.fromstring(body.strip(), sep=" ")
    if len(values) != count * sum(widths):
        raise ValueError(f"the header promises {count:,} points, but {len(values) // sum(widths):,} follow")
    return np.split(values.reshape(count, -1), np.cumsum(widths)[:-1], axis=1)


def _binary(body: bytes, layout: np.dtype, count: int) -> list[np.ndarray]:
    if len(body) < count * layout.itemsize:
        raise ValueError(f"the header promises {count:,} points, but {len(body) // layout.itemsize:,} follow")
    rows = np.frombuffer(body, layout, count)
    return [rows[name] for name in layout.names or ()]


def _compressed(body: bytes, layout: np.dtype, count: int) -> list[np.ndarray]:
    packed_size, size = struct.unpack_from("<II", body)
    if size != count * layout.itemsize or size > MAX_FILE_BYTES or len(body) < 8 + packed_size:
        raise ValueError(f"the compressed data is cut short or is not the {count:,} points that the header promises")
    plain = _unpack_lzf(body[8 : 8 + packed_size], size)
    fields = [layout[name] for name in layout.names or ()]
    starts = np.cumsum([0, *(field.itemsize for field in fields[:-1])]) * count  # one field after another
    return [np.frombuffer(plain, field, count, start) for field, start in zip(fields, starts, strict=True)]


def _unpack_lzf(packed: bytes, size: int) -> bytearray:
    plain, at, end = bytearray(), 0, len(packed)
    while at < end and len(plain) <= size:
        control = packed[at]
        if control < 32:  # a run of literal bytes
            plain += packed[at + 1 : at + control + 2]
            at += control + 2
            continue
        length = (control >> 5) + 2
        if length == 9:
            at += 1
            length += packed[at]
        back = ((control & 31) << 8) + packed[at + 1] + 1
        at += 2
        if back > len(plain):
            break
        start = len(plain) - back
        # A copy that overlaps its own output repeats it.
        plain += plain[start : start + length] if length <= back else (plain[start:] * (length // back + 1))[:length]
    if len(plain) != size:
        raise ValueError("the compressed data is damaged")
    return plain
