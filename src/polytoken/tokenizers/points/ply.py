"""PLY, as text or binary. trimesh's reader takes every face to have as many corners as the first."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from polytoken.tokenizers.points import columns
from polytoken.tokenizers.points.polygons import triangulate
from polytoken.tokenizers.points.shape import Shape, check_count

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"} | {f"float{bits}": f"f{bits // 8}" for bits in (16, 32, 64)}
_TYPES |= {f"{sign}int{bits}": f"{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_BYTE_ORDERS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER_END = re.compile(rb"end_header[ \t]*(?:\r\n|\n|\r)")

# Each property's values, end to end, and for a list each row's length.
_Table = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass
class _Element:
    name: str
    count: int
    properties: list[tuple[str, np.dtype | None, np.dtype]] = field(default_factory=list)  # name, length, value


def read(data: bytes, name: str) -> Shape:
    end = _HEADER_END.search(data, 0, 2**20)
    if end is None or b"ply" not in data[:8].lower():
        raise ValueError("not a PLY file: it must start with a header from 'ply' to 'end_header'")
    elements, is_text = _header(data[: end.start()].decode("latin-1"))
    body = memoryview(data)[end.end() :]
    if is_text:  # as float64 it is read like any binary file, and keeps the digits that a `float` would lose
        try:
            body = np.fromstring(bytes(body).strip().replace(b",", b"."), sep=" ").view(np.uint8).data
        except ValueError as error:
            raise ValueError("the rows below the PLY header hold something other than numbers") from error

    tables: dict[str, _Table] = {}
    for element in elements:
        if "vertex" in tables and "face" in tables:
            break
        tables[element.name], body = _read_element(element, body)
    else:
        if len(body) >= 8:
            raise ValueError("the file holds more rows than its header promises")
    shape = columns.from_named({key: values for key, (values, _) in tables.get("vertex", {}).items()})
    if tables.get("face"):
        return replace(shape, faces=triangulate(shape.points, *_corners(tables["face"])))
    if tables.get("tristrips"):
        corners = _from_strips(*_corners(tables["tristrips"]))
        return replace(shape, faces=triangulate(shape.points, corners.ravel(), np.full(len(corners), 3)))
    return shape


def _corners(table: _Table) -> tuple[np.ndarray, np.ndarray]:
    for key, (corners, sizes) in table.items():
        if key.startswith("vertex_i") and len(sizes):
            return corners.astype(np.int64), sizes
    raise ValueError(f"the faces have no list vertex_indices, only {', '.join(table)[:200]}")


def _from_strips(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return [triangles, 3]. A strip ends with its row or at -1, and lists every second triangle backwards."""
    corners = np.insert(corners, sizes.cumsum(), -1)
    index = np.arange(len(corners))
    is_odd = (index - np.maximum.accumulate((index + 1) * (corners == -1))) % 2
    triangles = corners.take(np.column_stack([index + is_odd, index + 1 - is_odd, index + 2]), mode="clip")
    return triangles[(triangles != -1).all(1)]


def _header(text: str) -> tuple[list[_Element], bool]:
    elements: list[_Element] = []
    order: str | None = None

    def dtype(name: str) -> np.dtype:
        return np.dtype(order + _TYPES[name] if order else np.float64)

    for line in re.split(r"[\r\n]+", text):
        match line.lower().split():
            case ["format", kind, *_] if kind in _BYTE_ORDERS:
                order = _BYTE_ORDERS[kind]
            case ["element", name, count] if count.isdecimal():
                check_count(int(count), f"{name} rows")
                elements.append(_Element(name, int(count)))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties.append((name, dtype(length), dtype(kind)))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append((name, None, dtype(kind)))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"cannot read the PLY header line {line[:80]!r}")
    return elements, order is None


def _read_element(element: _Element, body: memoryview) -> tuple[_Table, memoryview]:
    """Read runs of rows whose lists are equally long, each as one structured array."""
    runs, left, reach = [], element.count if element.properties else 0, element.count
    layouts: dict[tuple[int, ...], np.dtype] = {}
    lists = [i for i, (_, length, _) in enumerate(element.properties) if length is not None]
    while left:
        lengths = _list_lengths(element, body)
        if lengths not in layouts:
            layouts[lengths] = _layout(element, lengths)
        layout = layouts[lengths]
        rows = np.frombuffer(body, layout, min(left, reach, len(body) // layout.itemsize))
        if not len(rows):
            raise _cut_short(element)
        for i in lists:
            other = rows[f"length{i}"] != lengths[i]
            rows = rows[: other.argmax()] if other.any() else rows
        runs.append(rows)
        # Looking only a little past the last run keeps a mix of triangles and quads linear.
        left, reach, body = left - len(rows), 4 * len(rows) + 16, body[rows.nbytes :]
    table = {}
    for i, (name, length, _) in enumerate(element.properties if runs else ()):
        values = [rows[f"value{i}"] for rows in runs]
        sizes = np.repeat([v.shape[1] for v in values], list(map(len, values))) if length else np.empty(0, np.intp)
        table[name] = np.concatenate(values, axis=None), sizes
    return table, body


def _list_lengths(element: _Element, body: memoryview) -> tuple[int, ...]:
    """Return how many values each property has in the next row."""
    lengths, offset = [], 0
    for _, length, value in element.properties:
        count = 1
        if length is not None:
            count = np.frombuffer(body, length, 1, offset)[0] if offset + length.itemsize <= len(body) else -1
            if not 0 <= count <= len(body) or count != int(count):
                raise _cut_short(element)
            offset += length.itemsize
        lengths.append(int(count))
        offset += lengths[-1] * value.itemsize
    return tuple(lengths)


def _layout(element: _Element, lengths: tuple[int, ...]) -> np.dtype:
    fields: list[tuple] = []
    for i, (_, length, value) in enumerate(element.properties):
        if length is not None:
            fields.append((f"length{i}", length))
        fields.append((f"value{i}", value, (lengths[i],)))
    return np.dtype(fields)


def _cut_short(element: _Element) -> ValueError:
    return ValueError(f"the file is cut short or damaged: its header promises {element.count:,} {element.name} rows")
