import cmath
import gzip
import json
import math
import random
import sys
import warnings
from itertools import pairwise

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import polytoken as pt
from polytoken.cli import app
from polytoken.recipes import get_recipe
from polytoken.testing import check_domain
from polytoken.tokenizers.cad import RELATIONS, program, to_solid, to_text

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PLATE = """grid 0.05
sketch 0 0 -50
outline
line 400 -200
line 400 200
line -400 200
line -400 -200
hole
circle -200 0 60
new 1 -50 50
"""


# These write DeepCAD's layout, in metres, from millimetres. A point of a sketch is a complex number.
def xyz(values, scale=1):
    values = (values.real, values.imag, 0) if np.isscalar(values) else values
    return {axis: round(float(value) * scale, 8) for axis, value in zip("xyz", values, strict=True)}


def lines(*points):
    return [{"type": "Line3D", "start_point": xyz(a, 1e-3), "end_point": xyz(b, 1e-3)} for a, b in pairwise(points)]


def box(low, high):
    return lines(low, complex(high.real, low.imag), high, complex(low.real, high.imag), low)


def circle(centre, radius):
    return [{"type": "Circle3D", "center_point": xyz(centre, 1e-3), "radius": radius / 1000}]


def arc(centre, radius, first, sweep):
    way, sweep = cmath.rect(1, math.radians(first)), math.radians(sweep)
    (ends,) = lines(centre + radius * way, centre + way * cmath.rect(radius, sweep))
    angles = {"type": "Arc3D", "start_angle": 0.0, "end_angle": sweep, "reference_vector": xyz(way)}
    return [ends | circle(centre, radius)[0] | angles]


def sketch(*profiles, origin=(0, 0, 0), axes=((1, 0, 0), (0, 1, 0), (0, 0, 1))):
    transform = {"origin": xyz(origin, 1e-3), **{f"{n}_axis": xyz(axis) for n, axis in zip("xyz", axes, strict=True)}}
    loops = [[{"is_outer": True, "profile_curves": curves} for curves in profile] for profile in profiles]
    return {"type": "Sketch", "transform": transform, "profiles": {f"P{i}": {"loops": x} for i, x in enumerate(loops)}}


def extrude(of, depth, operation="NewBody", extent="OneSide", back=0, profiles=(0,)):
    return {
        "type": "ExtrudeFeature",
        "profiles": [{"sketch": f"F{of}", "profile": f"P{number}"} for number in profiles],
        "operation": f"{operation}FeatureOperation",
        "start_extent": {"type": "ProfilePlaneStartDefinition"},
        "extent_type": f"{extent}FeatureExtentType",
        "extent_one": {"distance": {"value": depth / 1000}, "taper_angle": {"value": 0.0}},
        "extent_two": {"distance": {"value": back / 1000}, "taper_angle": {"value": 0.0}},
    }


def part(*features):
    sequence = [{"index": i, "type": feature["type"], "entity": f"F{i}"} for i, feature in enumerate(features)]
    return {"entities": {f"F{i}": feature for i, feature in reversed(list(enumerate(features)))}, "sequence": sequence}


def prism(*loops, depth=5, **plane):
    return part(sketch(loops, **plane), extrude(0, depth))


def on_block(tool, *extrusion, **options):
    return part(sketch([box(0, 40 + 20j)]), extrude(0, 10), tool, extrude(2, *extrusion, **options))


def plate(**plane):
    return prism(box(0, 40 + 20j), circle(10 + 10j, 3), **plane)


def slot():
    return lines(-5j, 20 - 5j) + arc(20, 5, -90, 180) + lines(20 + 5j, 5j) + arc(0, 5, 90, 180)


def on_top(*profiles):
    return sketch(*profiles, origin=(0, 0, 10))


def bounds(solid, folder):
    solid.save(folder / "part.stl")
    return trimesh.load(folder / "part.stl").bounds


def cad(x, **options):
    return pt.tokenize("cad", x, **options)


