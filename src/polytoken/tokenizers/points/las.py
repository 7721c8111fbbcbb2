"""LiDAR scans in LAS and LAZ."""

import io
import struct
from typing import Any

import numpy as np

from polytoken.tokenizers.points import columns
from polytoken.tokenizers.points.shape import Shape, check_count

_CHUNK_BYTES = 2**25
_RECORD_HEADER = 54  # bytes
_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # of the point formats that are compressed a field at a time


def read(data: bytes, name: str) -> Shape:
    import laspy

    if not data.startswith(b"LASF"):
        raise ValueError("not a LAS file: it must start with LASF")
    start, records = struct.unpack_from("<II", data, 96)
    if not records * _RECORD_HEADER <= start <= len(data):  # laspy would loop over billions of empty records
        raise ValueError("the LAS header is damaged, or the file is cut short")
    # One thread: data sets are tokenized a file a process.
    with laspy.open(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as scan:
        header = scan.header
        check_count(header.point_count)
        if not header.are_points_compressed and start + header.point_count * header.point_format.size > len(data):
            raise ValueError(f"the file is cut short: its header promises {header.point_count:,} points")
        if header.are_points_compressed:
            _check_compression(header, data)
        names = columns.wanted(["x", "y", "z", *list(header.point_format.dimension_names)[3:]])
        step = _CHUNK_BYTES // header.point_format.size
        try:
            chunks = [[np.array(chunk[name]) for name in names] for chunk in scan.chunk_iterator(step)]
        except BaseException as error:
            if type(error).__name__ == "PanicException":  # from Rust: no `Exception`, and it cannot be imported
                raise ValueError(f"the compressed points are damaged ({error})") from error
            raise
    if not chunks:
        raise ValueError("there are no points")
    return columns.from_named(dict(zip(names, map(np.concatenate, zip(*chunks, strict=True)), strict=True)))


def _check_compression(header: Any, data: bytes) -> None:
    """Refuse the damage that makes lazrs panic or end the process."""
    import lazrs

    point = header.point_format
    expected = lazrs.LazVlr.new_for_compression(point.id, point.num_extra_bytes).record_data()
    record = header.vlrs.get("LasZipVlr")[0].record_data
    if _items(record) != _items(expected):
        raise ValueError("the LAZ header is damaged: its fields are not those of its point format")
    (table,) = struct.unpack_from("<q", data, header.offset_to_point_data)
    if table == -1:  # a writer that could not seek back puts the offset at the end
        (table,) = struct.unpack_from("<q", data, len(data) - 8)
    if not 0 < table <= len(data) - 8 or struct.unpack_from("<I", data, table + 4)[0] > len(data):
        raise ValueError("the LAZ file is cut short, or its table of chunks is damaged")
    if point.id in _LAYERS:
        stream = io.BytesIO(data)
        stream.seek(header.offset_to_point_data)
        _check_layers(header, data, lazrs.read_chunk_table(stream, lazrs.LazVlr(record)))


def _check_layers(header: Any, data: bytes, chunks: list[tuple[int, int]]) -> None:
    """Check the sizes that each chunk gives for its layers, since lazrs allocates them unseen."""
    point = header.point_format
    opening = struct.Struct(f"<{point.size + 4}x{_LAYERS[point.id] + point.num_extra_bytes}I")  # a point, a count
    start, left = header.offset_to_point_data + 8, header.point_count
    for count, size in chunks:
        if left <= 0:
            break
        if size and (start + size > len(data) or opening.size + sum(opening.unpack_from(data, start)) != size):
            raise ValueError("the compressed points are damaged: a chunk is not the size that its table gives")
        start, left = start + size, left - count
    if left > 0:
        raise ValueError(f"the file is cut short: its header promises {header.point_count:,} points")


def _items(record: bytes) -> list[tuple[int, ...]]:
    """Return the type and size of each compressed field."""
    (count,) = struct.unpack_from("<H", record, 32)
    return [struct.unpack_from("<HH", record, 34 + 6 * i) for i in range(count)]
