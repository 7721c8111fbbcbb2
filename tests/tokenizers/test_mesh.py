import gzip
import json

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from trimesh.creation import annulus, box, icosphere

import polytoken as pt
from polytoken.recipes import get_recipe
from polytoken.registry import get_domain
from polytoken.tokenizers.mesh import RELATIONS
from polytoken.tokenizers.mesh.channels import turned

ELEMENTS = ("face", "vertex", "edge")
NORMAL, SHARE, FOLD, MATERIAL_BORDER = slice(6, 9), 28, 30, 38
SURVEY = np.array([500_000, 5_000_000, 100])
SMALL = {"depth": 1, "width": 32, "heads": 2, "quiet": True, "workers": 1}


def made(vertices, faces, **more):
    return trimesh.Trimesh(vertices, faces, process=False, **more)


def lumpy(subdivisions=1):
    ball = icosphere(subdivisions)
    return made(ball.vertices * np.random.default_rng(0).uniform(0.8, 1.2, (len(ball.vertices), 1)), ball.faces)


def soup(mesh, rng):
    """The same triangles, each with its own vertices, in another order and from another corner."""
    corners = np.roll(mesh.triangles[rng.permutation(len(mesh.faces))], rng.integers(3), axis=1)
    order = rng.permutation(3 * len(corners))
    return made(corners.reshape(-1, 3)[order], order.argsort().reshape(-1, 3))


def two_sided(mesh):
    return made(mesh.vertices, np.vstack([mesh.faces, mesh.faces[:, ::-1]]))


def kinds(tokens):
    return {RELATIONS[kind]: count for kind, count in enumerate(tokens.relations.bincount().tolist()) if count}


def assert_alike(a, b):
    assert torch.equal(a.edges, b.edges) and torch.equal(a.relations, b.relations)
    for field in ("features", "positions"):
        torch.testing.assert_close(getattr(a, field), getattr(b, field), atol=1e-4, rtol=0)


def test_a_box_has_its_faces_vertices_and_edges():
    faces, vertices, edges = (pt.tokenize("mesh", box((1, 2, 3)), element=element) for element in ELEMENTS)
    assert (len(faces), len(vertices), len(edges)) == (12, 8, 18)
    assert kinds(faces) == kinds(vertices) == {"flat": 12, "sharply convex": 24}
    assert kinds(edges) == {"same face": 72}
    assert faces.info["area"] == pytest.approx(22) and faces.info["closed"]
    assert "vertex at (0.5, -1, 1.5)" in vertices.labels
    assert faces.features.shape[1:] == get_domain("mesh").layout().feature_shape


def test_tokens_agree_with_trimesh():
    mesh = lumpy()
    faces, vertices, edges = (pt.tokenize("mesh", mesh, element=element) for element in ELEMENTS)
    source = faces.source.numpy()
    assert np.allclose(faces.coords + faces.origin, mesh.triangles_center[source], atol=1e-6)
    assert np.allclose(faces.features[:, NORMAL], mesh.face_normals[source], atol=1e-6)
    assert np.allclose((faces.features[:, SHARE] / 4) ** 2, mesh.area_faces[source] / mesh.area)
    assert {frozenset(pair) for pair in source[faces.edges.T]} == set(map(frozenset, mesh.face_adjacency))
    assert np.allclose(vertices.coords + vertices.origin, mesh.vertices[vertices.source], atol=1e-6)
    signed = mesh.face_adjacency_angles * np.where(mesh.face_adjacency_convex, 1, -1)
    folds = dict(zip(map(tuple, np.sort(mesh.face_adjacency_edges).tolist()), signed, strict=True))
    assert np.allclose(edges.features[:, FOLD], [folds[tuple(pair)] for pair in edges.source.tolist()], atol=1e-5)
    assert signed.min() < 0 < signed.max()


@settings(max_examples=25)
@given(
    st.sampled_from([box((1, 2, 3)), lumpy(), annulus(1, 2, 1, sections=8), icosphere(2), two_sided(box())]),
    st.sampled_from(ELEMENTS),
    st.sampled_from([5, 30, 1000]),
    st.integers(0, 100),
)
def test_numbering_place_and_scale_do_not_matter(mesh, element, max_tokens, seed):
    rng = np.random.default_rng(seed)
    other = soup(mesh, rng).apply_scale(rng.uniform(0.5, 50)).apply_translation(SURVEY * rng.random())
    assert_alike(*(pt.tokenize("mesh", x, element=element, max_tokens=max_tokens) for x in (mesh, other)))