SIDE = ((0, 1, 0), (0, 0, 1), (1, 0, 0))
VOLUMES = {
    "plate": (plate(), (800 - 9 * math.pi) * 5),
    "tube, inner loop first": (prism(circle(0, 4), circle(0, 5)), 45 * math.pi),
    "slot": (prism(slot()), (200 + 25 * math.pi) * 5),
    "slot as a hole": (prism(box(-10 - 10j, 30 + 10j), slot()), (600 - 25 * math.pi) * 5),
    "hollow arc": (prism(lines(10, 10 + 10j, 10j) + arc(0, 10, 0, 90)), (100 - 25 * math.pi) * 5),
    "three quarters": (prism(arc(0, 10, 0, 270) + lines(-10j, 0, 10)), 375 * math.pi),
    "two halves": (prism(arc(0, 10, 0, 180) + arc(0, 10, 180, 180)), 500 * math.pi),
    "whole turn": (prism(arc(0, 10, 90, 360)), 500 * math.pi),
    "boss": (on_block(on_top([circle(10 + 10j, 4)]), 6, "Join"), 8000 + 96 * math.pi),
    "pocket": (on_block(on_top([circle(10 + 10j, 4)]), -6, "Cut"), 8000 - 96 * math.pi),
    "far through": (on_block(on_top([circle(10 + 10j, 0.5)]), -9000, "Cut"), 8000 - 2.5 * math.pi),
    "from the side": (on_block(sketch([circle(10 + 5j, 2)], axes=SIDE), 40, "Cut"), 8000 - 160 * math.pi),
    "symmetric": (on_block(on_top([box(0, 5 + 5j)]), 3, "Join", "Symmetric"), 8075),
    "two sides": (on_block(on_top([box(0, 5 + 5j)]), 1, "Cut", "TwoSides", back=4), 7900),
    "intersect two": (
        on_block(on_top([box(0, 5 + 5j)], [box(5, 50 + 2j)]), -4, "Intersect", profiles=(0, 1)),
        (25 + 70) * 4,
    ),
    "ring and its core": (
        part(sketch([circle(0, 5), circle(0, 2)], [circle(0, 2)]), extrude(0, 4, profiles=(0, 1))),
        100 * math.pi,
    ),
    "one sketch twice": (
        part(sketch([box(0, 9 + 9j)], [box(9, 12 + 9j)]), extrude(0, 2), extrude(0, 7, "Join", profiles=(1,))),
        162 + 189,
    ),
}


@pytest.fixture
def kernel():
    pytest.importorskip("OCP")


def test_a_plate_is_these_operations():
    tokens = cad(plate())
    assert to_text(tokens) == PLATE and tokens.labels == PLATE.splitlines()
    assert tokens.ids[[1, 8]].tolist() == [[1, 1, 1, 100], [6, 400, 1, 121]]
    assert tokens.origin.tolist() == [20, 10, 2.5] and tokens.info["step_mm"] == 0.05
    assert tokens.source[[1, 3, 8, 9]].tolist() == [[0, -1, -1, -1], [0, 0, 0, 0], [0, 0, 1, 0], [1, -1, -1, -1]]
    assert tokens.coords[8].tolist() == [-10, 0, -2.5]


def test_positions_and_relations_tell_the_order_and_each_extrusions_sketch():
    tokens = cad(part(sketch([circle(0, 2)]), sketch([circle(0, 9)]), extrude(1, 4), extrude(0, 4, "Cut")))
    assert [label.split()[:2] for label in tokens.labels[7:]] == [["new", "1"], ["cut", "2"]]
    assert tokens.positions.T.tolist() == [list(range(9)), [0, 1, 1, 1, 2, 2, 2, 3, 4], [0, 0, 0, 0, 1, 1, 1, 1, 0]]

    def pairs(tokens, name):
        return sorted(tokens.edges.T[tokens.relations == list(RELATIONS).index(name)].tolist())

    assert pairs(tokens, "swept") == [[7, 4], [7, 5], [7, 6], [8, 1], [8, 2], [8, 3]]
    assert pairs(tokens, "owner") == [[2, 1], [3, 2], [5, 4], [6, 5]]
    assert pairs(tokens, "earlier extrusion") == [[8, 7]] and pairs(tokens, "later extrusion") == [[7, 8]]
    assert pairs(tokens, "earlier overlapping loop") == [[2, 5]]
    apart, across = on_top([circle(50, 9)]), sketch([circle(5 + 5j, 9)], axes=SIDE)
    assert not any(pairs(cad(on_block(tool, 5, "Join")), "later overlapping loop") for tool in (apart, across))
    assert pairs(cad(PLATE), "next curve") == [[3, 4], [4, 5], [5, 6], [6, 3]]
    assert pairs(cad(PLATE), "outline") == [[7, 2]]


