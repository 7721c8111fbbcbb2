import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import polytoken as pt
from polytoken.registry import get_domain
from polytoken.tokenizers.points import grouping, space

pytestmark = pytest.mark.filterwarnings("error")

SURVEY = np.array([500_000.3, 5_000_000.7, 100.1])
seeds, symmetries = st.integers(0, 10_000), st.sampled_from(["translation", "rigid"])


def tokenize(x, **options):
    return pt.tokenize("points", x, **options)


def sheet(count, seed=0):
    x, y = np.random.default_rng(seed).random((2, count))
    return np.column_stack([x, y, 0.2 * np.sin(5 * x) * y])


def grid(*sizes):
    return np.indices(sizes).reshape(3, -1).T * 0.1


CLOUDS = [sheet(900), sheet(6000), grid(10, 10, 10), grid(40, 25, 1), grid(90, 90, 1), grid(100, 1, 1), grid(2, 2, 2)]


def assert_same(one, other, atol=1e-5):
    torch.testing.assert_close(one.features, other.features, atol=atol, rtol=0)
    torch.testing.assert_close(one.positions, other.positions, atol=atol * 10, rtol=0)


def test_what_a_token_holds():
    cloud = sheet(1500) * 40 + SURVEY
    tokens = tokenize(cloud)
    members, centroid = cloud[tokens.source], cloud.mean(0)
    radius = np.linalg.norm(cloud - centroid, axis=1).max()
    assert tokens.features.shape == (64, *get_domain("points").layout().feature_shape) == (64, 32, 6)
    np.testing.assert_allclose(tokens.coords + tokens.origin, members[:, 0], rtol=0, atol=1e-5)
    np.testing.assert_allclose(tokens.positions, tokens.coords / tokens.unit, atol=1e-5)
    np.testing.assert_allclose(tokens.features[..., :3], (members - members[:, :1]) / tokens.unit, atol=1e-5)
    np.testing.assert_allclose(tokens.features[..., 3:], (members - centroid) / radius, atol=1e-5)
    assert np.median(KDTree(tokens.coords).query(tokens.coords, [2])[0]) == pytest.approx(tokens.unit, rel=0.25)
    assert len(tokens.labels) == 64


def test_the_choice_of_points_never_changes():
    assert tokenize(grid(5, 4, 3), groups=4, neighbours=3).source.tolist() == [
        [59, 32, 58],
        [0, 1, 30],
        [48, 25, 54],
        [11, 8, 35],
    ]
    assert tokenize(trimesh.creation.box([1, 2, 3]), groups=3, neighbours=2).source.tolist() == [[4, 0], [1, 1], [9, 0]]


@given(st.sampled_from(CLOUDS), seeds, symmetries, st.sampled_from([None, 8, 300]))
def test_order_translation_and_scale_do_not_matter(cloud, seed, symmetry, groups):
    rng, options = np.random.default_rng(seed), {"symmetry": symmetry, "groups": groups}
    expected = tokenize(cloud, **options)
    assert tokenize(rng.permutation(cloud), **options) == expected
    assert_same(tokenize(rng.permutation(cloud) * rng.uniform(1, 100) + SURVEY * rng.random(), **options), expected)


@pytest.mark.parametrize("cloud", [CLOUDS[0], CLOUDS[2], CLOUDS[3]])
@pytest.mark.parametrize("symmetry", ["translation", "rigid"])
def test_rounding_to_float32_does_not_break_ties_another_way(cloud, symmetry):
    expected = tokenize(cloud, symmetry=symmetry)
    for shift in np.random.default_rng(0).normal(size=(5, 3)) * 3:
        tokens = tokenize((cloud + shift).astype(np.float32), symmetry=symmetry)
        assert torch.equal(tokens.source.sort().values, expected.source.sort().values)


@given(st.sampled_from(CLOUDS), seeds)
def test_rigid_tokens_ignore_rotation(cloud, seed):
    turn = Rotation.random(None, seed)
    outward = cloud - cloud.mean(0)
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    before = tokenize(np.hstack([cloud, outward]), symmetry="rigid", normals=True)
    after = tokenize(np.hstack([turn.apply(cloud) + 7, turn.apply(outward)]), symmetry="rigid", normals=True)
    assert_same(after, before)
    torch.testing.assert_close(torch.pdist(after.coords), torch.pdist(before.coords))
    layout = get_domain("points").layout({"symmetry": "rigid", "normals": True})
    assert (layout.axes, layout.window, layout.feature_shape) == (0, None, after.features.shape[1:])


