import contextlib
import gzip
import io
import random
import struct
import warnings

import laspy
import numpy as np
import pandas as pd
import pytest
import torch
import trimesh

import polytoken as pt
from polytoken.tokenizers.points.reading import read

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*dropped 1577")

CLOUD = np.random.default_rng(0).integers(-999, 999, (12, 3)) / 8  # exact in float32 and in three decimals
COLOURS = np.random.default_rng(1).integers(0, 256, (12, 3))
BOX = trimesh.creation.box([1, 2, 3])
# An L of area 3, from a corner that cannot see all of it, and a triangle of area 1/2.
OUTLINE = np.array([[2, 0, 0], [2, 1, 0], [1, 1, 0], [1, 2, 0], [0, 2, 0], [0, 0, 0], [0, 0, 0.5]])
POLYGONS = [[0, 1, 2, 3, 4, 5], [0, 5, 6]]


def lines(table, separator=" ", start=""):
    return "".join(start + separator.join(map(str, row)) + "\n" for row in np.asarray(table, object).tolist())


def ply(kind):
    header = (
        f"ply\nformat {kind} 1.0\nelement vertex 7\nproperty float x\nproperty float y\nproperty float z\n"
        "element face 2\nproperty list uchar int vertex_indices\nproperty uchar flag\nend_header\n"
    )
    if kind == "ascii":
        return (header + lines(OUTLINE) + lines([[len(p), *p, 1] for p in POLYGONS])).encode()
    order = "<" if "little" in kind else ">"
    faces = b"".join(struct.pack(f"{order}B{len(p)}iB", len(p), *p, 1) for p in POLYGONS)
    return header.encode() + OUTLINE.astype(f"{order}f4").tobytes() + faces


def pcd(kind):
    header = f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 12\nHEIGHT 1\nPOINTS 12\nDATA {kind}\n".encode()
    table = np.column_stack([CLOUD.astype("<f4"), (COLOURS @ [2**16, 2**8, 1]).astype("<u4").view("<f4")])
    if kind != "binary_compressed":
        return header + (lines(table).encode() if kind == "ascii" else table.tobytes())
    plain = table.T.tobytes()
    packed = b"".join(b"\x1f" + plain[i : i + 32] for i in range(0, len(plain), 32))
    return header + struct.pack("<II", len(packed), len(plain)) + packed


def las(compressed):
    scan = laspy.create(point_format=2)
    scan.header.scales = [0.125] * 3
    scan.x, scan.y, scan.z = CLOUD.T
    scan.red, scan.green, scan.blue = COLOURS.T * 257
    stream = io.BytesIO()
    scan.write(stream, do_compress=compressed)
    return stream.getvalue()


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


COLOURED = np.hstack([CLOUD, COLOURS])
CLOUD_FILES = {
    **{f"{kind}.pcd": pcd(kind) for kind in ("ascii", "binary", "binary_compressed")},
    "scan.las": las(False),
    "scan.laz": las(True),
    "array.npy": npy(np.asfortranarray(COLOURED)),
    "plain.xyz": lines(COLOURED).encode(),
    "intensity.pts": ("12\n" + lines(np.insert(COLOURED, 3, -7, axis=1))).encode(),
    "named.csv": ("Blue,Green,Red,Z,Y,X\n" + lines(COLOURED[:, ::-1], ",")).encode(),
    "cloud.obj": lines(COLOURED, start="v ").encode(),
    "cloud.off": ("COFF 12 0 0\n" + lines(COLOURED)).encode(),
    "cloud.ply": trimesh.PointCloud(CLOUD, COLOURS).export(file_type="ply"),
    "cloud.glb": trimesh.PointCloud(CLOUD, COLOURS).export(file_type="glb"),
}
POLYGON_FILES = {
    **{f"{kind}.ply": ply(kind) for kind in ("ascii", "binary_little_endian", "binary_big_endian")},
    "mesh.off": ("OFF # a comment\n7 2 0\n" + lines(OUTLINE) + lines([[len(p), *p] for p in POLYGONS])).encode(),
    "mesh.obj": (lines(OUTLINE, start="v\t") + "f 1/1 2/1 3/1 \\\n 4/1 5/1 6/1\nf -7//1 -2//1 -1//1\nv 9 9 9").encode(),
}
BOX_FILES = {
    "binary.stl": b"solid" + BOX.export(file_type="stl")[5:] + b"\n",
    "text.STL": BOX.export(file_type="stl_ascii").upper().encode(),
    "box.glb": BOX.export(file_type="glb"),
}
FILES = CLOUD_FILES | POLYGON_FILES | BOX_FILES