@pytest.mark.parametrize("name", VOLUMES)
def test_solids_have_their_closed_form_volumes(name, kernel):
    document, volume = VOLUMES[name]
    tokens = cad(document)
    assert cad(to_text(tokens)).replace(origin=tokens.origin) == tokens
    solid = to_solid(tokens)
    assert solid.bodies == 1 and solid.volume == pytest.approx(volume, rel=1e-9)


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
def test_a_boss_stays_on_its_face_at_any_angle(seed):
    pytest.importorskip("OCP")
    axes = Rotation.random(random_state=seed).as_matrix()
    base, boss = sketch([slot()], axes=axes), sketch([circle(17, 3)], origin=8 * axes[2], axes=axes)
    solid = to_solid(cad(part(base, extrude(0, 8), boss, extrude(2, 5, "Join"))))
    assert solid.bodies == 1 and solid.volume == pytest.approx(1600 + 245 * math.pi, rel=0.02)


def test_a_solid_lies_where_its_sketch_put_it(kernel, tmp_path):
    facing_back = ((-1, 0, 0), (0, 0, 1), (0, 1, 0))
    document = prism(arc(0, 10, 0, 180) + lines(-10, 10), depth=-4, origin=(100, 200, 300), axes=facing_back)
    np.testing.assert_allclose(bounds(to_solid(cad(document)), tmp_path), [[90, 196, 300], [110, 200, 310]], atol=0.02)


def test_step_and_stl_files_hold_the_solid_and_nothing_is_printed(kernel, tmp_path, capfd):
    from OCP.STEPControl import STEPControl_Reader

    from polytoken.tokenizers.cad.kernel import volume

    solid, reader = to_solid(cad(PLATE)), STEPControl_Reader()
    for name in ("新/pièce.STEP", "新/pièce.stl"):
        solid.save(tmp_path / name)
    assert capfd.readouterr() == ("", "")
    reader.ReadFile(str(tmp_path / "新/pièce.STEP"))
    reader.TransferRoots()
    assert volume(reader.OneShape()) == pytest.approx(solid.volume)
    mesh = trimesh.load(tmp_path / "新/pièce.stl")
    assert mesh.is_watertight and mesh.volume == pytest.approx(solid.volume, rel=1e-4)
    with pytest.raises(ValueError, match=r"\.step"):
        solid.save(tmp_path / "part.obj")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLATE.replace("-200 0 60", "-390 0 60"), r"extrusion 1 \(new\): its loops cross"),
        (PLATE.replace("-200 0 60", "-500 0 10"), "outside its outline"),
        (PLATE.replace("line 400 200", "line 0 -300"), "loops cross"),
        ("sketch 0 0 0\noutline\nline 0 0\nline 5 5\nnew 1 0 1", "encloses nothing"),
        (PLATE.replace("new", "cut"), "there is no material"),
        (PLATE + "cut 1 -50 50", "no material is left"),
        (PLATE + "intersect 1 50 60", "no material is left"),
    ],
)
def test_what_makes_no_solid_is_named(text, cause, kernel):
    with pytest.raises(ValueError, match=cause):
        to_solid(cad(text))


def test_pieces_that_do_not_touch_are_counted(kernel):
    assert to_solid(cad(PLATE + "new 1 60 70")).bodies == 2


