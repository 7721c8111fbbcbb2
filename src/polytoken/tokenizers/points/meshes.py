"""OFF, OBJ and STL. Unlike trimesh's readers, these keep the file's numbering and notice a file cut short."""

import re
from dataclasses import replace
from itertools import chain

import numpy as np

from polytoken import files
from polytoken.tokenizers.points.columns import unit_colours
from polytoken.tokenizers.points.polygons import triangulate
from polytoken.tokenizers.points.shape import Shape, check_count

_OFF = re.compile(r"\s*(?:(?:ST)?(C?)(N?)OFF)?\s*(\d+)\s+(\d+).*", re.IGNORECASE)
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])


def read_off(data: bytes, name: str) -> Shape:
    text = _without_comments(data, name)
    header = _OFF.match(text)
    if header is None:
        raise ValueError("not an OFF file: it must start with OFF and the counts of vertices and faces")
    coloured, oriented, vertices, faces = bool(header[1]), bool(header[2]), int(header[3]), int(header[4])
    check_count(vertices)
    lines = [line for line in text[header.end() :].split("\n") if line.strip()]
    if len(lines) != vertices + faces:
        raise ValueError(
            f"the header promises {vertices:,} vertices and {faces:,} faces, but {len(lines):,} rows follow"
        )
    table = _numbers(lines[:vertices], 3 + 3 * oriented + 3 * coloured)
    shape = Shape(table[:, :3], table[:, 3:6] if oriented else None, unit_colours(table[:, -3:]) if coloured else None)
    stated = [int(line.split(maxsplit=1)[0]) for line in lines[vertices:]]
    corners, sizes = _end_to_end([line.split()[1 : 1 + n] for line, n in zip(lines[vertices:], stated, strict=True)])
    if (short := sizes < stated).any():
        raise ValueError(f"face {short.argmax() + 1} is cut short")
    return replace(shape, faces=triangulate(shape.points, corners, sizes))


def read_obj(data: bytes, name: str) -> Shape:
    rows: dict[str, list[str]] = {"v": [], "vn": [], "f": [], "surf": []}
    defined = []  # the vertices before each face, from which a negative index counts back
    materials, firsts = [""], [0]  # each `usemtl`, and the first face after it
    text = _without_comments(data, name)
    for line in text.replace("\\\n", " ").replace("\t", " ").split("\n"):
        keyword, _, rest = line.lstrip().partition(" ")
        if keyword in rows:
            rows[keyword].append(rest)
            if keyword == "f":
                defined.append(len(rows["v"]))
        elif keyword == "usemtl":
            materials.append(rest.strip())
            firsts.append(len(defined))
    if rows["surf"]:
        raise ValueError("the OBJ holds NURBS surfaces, whose vertices do not lie on them; export it as polygons")
    check_count(len(rows["v"]))
    coloured = all(len(row.split()) >= 6 for row in rows["v"])
    table = _numbers(rows["v"], 6 if coloured else 3)
    written = "\n".join(rows["f"])
    polygons = [row.split() for row in re.sub(r"/\S*", "", written).split("\n")] if rows["f"] else []
    corners, sizes = _end_to_end(polygons)
    if polygons and sizes[-1] < 3 and not text.endswith("\n"):  # a whole line may be an edge saved as a face
        raise ValueError("the last face is cut short")
    corners = np.where(corners < 0, corners + np.repeat(defined, sizes), corners - 1).astype(np.int64)
    return Shape(
        table[:, :3],
        _numbers(rows["vn"], 3) if not polygons and len(rows["vn"]) == len(table) else None,
        unit_colours(table[:, 3:]) if coloured else None,
        triangulate(table[:, :3], corners, sizes),
        materials=np.arange(len(firsts)).repeat(np.diff([*firsts, len(sizes)])).repeat((sizes - 2).clip(0)),
        material_names=tuple(materials),
    )


def read_stl(data: bytes, name: str) -> Shape:
    # Binary files may start with "solid" too; in a text file these four bytes would promise gigabytes.
    count = int.from_bytes(data[80:84], "little") or (len(data) - 84) // _STL_TRIANGLE.itemsize  # 0 if streamed
    end = 84 + count * _STL_TRIANGLE.itemsize
    if 84 < end <= len(data) and len(data[end:].rstrip(b"\0 ")) < _STL_TRIANGLE.itemsize * 4:
        check_count(3 * count)
        points = np.frombuffer(data, _STL_TRIANGLE, count, 84)["corners"].reshape(-1, 3).astype(np.float64)
    else:
        text = data.lower()
        if b"endsolid" not in text[-1000:] or b"facet" not in text:
            raise ValueError("the STL file is cut short, or has no triangles")
        rows = re.findall(rb"\bvertex[ \t]+(\S+[ \t]+\S+[ \t]+\S+)", text)
        if len(rows) != 3 * text.count(b"endloop"):
            raise ValueError("a facet does not have three vertices")
        points = _numbers([row.decode("latin-1") for row in rows], 3)
    return Shape(points, faces=np.arange(len(points)).reshape(-1, 3))


def _end_to_end(polygons: list[list[str]]) -> tuple[np.ndarray, np.ndarray]:
    """Return all the corners, and how many each polygon has."""
    return np.array(list(chain.from_iterable(polygons)), np.int64), np.array(list(map(len, polygons)), np.intp)


def _without_comments(data: bytes, name: str) -> str:
    return re.sub(r"#.*", "", files.unify_newlines(files.decode(data, name)))


def _numbers(rows: list[str], width: int) -> np.ndarray:
    """Return the first `width` numbers of each row."""
    if not rows:
        raise ValueError("there are no vertices")
    if not all(map(str.strip, rows)):
        raise ValueError("a vertex has no coordinates")
    if "," in rows[0] or "," in rows[-1]:  # exported where the decimal mark is a comma
        rows = [row.replace(",", ".") for row in rows]
    try:
        return np.loadtxt(rows, usecols=range(width), ndmin=2, comments=None)
    except ValueError as error:
        raise ValueError(f"a vertex is not {width} numbers: {error}") from error