@pytest.fixture
def save(tmp_path):
    def write(name, data):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return write


def area(shape):
    return trimesh.Trimesh(shape.points, shape.faces, process=False).area


@pytest.mark.parametrize("name", CLOUD_FILES)
def test_every_format_gives_the_same_cloud(name, save):
    for path in (save(name, FILES[name]), str(save(name + ".gz", gzip.compress(FILES[name])))):
        shape = read(path)
        np.testing.assert_array_equal(shape.points, CLOUD)
        np.testing.assert_allclose(shape.colours, COLOURS / 255, atol=1e-6)


@pytest.mark.parametrize("name", POLYGON_FILES)
def test_mixed_and_concave_polygons_keep_their_area(name, save):
    assert area(read(save(name, FILES[name]))) == pytest.approx(3.5)


@pytest.mark.parametrize("name", BOX_FILES)
def test_every_format_gives_the_same_mesh(name, save):
    assert pt.tokenize("points", save(name, FILES[name]), normals=True) == pt.tokenize("points", BOX, normals=True)


def test_every_instance_is_placed_and_mirrored_ones_face_outward(save):
    scene = trimesh.Scene(BOX)
    mirror = np.diag([-2.0, 2, 2, 1])
    mirror[0, 3] = 10
    scene.graph.update("copy", matrix=mirror, geometry=next(iter(scene.geometry)))
    shape = read(save("scene.glb", scene.export(file_type="glb")))
    assert trimesh.Trimesh(shape.points, shape.faces).volume == pytest.approx(6 + 48)
    assert shape.points[:, 0].max() == 11