def test_only_solids_need_the_kernel(monkeypatch):
    monkeypatch.setitem(sys.modules, "OCP", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[cad\]"):
        to_solid(cad(plate()))


@given(st.integers(0, 2**32 - 1))
def test_tokens_do_not_depend_on_how_or_where_a_part_was_drawn(seed):
    def drawn(rng):
        # The same loops, in axes that are turned, moved and perhaps face the other way.
        turn, shift, flip = (
            (rng.uniform(0, 360), complex(rng.uniform(-9, 9), 3), rng.random() < 0.5) if rng else [0] * 3
        )
        way = cmath.rect(1, math.radians(turn))

        def at(point):
            return ((point - shift) / way).conjugate() if flip else (point - shift) / way

        loops = [
            lines(*map(at, (10j, 30 + 10j, 30 - 10j, -10j))) + arc(at(0), 10, (turn + 90 if flip else 90 - turn), 180),
            circle(at(20 + 4j), 2),
            circle(at(20 - 4j), 2),
            lines(*map(at, (0, 5, 5.025 + 3j, 0))),
        ]
        for curves in [*loops, loops] if rng else ():
            rng.shuffle(curves)
        for curve in loops[0] + loops[1] + loops[2] + loops[3]:
            if rng and "end_point" in curve and rng.random() < 0.5:
                curve["start_point"], curve["end_point"] = curve["end_point"], curve["start_point"]
        side, place = -1 if flip else 1, np.array([rng.uniform(-1e3, 1e3) if rng else 0 for _ in "xyz"])
        axes = [(way.real, way.imag, 0), (-side * way.imag, side * way.real, 0), (0, 0, side)]
        return cad(prism(*loops, depth=5 * side, origin=place + np.array([shift.real, shift.imag, 0]), axes=axes))

    plain, other = drawn(None), drawn(random.Random(seed))
    assert other.replace(origin=plain.origin) == plain


def test_ten_times_the_size_changes_only_the_grid():
    assert to_text(cad(prism(box(0, 400 + 200j), circle(100 + 100j, 30), depth=50))) == PLATE.replace("0.05", "0.5")


@given(st.integers(32, 5000), st.floats(1, 1e4), st.floats(0.2, 1))
def test_a_length_is_within_a_step_and_uses_the_levels(levels, radius, share):
    with warnings.catch_warnings(action="ignore"):
        tokens = cad(prism(circle(0, radius), depth=radius * share), levels=levels)
    steps = int(tokens.labels[3].split()[-1])
    assert abs(steps * tokens.info["step_mm"] - radius) <= 0.502 * tokens.info["step_mm"]
    assert levels / 5 - 3 < steps < levels / 2
    assert torch.equal(cad(to_text(tokens), levels=levels).ids, tokens.ids)


def test_what_is_thinner_than_a_step_is_kept_with_a_warning(kernel):
    sheet = prism(box(0, 1000 + 500j), circle(9 + 9j, 0.1), depth=0.2)
    with pytest.warns(UserWarning, match="2 of its loops and depths are thinner than the grid's step of 1 mm"):
        assert to_solid(cad(sheet)).volume == pytest.approx(500_000 - math.pi)
    assert to_solid(cad(sheet, levels=16384)).volume == pytest.approx((500_000 - math.pi / 100) * 0.2)


def test_features_that_extrude_nothing_are_left_out_with_a_warning():
    features = [*reversed(plate()["entities"].values()), sketch() | {"name": "Sketch 2"}, extrude(0, 1, profiles=())]
    with pytest.warns(UserWarning, match="'Sketch 2', 'F3'"):
        assert to_text(cad(part(*features))) == PLATE


def test_an_extrusion_of_two_sketches_becomes_two():
    both = extrude(0, 5) | {"profiles": [{"sketch": f"F{i}", "profile": "P0"} for i in (0, 1)]}
    labels = cad(part(sketch([circle(0, 2)]), sketch([circle(3, 2)]), both)).labels
    assert [label.split()[:2] for label in labels[-2:]] == [["new", "2"], ["join", "1"]]


@pytest.mark.parametrize("text", [json.dumps(plate(), indent=1), PLATE.upper() + "\n# façade\n"], ids=["json", "text"])
def test_files_as_people_save_them(text, tmp_path):
    windows = text.replace("\n", "\r\n")
    contents = {"a.JSON": windows.encode("utf-8-sig"), "b.cad": text.encode("utf-16"), "c.json.gz": None}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content or gzip.compress(text.encode()))
        assert to_text(cad(tmp_path / name)) == to_text(cad("\ufeff" + windows)) == PLATE
    (tmp_path / "cut.json").write_text(text[:40])
    with pytest.raises(ValueError, match=r"cut\.json"):
        cad(tmp_path / "cut.json")