def test_a_prediction_depends_on_shape_and_not_on_numbering_or_place(scrambled):
    mesh = lumpy(2)
    shapes = mesh, soup(mesh, np.random.default_rng(0)).apply_translation(SURVEY), icosphere(2)
    first, same, other = scrambled("mesh")(pt.pack([pt.tokenize("mesh", x) for x in shapes])).pooled
    torch.testing.assert_close(first, same, atol=1e-4, rtol=0)
    assert (first - other).abs().max() > 1e-2


def test_vertices_a_rounding_apart_are_joined_but_small_parts_of_a_large_scene_are_not():
    rng = np.random.default_rng(0)
    noisy = soup(box(), rng)
    noisy.vertices += rng.normal(size=(36, 3)) * 1e-7
    assert kinds(pt.tokenize("mesh", noisy)) == {"flat": 12, "sharply convex": 24}
    scene = pt.tokenize("mesh", box() + box().apply_translation([1e7, 0, 0]))
    assert scene.info["vertices"] == 16 and scene.info["closed"]


def test_faces_that_share_an_edge_with_many_join_the_one_across_their_own_solid():
    touching = pt.tokenize("mesh", box() + box().apply_translation([1, 1, 0]))
    assert kinds(touching) == {"flat": 24, "sharply convex": 48}
    assert ((touching.source[touching.edges] // 12).diff(dim=0) == 0).all()
    assert kinds(pt.tokenize("mesh", two_sided(box()))) == {"flat": 24, "sharply convex": 24, "sharply concave": 24}


def test_a_face_wound_backwards_does_not_change_its_neighbours():
    mesh = lumpy()
    flipped = made(mesh.vertices, np.vstack([mesh.faces[:1, ::-1], mesh.faces[1:]]))
    right, wrong = (t.features[t.source.argsort()] for t in (pt.tokenize("mesh", x) for x in (mesh, flipped)))
    torch.testing.assert_close(right[1:], wrong[1:])


def test_an_open_mesh_has_a_border_and_empty_faces_do_no_harm():
    square = made([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 0, 0]], [[0, 1, 2], [0, 2, 3], [0, 1, 4], [2, 2, 3]])
    faces, vertices, edges = (pt.tokenize("mesh", square, element=element) for element in ELEMENTS)
    assert (len(faces), len(vertices), len(edges)) == (4, 4, 5) and not faces.info["closed"]
    assert kinds(faces) == {"flat": 2} and kinds(vertices) == {"flat": 2, "border": 8}
    assert all(tokens.features.abs().max() < 5 for tokens in (faces, vertices, edges))


@pytest.mark.parametrize("element", ELEMENTS)
def test_patches_cover_the_surface_and_every_element_has_one(element):
    mesh = icosphere(4)
    tokens = pt.tokenize("mesh", mesh, element=element, max_tokens=300)
    assert len(tokens) == 300 and tokens.labels[0].startswith("patch of")
    assert ((tokens.features[:, SHARE] / 4) ** 2).sum() == pytest.approx(1, abs=1e-5)
    assert len(tokens.edges.unique()) == 300
    assert (tokens.edges.diff(dim=0).abs() < 32).float().mean() > 0.7  # neighbours are near in the order too
    edges = mesh.vertices[np.unique(mesh.edges_sorted, axis=0)].mean(1)
    places = {"face": mesh.triangles_center, "vertex": mesh.vertices, "edge": edges}[element]
    owners = get_domain("mesh").elements(mesh, tokens)
    assert np.linalg.norm(tokens.coords.numpy()[owners] - places, axis=1).max() < 0.2


def test_repeated_faces_leave_no_patch_empty():
    tokens = pt.tokenize("mesh", made(box().vertices, np.tile(box().faces, (5, 1))), max_tokens=20)
    assert len(tokens) == 12 and tokens.features.isfinite().all()


def test_unit_shows_size():
    small, large = (pt.tokenize("mesh", box().apply_scale(size), unit=1.0) for size in (1, 5))
    assert torch.allclose(large.positions, 5 * small.positions) and not torch.allclose(small.features, large.features)


def test_materials_of_an_obj_follow_its_polygons(tmp_path):
    vertices = "".join(f"v {x} {y} 0\n" for x in range(4) for y in range(2))
    (tmp_path / "a.obj").write_text(vertices + "f 1 3 2\nusemtl oak wood\nf 3 5 6 4\nusemtl steel\nf 5 7 8 6\n")
    tokens = pt.tokenize("mesh", tmp_path / "a.obj", materials=["steel", "oak wood", "gold"])
    assert tokens.features[tokens.source.argsort(), -3:].tolist() == [[0, 0, 0]] + [[0, 1, 0]] * 2 + [[1, 0, 0]] * 2
    assert kinds(tokens)["material border"] == 2 and (tokens.features[:, MATERIAL_BORDER] > 0).sum() == 2
    assert tokens.info["materials"] == ["oak wood", "steel"]


def test_colours_come_from_materials_and_faces(tmp_path):
    red = box()
    paint = trimesh.visual.material.PBRMaterial(name="paint", baseColorFactor=[255, 0, 0, 255])
    red.visual = trimesh.visual.TextureVisuals(material=paint)
    trimesh.Scene([red, box().apply_translation([3, 0, 0])]).export(tmp_path / "a.glb")
    tokens = pt.tokenize("mesh", tmp_path / "a.glb", colours=True, materials="paint")
    assert tokens.features[tokens.coords[:, 0].argsort(), -4:].tolist() == [[1, 0, 0, 1]] * 12 + [[0, 0, 0, 0]] * 12
    colours = np.random.default_rng(0).integers(256, size=(12, 3))
    tokens = pt.tokenize("mesh", made(red.vertices, red.faces, face_colors=colours), colours=True)
    assert np.allclose(tokens.features[:, -3:], colours[tokens.source] / 255)


@pytest.mark.parametrize("kind", ["stl", "obj", "off", "ply", "glb", "gltf", "3mf"])
def test_every_format_gives_the_same_tokens(kind, tmp_path):
    mesh = box((1, 2, 3))
    mesh.export(tmp_path / f"a.{kind}")
    packed = tmp_path / f"B.{kind.upper()}.gz"
    packed.write_bytes(gzip.compress((tmp_path / f"a.{kind}").read_bytes()))
    assert_alike(pt.tokenize("mesh", packed), pt.tokenize("mesh", mesh))


def test_a_gltf_names_the_file_that_it_lacks(tmp_path):
    box().export(tmp_path / "a.gltf")
    lost = json.loads((tmp_path / "a.gltf").read_text())["buffers"][0]["uri"]
    (tmp_path / lost).unlink()
    with pytest.raises(ValueError, match=f"a.gltf.*{lost}"):
        pt.tokenize("mesh", tmp_path / "a.gltf")


def test_faces_with_no_place_are_dropped_with_a_warning():
    mesh = made([*box().vertices, [np.nan, 0, 0]], [[0, 1, 8], *box().faces])
    with pytest.warns(UserWarning, match="1 of 13 triangles"):
        tokens = pt.tokenize("mesh", mesh)
    assert_alike(tokens, pt.tokenize("mesh", box()))
    assert get_domain("mesh").elements(mesh, tokens).tolist() == [-1, *tokens.source.argsort().tolist()]


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (np.zeros((5, 3)), {}, "trimesh object"),
        (trimesh.PointCloud(np.eye(3)), {}, "no faces"),
        (made(np.ones((3, 3)), [[0, 1, 2]]), {}, "no area"),
        (box(), {"element": "faces"}, "element must"),
        (box(), {"max_tokens": 0}, "max_tokens must"),
        (box(), {"materials": True}, "list of"),
        (box(), {"unit": 1e-30}, "proportion"),
    ],
)
def test_bad_input_names_its_cause(x, options, cause):
    with pytest.raises(ValueError, match=cause):
        pt.tokenize("mesh", x, **options)