def test_default_tokens_tell_up_from_down():
    cone = np.array(trimesh.creation.cone(1, 3).subdivide().subdivide().vertices)
    up, down = tokenize(cone), tokenize(cone * [1, -1, -1])
    assert up.positions[:, 2].max() > 2 * down.positions[:, 2].max()


def test_a_unit_makes_size_visible():
    small, large = tokenize(sheet(500), unit=0.1), tokenize(sheet(500) * 2, unit=0.1)
    assert small.unit == large.unit == 0.1
    torch.testing.assert_close(large.features[..., :3], 2 * small.features[..., :3])


@pytest.mark.parametrize("groups", [16, None])
def test_groups_span_their_share_of_an_uneven_cloud(groups):
    cloud = np.vstack([sheet(10_000), sheet(10_000, 1) * 0.3])
    tokens = tokenize(cloud, groups=groups)
    assert tokens.features[..., :3].norm(dim=-1).amax(1).min() > 0.4
    assert KDTree(cloud[tokens.source.ravel()]).query(cloud)[0].max() < 0.6 * tokens.unit
    assert all(len(set(row)) == 32 for row in tokens.source.tolist())


def test_a_stray_point_does_not_blow_up_the_features():
    tokens = tokenize(np.vstack([sheet(1000), [[1e4, 0, 0]]]))
    assert tokens.features.abs().max() < 17
    assert 1000 in tokens.source[:, 0]


@pytest.mark.parametrize("cloud", [CLOUDS[1], CLOUDS[2]])
def test_both_samplers_pick_the_farthest_points(cloud):
    local = space.normalise(cloud)[0]
    weight = 1.05 + 0.05 * local @ space.SKEW
    picks, nearest = [((local**2).sum(1) * weight).argmax()], np.inf
    for _ in range(199):
        nearest = np.minimum(nearest, ((local - local[picks[-1]]) ** 2).sum(1) * weight)
        picks.append(nearest.argmax())
    assert grouping.farthest_points(local, 200)[0].tolist() == picks
    assert grouping.farthest_points_in_blocks(local, 200, KDTree(local).indices)[0].tolist() == picks


def test_the_curve_steps_from_cell_to_neighbouring_cell():
    cells = np.indices((8, 8, 8)).reshape(3, -1).T
    order = space.curve_order((cells + 0.5) * 2.2 / 8 - 1 - 0.1 * space.SKEW)
    assert (np.abs(np.diff(cells[order], axis=0)).sum(1) == 1).all()


def test_a_large_scene_keeps_neighbours_within_the_window():
    cloud = sheet(120_000)
    tokens = tokenize(cloud)
    assert len(tokens) == 120_000 // 32
    near = KDTree(tokens.coords).query(tokens.coords, 7)[1]
    assert (np.abs(near - near[:, :1]) <= get_domain("points").layout().window).mean() > 0.9
    assert_same(tokenize(cloud[::-1] * 100 + SURVEY), tokens)


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2, 1e-9, -1e9, 1e-300])] * 3), min_size=1), symmetries, st.data())
def test_degenerate_clouds_give_finite_tokens(cloud, symmetry, data):
    neighbours, groups = data.draw(st.integers(1, 40)), data.draw(st.integers(1, 9))
    tokens = tokenize(cloud, symmetry=symmetry, neighbours=neighbours, groups=groups, normals=True, colours=True)
    assert len(tokens) <= min(groups, len(set(cloud)))
    assert tokens.features.shape[1:] == (neighbours, 12)
    assert tokens.features.isfinite().all() and tokens.coords.isfinite().all() and tokens.unit > 0


def test_repeated_and_missing_points():
    cloud = sheet(300)
    assert tokenize(np.vstack([cloud, cloud[:100]])) == tokenize(cloud)
    with pytest.warns(UserWarning, match="dropped 2 of 302"):
        tokens = tokenize(np.vstack([[[np.nan, 0, 0], [0, np.inf, 0]], cloud]))
    assert tokens == tokenize(cloud)
    assert torch.equal(tokens.source, tokenize(cloud).source + 2)


def test_normals_and_colours_follow_their_points():
    rng = np.random.default_rng(0)
    cloud, normals, colours = sheet(200), Rotation.random(200, 0).apply([0, 0, 1]), rng.integers(0, 256, (200, 3))
    for table in (np.hstack([cloud, normals, colours]), np.hstack([cloud, colours / 255, normals])):
        tokens = tokenize(table, normals=True, colours=True)
        np.testing.assert_allclose(
            tokens.features[..., 6:], np.hstack([normals, colours / 255])[tokens.source], atol=1e-6
        )
    assert not tokenize(np.hstack([cloud, colours]), normals=True).features[..., 6:].any()