def changed(**changes):
    return part(sketch([slot()]), extrude(0, 5) | changes)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (5, "a dict, a text or a Path"),
        ("[" * 99_999, "not valid JSON"),
        ({"entities": {}}, "not in DeepCAD's layout"),
        (plate() | {"timeline": []}, "not in DeepCAD's layout"),
        (part(sketch([slot()])), "extrudes nothing"),
        (changed(type="FilletFeature", name="Fillet 1"), "'Fillet 1'.*not 'FilletFeature'"),
        (changed(start_extent={"type": "OffsetStartDefinition"}), "starts off"),
        (changed(extent_one={"distance": {"value": 1}, "taper_angle": {"value": 0.1}}), "tapered"),
        (changed(extent_one={"distance": {"value": math.nan}}), "expected a number"),
        (changed(extent_one={"distance": {"value": 0}}), "no depth"),
        (changed(extent_one={}), "'F1' lacks 'distance'"),
        (part(sketch([slot()]), extrude(7, 5)), "'F7', is not among"),
        (prism(slot()[:3]), "not closed"),
        (prism(lines(0, 5, 0)), "encloses nothing"),
        (prism([{"type": "NurbsCurve3D"}]), "not 'NurbsCurve3D'"),
        (prism([arc(0, 5, 0, 90)[0] | {"end_angle": 3}, *lines(5j, 5)]), "do not fit"),
        (prism(slot(), axes=np.ones((3, 3))), "right angles"),
        ("", "holds no sketch"),
        ("part.json", "give a file as a Path"),
        (PLATE.replace("0.05", "0.3"), "line 1.*1, 2 or 5"),
        (PLATE.replace("outline\n", ""), "line 3.*expected outline"),
        (PLATE.replace("400 200", "400.5 200"), "line 5.*'line X Y', in whole numbers"),
        (PLATE.replace("400 200", "600 200"), "line 5.*levels=1024"),
        (PLATE.replace(" 60", " 0"), "line 9.*positive radius"),
        (PLATE.replace("new 1", "new 2"), "2 sketches back"),
        (PLATE.replace("-50 50", "50 50"), "FROM below TO"),
        (PLATE.replace("new 1 -50 50", ""), "last operation"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(x, cause):
    with pytest.raises(ValueError, match=cause):
        cad(x)


def test_limits(monkeypatch):
    with pytest.raises(ValueError, match="levels must be"):
        cad(PLATE, levels=8)
    monkeypatch.setattr(program, "MAX_OPERATIONS", 9)
    for x in (PLATE, plate()):
        with pytest.raises(ValueError, match="limit of 9"):
            cad(x)


@settings(max_examples=100)
@given(st.randoms(use_true_random=True), st.sampled_from([None, "x", [], {}, [[]], 0, -1e-3, 1e8, 10**400, True]))
def test_a_damaged_document_gives_finite_tokens_or_a_value_error(rng, value):
    node = document = on_block(sketch([slot(), circle(5, 2)], axes=SIDE), 40, "Cut")
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not isinstance(node[key], dict | list) or rng.random() < 0.1:
            break
        node = node[key]
    node[key] = value
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            tokens = cad(document)
    except ValueError:
        return
    assert tokens.features.isfinite().all() and torch.equal(cad(to_text(tokens)).ids, tokens.ids)


def test_the_contract_of_a_domain():
    check_domain("cad", [plate(), PLATE, json.dumps(VOLUMES["from the side"][0])], workers=1)


def test_copies_of_a_part_stay_on_one_side_of_a_split():
    def group(x):
        return get_recipe("cad").identity(x, {})

    assert group(plate()) == group(plate(origin=(7, 8, 9))) == group(PLATE) != group(prism(slot()))


def test_training_from_folders_and_tables(tmp_path):
    rows = []
    for operation, sign in (("Join", 1), ("Cut", -1)):
        (tmp_path / "parts" / operation).mkdir(parents=True)
        for size in range(2, 8):
            document = on_block(on_top([circle(20 + 10j, size)]), sign * size, operation)
            rows.append({"part": tmp_path / "parts" / operation / f"{size}.json", "text": to_text(cad(document))})
            rows[-1]["part"].write_text(json.dumps(document))
    small = {"depth": 1, "width": 32, "heads": 2, "levels": 256, "quiet": True}
    pt.fit(tmp_path / "parts", domain="cad", steps=30, out=tmp_path / "run", **small)
    run = pt.load(tmp_path / "run")
    assert run.predict(tmp_path / "parts")["label_pred"].tolist() == ["Cut"] * 6 + ["Join"] * 6
    assert run.embed(rows[0]["part"]).shape == (1, 32)
    masked = pt.fit(rows, inputs={"text": "cad"}, objective="masked", steps=2, **small | {"levels": 1024})
    assert np.isfinite(masked.embed([PLATE])).all()
    assert "circle 0 0 40" in CliRunner().invoke(app, ["inspect", "cad", str(rows[0]["part"])]).output