FRAME = pd.DataFrame(CLOUD, columns=["x", "y", "z"])
TABLES = {
    "tabs": lines(CLOUD, "\t"),
    "padded commas": lines(CLOUD, " , ", "  "),
    "trailing separator": lines(CLOUD, ";").replace("\n", ";\n"),
    "decimal commas": lines(CLOUD).replace(".", ","),
    "semicolons and decimal commas": FRAME.to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": FRAME.to_csv(decimal=",", index=False),
    "title and empty rows": "Survey 3, 2024\n\nX (m),Y (m),Z (m)\n,,\n" + lines(CLOUD, ",").replace("\n", "\n\n"),
    "comments": "# 1 2 3\n//X Y Z\n" + lines(CLOUD) + "# the end\n",
    "numbered rows": FRAME.to_csv(),
    "numbered rows and columns": pd.DataFrame(CLOUD).to_csv(),
    "numbered columns": pd.DataFrame(CLOUD).to_csv(index=False),
    "other columns": FRAME.assign(note="a, b", time=5.5)[["time", "note", "z", "x", "y"]].to_csv(index=False),
    "labels": lines(CLOUD, ",", "tree,"),
    "survey names": "Point,Northing,Easting,Elevation\n" + lines(CLOUD[:, [1, 0, 2]], ",", "7,"),
    "old Mac": lines(CLOUD).replace("\n", "\r"),
    "Excel Unicode": FRAME.to_csv(sep="\t", index=False, lineterminator="\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(name, save):
    np.testing.assert_array_equal(read(save("cloud.csv", TABLES[name])).points, CLOUD)


def test_named_columns_of_arrays_and_frames():
    for x in (FRAME[["z", "x", "y"]], FRAME.to_records()):
        np.testing.assert_array_equal(read(x).points, CLOUD)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.xyz", "", "empty"),
        ("a.xyz", "1 2\n3 4\n", "three numbers"),
        ("a.xyz", "1 2 3\n4 five 6\n", "row 2, column 2"),
        ("a.xyz", "1 2 3\n4 5 6 7 8 9\n", "line 2"),
        ("a.csv", "1,500;2;3\n4.5;5;6\n", "row 1, column 1"),
        ("a.csv", "1,500;2.5;3\n4;5;6\n", "row 1, column 1"),
        ("a.csv", 'x,y,z\n"1,200.5",2,3\n4,5,6\n', "row 1, column 1"),
        ("a.csv", "x,y,z\n1,2,3\n#REF!,5,6\n", "row 2, column 1"),
        ("a.xyz", "one 2 3\n4 5 6\n7 8 9\n", "row 1, column 1"),
        ("a.csv", "lat,lon,alt\n1,2,3\n", "project"),
        ("a.csv", "time,a,b,c\n1,2,3,4\n", "name three"),
        ("a.xyz", "2\n\nH 0 0 0\nH 0 0 0.7\n", "molecule"),
        ("a.off", "OFF 3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 3\n", "names a vertex"),
        ("a.off", "OFF 3 1 0\n0 0 0\n1 0 0\n2 0 0\n3 0 1 2\n", "no area"),
        ("a.off", "OFF 4000000000 1 0\n", "limit"),
        ("a.ply", ply("ascii").replace(b"vertex 7", b"vertex 4000000000"), "limit"),
        ("a.pcd", pcd("binary").replace(b"POINTS 12", b"POINTS 4000000000"), "limit"),
        ("a.npy", npy(np.array([{}])), "OBJECT"),
        ("a.glb", b'glTF\2\0\0\0\0\0\0\0\xff\0\0\0JSON{"extensionsRequired":["KHR_draco_mesh_compression"]}', "draco"),
    ],
    ids=lambda value: ascii(value)[:16],
)
def test_a_bad_file_is_named_with_the_cause(name, data, cause, save):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        pt.tokenize("points", save(name, data))


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith((".xyz", ".csv", ".obj"))])
def test_a_file_cut_short_is_noticed(name, save):
    with pytest.raises((ValueError, UserWarning)):
        pt.tokenize("points", save(name, FILES[name][: len(FILES[name]) * 9 // 10]))


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_tokens_or_a_value_error(name, save, capfd):
    rng, data = random.Random(0), FILES[name]
    for _ in range(50):
        at, patch = rng.randrange(len(data)), bytes(rng.choices([*data, *b"\xff\0\n-9" * 20], k=rng.randrange(4)))
        path = save(name, data[:at] + patch + data[at + rng.choice([len(patch), len(patch), 0, 5]) :])
        with warnings.catch_warnings(action="ignore", category=UserWarning), contextlib.suppress(ValueError):
            tokens = pt.tokenize("points", path, groups=4, samples=50, normals=True, colours=True)
            assert tokens.features.isfinite().all()
    assert capfd.readouterr().err == ""


def test_awkward_meshes(shared):
    folder = shared / "awkward/geometry"
    expected = pt.tokenize("points", folder / "box.off")
    cut_otherwise = ("box_quads", "box_two_materials", "box_normals")
    for path in folder.glob("box*"):
        assert area(read(path)) == pytest.approx(22)
        assert path.stem in cut_otherwise or pt.tokenize("points", path) == expected, path.name
    tokens = pt.tokenize("points", folder / "mesh_unused_vertex.off")
    assert (tokens.coords + tokens.origin).abs().max() <= 1
    scene = read(folder / "two_instances.glb")
    assert (len(scene.faces), area(scene)) == (24, pytest.approx(30))


def test_awkward_clouds(shared):
    folder = shared / "awkward/geometry"
    expected = pt.tokenize("points", folder / "cloud.xyz")
    for path in set(folder.glob("cloud_*")) - {folder / "cloud_cut_short.ply"}:
        with pytest.warns(UserWarning, match="dropped 3") if "nan" in path.name else contextlib.nullcontext():
            tokens = pt.tokenize("points", path)
        torch.testing.assert_close(tokens.coords, expected.coords, atol=1e-6, rtol=0)
        torch.testing.assert_close(tokens.features, expected.features)
    for name, count in {"five_points": 5, "one_point": 1, "duplicates": 4, "flat_sheet": 64}.items():
        tokens = pt.tokenize("points", folder / f"{name}.xyz")
        assert len(tokens) == count and tokens.features.isfinite().all()
    for name in ("cloud_cut_short.ply", "water_molecule.xyz", "mesh_zero_area.off"):
        with pytest.raises(ValueError, match=name):
            pt.tokenize("points", folder / name)


def test_real_files_hold_what_their_index_says(shared):
    folder = shared / "data/formats"
    rows = [line.split("\t") for line in (folder / "index.tsv").read_text().splitlines()[1:]]
    others = ("sdf", "mol2", "pdb", "image")
    for name, *_, holds in (row for row in rows if not row[0].startswith(others) and "molecule;" not in row[-1]):
        shape = read(folder / name)
        if shape.faces is not None:
            assert f"{len(shape.faces)} triangles" in holds, name
        else:
            assert f"{len(shape.points)} points" in holds or f"{len(shape.points)} vertex" in holds, name
        assert pt.tokenize("points", folder / name, normals=True, colours=True).features.isfinite().all()


def test_compressed_pcd_with_short_long_and_overlapping_copies(save):
    header = b"FIELDS x y z\nSIZE 1 1 1\nTYPE U U U\nPOINTS 6\nDATA binary_compressed\n"
    packed = bytes([2, 1, 2, 3, 0x20, 2, 0, 9, 0xE0, 2, 1])
    shape = read(save("a.pcd", header + struct.pack("<II", len(packed), 18) + packed))
    assert shape.points.T.tolist() == [[1, 2, 3] * 2, [9, 3] * 3, [9, 3] * 3]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), ("\t", "."), (" ", "."), (";", ",")])