def test_awkward_and_real_files(shared):
    folder = shared / "awkward/geometry"
    plain = pt.tokenize("mesh", folder / "box.off")
    for path in folder.glob("box_*"):
        tokens = pt.tokenize("mesh", path)
        assert (len(tokens), tokens.info["vertices"], kinds(tokens)["sharply convex"]) == (12, 8, 24)
        assert tokens.info["area"] == pytest.approx(22)
        if path.stem not in ("box_quads", "box_two_materials", "box_normals"):
            assert_alike(tokens, plain)
    assert len(pt.tokenize("mesh", folder / "mesh_unused_vertex.off", element="vertex")) == 4
    assert pt.tokenize("mesh", folder / "two_instances.glb").info["area"] == pytest.approx(30)
    for path in (path for kind in ("stl", "obj", "off", "glb") for path in (shared / "data/formats" / kind).iterdir()):
        tokens = pt.tokenize("mesh", path, colours=True)
        assert len(tokens) == tokens.info["triangles"] and tokens.features.abs().max() < 5
        assert tokens.edges.shape[1] > 2 * len(tokens)


@settings(max_examples=12)
@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_turned_features_are_those_of_the_turned_mesh(axes, signs):
    turn, mesh = np.eye(3)[axes] * signs, lumpy()
    other = made(mesh.vertices @ turn, mesh.faces[:, :: round(np.linalg.det(turn))])
    before, after = (t.features[t.source.argsort()] for t in (pt.tokenize("mesh", x) for x in (mesh, other)))
    torch.testing.assert_close(turned(before, torch.from_numpy(turn).float()), after)


