"""LiDAR scans in LAS and LAZ."""

import io
import struct

import numpy as np

from polytoken.tokenizers.points import columns
from polytoken.tokenizers.points.shape import Shape, check_count

_CHUNK = 2**20  # points
_RECORD_HEADER = 54  # bytes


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
        names = columns.wanted(["x", "y", "z", *list(header.point_format.dimension_names)[3:]])
        chunks = [[np.array(chunk[name]) for name in names] for chunk in scan.chunk_iterator(_CHUNK)]
    if not chunks:
        raise ValueError("there are no points")
    return columns.from_named(dict(zip(names, map(np.concatenate, zip(*chunks, strict=True)), strict=True)))