def test_the_row_and_column_numbers_of_pandas_are_not_points(tmp_path, sep, decimal, index):
    frame = pd.DataFrame(CLOUD, index=np.random.default_rng(0).permutation(12))
    frame.to_csv(tmp_path / "cloud.txt", sep=sep, decimal=decimal, index=index)
    assert np.array_equal(read(tmp_path / "cloud.txt").points, CLOUD)


@pytest.mark.parametrize(
    "text",
    [
        lines([[1000 + i * i, *row, "GND"] for i, row in enumerate(CLOUD.tolist())], ","),
        "5\n" + lines(CLOUD[:5]) + "7\n" + lines(CLOUD[5:]),
        "time pos_x pos_y pos_z\n" + lines(CLOUD, start="0.5 "),
        '"Size","Points:0","Points:1","Points:2"\n' + lines(CLOUD, ",", "0.5,"),
    ],
    ids=["a surveyor's point numbers", "two scans", "prefixed names", "ParaView"],
)
def test_the_place_among_other_columns_and_lines(tmp_path, text):
    (tmp_path / "cloud.pts").write_text(text)
    assert np.array_equal(read(tmp_path / "cloud.pts").points, CLOUD)


def test_a_first_point_is_not_taken_for_a_header(tmp_path):
    (tmp_path / "cloud.xyz").write_text("0 1 2\n0.5 1 2\n1 1 2\n")
    assert len(read(tmp_path / "cloud.xyz").points) == 3