def test_augmentation_is_seeded_and_leaves_its_input_alone():
    tokens, augment = pt.tokenize("mesh", lumpy()), get_recipe("mesh").augment
    first, again = ([augment(tokens, np.random.default_rng(seed), {}) for seed in range(6)] for _ in range(2))
    assert first == again and first[0] != first[1] and tokens == pt.tokenize("mesh", lumpy())


def test_a_folder_trains_and_the_run_reloads(tmp_path):
    rng = np.random.default_rng(0)
    makers = {"box": box, "ring": lambda: annulus(1, 2, 1, sections=5)}
    for name, make in makers.items():
        (tmp_path / "parts" / name).mkdir(parents=True)
        for i in range(6):
            make().apply_scale(rng.uniform(1, 2, 3)).export(tmp_path / f"parts/{name}/{i}.stl")
    pt.fit(tmp_path / "parts", domain="mesh", out=tmp_path / "run", steps=30, **SMALL)
    run = pt.load(tmp_path / "run")
    assert run.predict([make() for make in makers.values()])["label_pred"].tolist() == list(makers)
    assert run.embed(box()).shape == (1, 32)
    masked = pt.fit(tmp_path / "parts", domain="mesh", objective="masked", steps=2, **SMALL)
    assert np.isfinite(masked.report["scores"]["test"]["mesh"]["feature_mse"])


def test_each_face_can_have_a_label():
    rings = [soup(annulus(1, 2 + i / 8, 1, sections=5), np.random.default_rng(i)) for i in range(8)]
    sides = [np.where(np.abs(ring.face_normals[:, 2]) > 0.5, "cap", "wall").tolist() for ring in rings]
    table = {"x": rings[1:], "y": sides[1:]}
    run = pt.fit(table, inputs={"x": "mesh"}, target="y", steps=30, augment=False, **SMALL)
    assert run.predict(rings[:1])["y_pred"][0].tolist() == sides[0]


def test_the_domain_keeps_the_contract():
    pt.testing.check_domain("mesh", [box(), lumpy()], workers=1, element="edge", colours=True, materials=["oak"])


@pytest.mark.parametrize("domain", ["mesh", "voxels", "points"])
def test_a_shape_in_two_formats_is_one_input(domain, tmp_path):
    shapes = [trimesh.convex.convex_hull(np.random.default_rng(seed).normal(size=(9, 3))) for seed in range(2)]
    shapes[0].export(tmp_path / "a.off")
    shapes[0].copy().apply_translation([5, 0, 0]).export(tmp_path / "a.stl")
    shapes[0].copy().apply_scale([-1, 1, 1]).export(tmp_path / "mirrored.stl")
    shapes[1].export(tmp_path / "b.stl")
    files = [tmp_path / name for name in ("a.off", "b.stl", "a.stl", "mirrored.stl")]
    rows = {"file": files, "y": [0, 1, 0, 1], "split": ["train", "train", "test", "test"]}
    run = pt.fit(rows, inputs={"file": domain}, target="y", split_column="split", steps=1, depth=1, quiet=True)
    assert run.report["also_in_train"]["test"] == [2]