MESHES = [trimesh.creation.box([1, 2, 3]), trimesh.creation.icosphere(3), trimesh.creation.cylinder(1, 3)]


@given(st.sampled_from(MESHES), seeds, symmetries)
def test_a_mesh_does_not_depend_on_its_numbering_or_place(mesh, seed, symmetry):
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(mesh.vertices))
    faces = np.roll(rng.permutation(np.argsort(order)[mesh.faces]), seed, axis=1)
    vertices = np.vstack([mesh.vertices[order] + SURVEY * rng.random() / 100, [[9, 9, 9]]])
    other = trimesh.Trimesh(vertices, faces, process=False)
    if seed % 2:
        other.unmerge_vertices()
    assert_same(tokenize(other, symmetry=symmetry, normals=True), tokenize(mesh, symmetry=symmetry, normals=True))


@given(st.sampled_from([*MESHES[:2], trimesh.convex.convex_hull(sheet(40))]), seeds)
def test_a_rigid_mesh_ignores_rotation(mesh, seed):
    turned = trimesh.Trimesh(Rotation.random(None, seed).apply(np.array(mesh.vertices)), mesh.faces, process=False)
    assert_same(tokenize(turned, symmetry="rigid", normals=True), tokenize(mesh, symmetry="rigid", normals=True))


def test_a_mesh_is_sampled_by_area_with_outward_normals():
    box = MESHES[0]
    tokens = tokenize(box, samples=2200, groups=2200, neighbours=1, normals=True)
    places, normals = (tokens.coords + tokens.origin).numpy(), tokens.features[:, 0, 6:].numpy()
    np.testing.assert_allclose(np.bincount(tokens.source[:, 0]), box.area_faces * 100, atol=1)
    np.testing.assert_allclose((places * normals).sum(1), np.abs(normals) @ [0.5, 1, 1.5], atol=1e-6)
    assert KDTree(places).query(trimesh.sample.sample_surface(box, 5000, seed=0)[0])[0].max() < 0.16


def test_arrays_of_every_kind():
    cloud = sheet(100).astype(np.float32)
    before = cloud.copy()
    for x in (cloud.tolist(), torch.tensor(cloud, requires_grad=True), cloud.T, cloud[None], trimesh.PointCloud(cloud)):
        assert tokenize(x) == tokenize(cloud)
    assert (cloud == before).all()


@pytest.mark.parametrize(
    "x",
    [
        *(None, 3.0, {}, b"1 2 3", [], [[1, 2, 3], [4]], [["a", "b", "c"]], [[None] * 3], "cloud.docx"),
        *(np.zeros(shape) for shape in [(0, 3), (5, 2), (2, 5, 3), (6, 1000)]),
        *(np.full((4, 3), value) for value in (np.nan, 1e200, 1j)),
        np.broadcast_to(np.float32(0), (10**9, 3)),
        trimesh.Trimesh(),
    ],
    ids=lambda x: type(x).__name__,
)
def test_bad_input_is_refused(x):
    with pytest.raises(ValueError):
        tokenize(x)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("groups", value) for value in (0, 2.5, True, 10**9)),
        *(("neighbours", value) for value in (0, None, "8")),
        *(("unit", value) for value in (0, float("nan"), "m", 1e-300)),
        *[("symmetry", "mirror"), ("normals", "yes"), ("samples", -1)],
    ],
)
def test_bad_options_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        tokenize(sheet(10), **{name: value})


@pytest.mark.parametrize("length", [10, 20, 40])
def test_a_thin_rod_ignores_rotation(length):
    angles = np.arange(16) * np.pi / 8
    ring = np.column_stack([np.cos(angles), np.sin(angles)]).round(3)
    vertices = np.array([[*place, z] for z in (0, length) for place in ring])
    i, j = np.arange(16), np.arange(1, 17) % 16
    faces = np.vstack([np.column_stack([i, j, j + 16]), np.column_stack([i, j + 16, i + 16])])
    turned = [Rotation.random(None, seed).apply(vertices) for seed in range(8)]
    first, *others = (tokenize(trimesh.Trimesh(points, faces, process=False), symmetry="rigid") for points in turned)
    for other in others:
        assert_same(other, first)