@pytest.mark.parametrize(("names", "message"), [("t a b c", "name three"), ("lat lon alt", "angles")])
def test_names_that_are_no_place_are_refused_in_files_and_frames(tmp_path, names, message):
    frame = pd.DataFrame(np.hstack([CLOUD, CLOUD])[:, : len(names.split())], columns=names.split())
    frame.to_csv(tmp_path / "cloud.txt", sep=" ", index=False)
    for x in (frame, tmp_path / "cloud.txt"):
        with pytest.raises(ValueError, match=message):
            read(x)


def test_masked_points_are_dropped():
    with pytest.warns(UserWarning, match="dropped 1 of 13"):
        tokens = pt.tokenize("points", np.ma.masked_equal(np.vstack([CLOUD, [[-9999] * 3]]), -9999))
    assert tokens == pt.tokenize("points", pd.DataFrame(CLOUD, dtype=object))


def test_a_colour_before_a_scalar_field():
    assert np.allclose(read(np.hstack([CLOUD, COLOURS, CLOUD[:, :1]])).colours, COLOURS / 255)


def test_ply_with_decimal_commas(tmp_path):
    (tmp_path / "mesh.ply").write_bytes(ply("ascii").replace(b".", b","))
    assert np.array_equal(read(tmp_path / "mesh.ply").points, OUTLINE)


@pytest.mark.parametrize("point_format", [6, 7, 8, 9, 10])
def test_a_laz_layer_of_gigabytes_is_refused_before_it_is_allocated(tmp_path, point_format):
    scan = laspy.create(point_format=point_format)
    scan.add_extra_dim(laspy.ExtraBytesParams("spare", "u2"))
    scan.xyz = np.arange(3 * 50_001).reshape(-1, 3)  # two chunks
    scan.write(tmp_path / "scan.laz")
    assert np.allclose(read(tmp_path / "scan.laz").points, scan.xyz)
    data = bytearray((tmp_path / "scan.laz").read_bytes())
    data[struct.unpack_from("<I", data, 96)[0] + 8 + scan.point_format.size + 7] = 0xF0
    (tmp_path / "scan.laz").write_bytes(data)
    with pytest.raises(ValueError, match="a chunk is not the size"):
        read(tmp_path / "scan.laz")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.obj", lines(CLOUD, start="v ") + "f 1 2 3\nf 1 3", "last face is cut short"),
        ("a.obj", lines(CLOUD, start="v ") + "cstype bspline\nsurf 0 1 0 1 1 2 3 4\nend\n", "NURBS"),
        ("a.off", "OFF\n12 2 0\n" + lines(CLOUD) + "4 0 1 2\n3 1 2 3\n", "face 1 is cut short"),
        ("a.ply", ply("ascii").decode().replace("vertex_indices", "corners"), "no list vertex_indices"),
        ("a.xyz", "2\nchlorine\nCL .0 .0 .0\nCL .0 .0 1.99\n", "a molecule"),
    ],
)
def test_a_file_is_not_taken_for_a_lesser_shape(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / name)


def test_ply_triangle_strips(tmp_path):
    header = ply("ascii").partition(b"element face")[0].decode()
    strips = "element tristrips 2\nproperty list int int vertex_indices\nend_header\n"
    (tmp_path / "a.ply").write_text(header + strips + lines(OUTLINE) + "9 0 1 2 3 -1 3 4 5 6\n3 0 5 6\n")
    assert read(tmp_path / "a.ply").faces.tolist() == [[0, 1, 2], [2, 1, 3], [3, 4, 5], [5, 4, 6], [0, 5, 6]]


def test_binary_stl_that_is_padded_or_has_no_count(tmp_path):
    data = BOX.export(file_type="stl")
    for saved in (data + bytes(340), data[:80] + bytes(4) + data[84:]):
        (tmp_path / "box.stl").write_bytes(saved)
        assert pt.tokenize("points", tmp_path / "box.stl") == pt.tokenize("points", BOX)
