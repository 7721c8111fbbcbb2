import numpy as np
import pandas as pd
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from trimesh.creation import box, icosphere

import polytoken as pt
from polytoken.recipes import get_recipe
from polytoken.registry import get_domain
from polytoken.tokenizers.voxels import RELATIONS, grid, triangles, turned

SURVEY = np.array([500_000, 5_000_000, 100])
SMALL = {"depth": 1, "width": 32, "heads": 2, "quiet": True, "workers": 1}
LATTICE = np.indices((9, 5, 3)).reshape(3, -1).T / 8
owners = get_domain("voxels").elements


def sparse(shape, seed=0, share=0.05):
    rng = np.random.default_rng(seed)
    volume = rng.uniform(0.5, 1, shape) * (rng.random(shape) < share)
    volume[0, 0, 0] = volume[-1, -1, -1] = 1
    return volume


def finest_cells(tokens):
    """Return the places of the occupied cells' centres, and their values."""
    block, cell = tokens.info["block"], tokens.info["cell"]
    content = tokens.features[:, : block**3].reshape(-1, block, block, block).numpy()
    rows, *within = np.nonzero(content * tokens.features[:, block**3 + 7, None, None, None].numpy())
    places = (tokens.coords + tokens.origin).numpy()[rows] + (np.stack(within, 1) - (block - 1) / 2) * cell
    return places, content[rows, *within]


def assert_alike(a, b):
    assert all(torch.equal(getattr(a, name), getattr(b, name)) for name in ("features", "positions", "edges"))


@settings(max_examples=20)
@given(st.tuples(*[st.integers(1, 30)] * 3), st.sampled_from([2, 4, 8]), st.integers(1, 4), st.booleans())
def test_a_volume_comes_back_from_its_tokens(shape, block, scales, crop):
    volume, options = np.pad(sparse(shape), (3, 1)), {"block": block, "scales": scales, "crop": crop}
    tokens = pt.tokenize("voxels", volume, **options)
    assert tokens.features.shape[1:] == get_domain("voxels").layout(options).feature_shape
    places, values = finest_cells(tokens)
    rebuilt = np.zeros(volume.shape)
    rebuilt[*places.round().astype(int).T] = values
    assert np.allclose(rebuilt, volume)

    # Every token is occupied, and at any scale holds all that lies in its box.
    sums = [volume[a:d, b:e, c:f].sum() for a, b, c, d, e, f in tokens.source.tolist()]
    held = tokens.features[:, : block**3].sum(1) * 8 ** tokens.features[:, -scales:].argmax(1)
    assert min(sums) > 0 and np.allclose(held, sums, rtol=1e-4)
    cells = np.argwhere(volume)
    boxes = tokens.source.numpy()[owners(volume, tokens)[*cells.T]]
    assert ((boxes[:, :3] <= cells) & (cells < boxes[:, 3:]) & (boxes[:, 3:] - boxes[:, :3] <= block)).all()


def test_relations_join_neighbours_and_scales():
    tokens = pt.tokenize("voxels", sparse((40, 40, 40), share=0.005))
    assert len(tokens) > 256
    scale = tokens.features[:, -3:].argmax(1)
    offsets = (tokens.positions[:, None] - tokens.positions).abs() / 2 ** scale[:, None, None]
    parent = (scale[:, None] + 1 == scale) & (offsets == 0.5).all(2)
    beside = (scale[:, None] == scale) & (offsets.sum(2) == 1)
    for kind, wanted in {"beside": beside, "parent": parent, "child": parent.T}.items():
        found = tokens.edges[:, tokens.relations == RELATIONS.index(kind)]
        assert sorted(found.T.tolist()) == wanted.nonzero().tolist()
    assert (tokens.edges.diff(dim=0).abs() < 32).float().mean() > 0.7


@settings(max_examples=20)
@given(st.sampled_from([LATTICE, LATTICE * [1, 1, 0], icosphere(2).vertices]), st.integers(1, 40), st.integers(0, 99))
def test_order_place_and_scale_of_a_cloud_do_not_matter(cloud, resolution, seed):
    rng = np.random.default_rng(seed)
    other = rng.permutation(np.vstack([cloud, cloud[:9]])) * rng.uniform(1, 50) + SURVEY * rng.random()
    first, second = (pt.tokenize("voxels", x, resolution=resolution) for x in (cloud, other))
    assert_alike(first, second)
    assert np.ptp(finest_cells(first)[0], axis=0).max() / first.info["cell"] == pytest.approx(resolution - 1, abs=1e-3)
    centres = (second.coords + second.origin).numpy()[owners(other, second)]
    assert np.abs(centres - other).max() < 0.5001 * second.unit


def test_margins_count_only_without_crop(scrambled):
    volumes = [np.pad(sparse((9, 9, 9)), margins) for margins in ((0, 7), (7, 0))]
    assert_alike(*(pt.tokenize("voxels", volume) for volume in volumes))
    low, high = scrambled("voxels")(pt.pack([pt.tokenize("voxels", x, crop=False) for x in volumes])).pooled
    assert (low - high).abs().max() > 1e-2


def test_a_mesh_gives_its_shell_however_it_is_cut_or_moved():
    tokens = pt.tokenize("voxels", box((1, 2, 4)), resolution=16)
    assert len(finest_cells(tokens)[0]) == 4 * 8 * 16 - 2 * 6 * 14
    fine = box((1, 2, 4)).subdivide(iterations=4).apply_translation(SURVEY)
    assert_alike(tokens, pt.tokenize("voxels", fine, resolution=16))


def clipped(polygon, low):
    """Return the part of a polygon that lies in the cell at `low`."""
    for axis in range(3):
        for sign, wall in ((1, low[axis]), (-1, low[axis] + 1)):
            depths, inside = [sign * (point[axis] - wall) for point in polygon], []
            for i, point in enumerate(polygon):
                if depths[i] * depths[i - 1] < 0:
                    inside.append(point + (polygon[i - 1] - point) * depths[i] / (depths[i] - depths[i - 1]))
                inside += [point] * int(depths[i] >= 0)
            polygon = inside
    return polygon


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([[0, 1, 2], [0, 1, 1]]))
def test_crossed_cells_are_those_that_clipping_finds(seed, face):
    corners = np.random.default_rng(seed).uniform(0, 6, (3, 3))
    found = grid.from_keys(triangles.crossed(corners, np.array([face])))
    assert found.tolist() == [list(cell) for cell in np.ndindex(6, 6, 6) if clipped(list(corners[face]), cell)]


def test_a_large_sparse_scene_needs_no_dense_grid():
    far = box((4, 4, 4)) + box((4, 4, 4)).apply_translation([1e6] * 3)
    assert len(finest_cells(pt.tokenize("voxels", far, cell=1.0))[0]) == 2 * (5**3 - 3**3)
    assert len(pt.tokenize("voxels", np.array([[0, 0, 0], [1e6] * 3]), cell=1.0)) == 6
    wire = trimesh.Trimesh([[0, 0, 0], [1, 0.9, 0.8], [1, 0.9, 0.80001]], [[0, 1, 2]])
    assert 4096 < len(finest_cells(pt.tokenize("voxels", wire, resolution=4096))[0]) < 4 * 4096


def test_the_number_of_axes_decides_between_volume_and_cloud(tmp_path):
    assert pt.tokenize("voxels", np.ones((3, 3, 3))).info["shape"] == [3, 3, 3]
    assert pt.tokenize("voxels", np.ones((3, 3))).info["points"] == 3
    volume = sparse((5, 6, 7)) > 0
    np.save(tmp_path / "a.npy", np.asfortranarray(volume))
    stored = trimesh.voxel.VoxelGrid(volume)
    for x in (tmp_path / "a.npy", torch.from_numpy(volume), volume.tolist(), volume.astype("u1"), stored):
        assert_alike(pt.tokenize("voxels", x), pt.tokenize("voxels", volume))
    named = pd.DataFrame(LATTICE[:, ::-1], columns=list("zyx"))
    assert_alike(pt.tokenize("voxels", named), pt.tokenize("voxels", LATTICE))


def test_binvox(tmp_path):
    volume, path = sparse((8, 8, 8)) > 0, tmp_path / "a.binvox"
    path.write_bytes(trimesh.exchange.binvox.export_binvox(trimesh.voxel.VoxelGrid(volume)))
    assert_alike(pt.tokenize("voxels", path), pt.tokenize("voxels", volume))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match=r"a\.binvox.*promises 512"):
        pt.tokenize("voxels", path)


def test_values_keep_their_size_and_a_threshold_empties_the_background():
    volume = sparse((8, 8, 8))
    plain, bright = pt.tokenize("voxels", volume), pt.tokenize("voxels", 1000 * volume)
    assert (~torch.isclose(plain.features, bright.features)).any(0).nonzero().tolist() == [[70]]
    scan = pt.tokenize("voxels", np.where(volume > 0, 1000 * volume - 500, -1024), threshold=-500)
    torch.testing.assert_close(scan.features, bright.features)
    with pytest.warns(UserWarning, match="NaN"):
        assert_alike(pt.tokenize("voxels", np.where(volume > 0, volume, np.nan)), plain)


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (np.zeros((4, 4, 4)), {}, "no cell"),
        (np.ones((2, 4, 4, 4)), {}, "three axes"),
        (np.ones((2, 1024, 3)), {}, "stack of clouds"),
        (np.ones((4, 4, 4), complex), {}, "real numbers"),
        (LATTICE, {"cell": 1e-9}, "cells a side"),
        (box(), {"resolution": 2**20}, "over the limit"),
        (icosphere(3), {"resolution": 2**14}, "over the limit"),
        (LATTICE, {"block": 3}, "block must"),
        (LATTICE, {"scales": 0}, "scales must"),
        (LATTICE, {"threshold": float("nan")}, "threshold must"),
    ],
)
def test_bad_input_names_its_cause(x, options, cause):
    with pytest.raises(ValueError, match=cause):
        pt.tokenize("voxels", x, **options)


def test_awkward_files(shared):
    folder = shared / "awkward/geometry"
    for path in folder.glob("box_*"):
        assert_alike(pt.tokenize("voxels", path), pt.tokenize("voxels", folder / "box.off"))
    cloud = pt.tokenize("voxels", folder / "cloud.xyz")
    for path in {*folder.glob("cloud_*")} - {folder / "cloud_nan.ply", folder / "cloud_cut_short.ply"}:
        assert_alike(pt.tokenize("voxels", path), cloud)
    with pytest.warns(UserWarning, match="3 of 123"):
        with_gaps = pt.tokenize("voxels", folder / "cloud_nan.ply")
    assert_alike(with_gaps, cloud)
    assert (owners(folder / "cloud_nan.ply", with_gaps) < 0).sum() == 3
    counts = {"one_point.xyz": 1, "duplicates.xyz": 4, "five_points.xyz": 5, "mesh_unused_vertex.off": 32 * 32}
    assert {name: len(finest_cells(pt.tokenize("voxels", folder / name))[0]) for name in counts} == counts


@settings(max_examples=12)
@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_turned_features_are_those_of_the_turned_volume(axes, signs):
    turn, cells = torch.eye(3)[axes] * torch.tensor(signs), np.argwhere(sparse((6, 10, 20)))
    before, after = (pt.tokenize("voxels", x, cell=1.0) for x in (cells, cells @ turn.numpy()))
    assert sorted(turned(before.features, turn, 4).tolist()) == sorted(after.features.tolist())


def test_augmentation_is_seeded_and_leaves_its_input_alone():
    tokens, augment = pt.tokenize("voxels", LATTICE), get_recipe("voxels").augment
    first, again = ([augment(tokens, np.random.default_rng(i), {"block": 4}) for i in range(6)] for _ in range(2))
    assert first == again and first[0] != first[1] and tokens == pt.tokenize("voxels", LATTICE)


def test_a_folder_trains_and_the_run_reloads(tmp_path):
    shares = {"dense": 0.7, "thin": 0.1}
    for name, share in shares.items():
        (tmp_path / "scans" / name).mkdir(parents=True)
        for i in range(6):
            np.save(tmp_path / f"scans/{name}/{i}.npy", sparse((8, 8, 8), i, share))
    pt.fit(tmp_path / "scans", domain="voxels", out=tmp_path / "run", steps=30, **SMALL)
    new = [sparse((8, 8, 8), 9, share) for share in shares.values()]
    assert pt.load(tmp_path / "run").predict(new)["label_pred"].tolist() == list(shares)
    masked = pt.fit(tmp_path / "scans", domain="voxels", objective="masked", steps=2, **SMALL)
    assert np.isfinite(masked.report["scores"]["test"]["voxels"]["feature_mse"])


def test_each_cell_can_have_a_label():
    volumes = [sparse((8, 8, 8), seed, 0.2) for seed in range(8)]
    halves = (np.indices((8, 8, 8))[0] >= 4).astype(int)
    table = {"x": volumes[1:], "y": [halves] * 7}
    run = pt.fit(table, inputs={"x": "voxels"}, target="y", steps=30, learning_rate=0.01, augment=False, **SMALL)
    assert np.array_equal(run.predict(volumes[:1])["y_pred"][0], halves)


def test_the_domain_keeps_the_contract():
    pt.testing.check_domain("voxels", [LATTICE, sparse((9, 5, 7)), box()], workers=1, resolution=8)


def test_one_volume_is_one_row_and_a_stack_is_several():
    volumes = np.random.default_rng(0).random((2, 5, 5, 5)) > 0.5
    run = pt.fit({"x": list(volumes)}, inputs={"x": "voxels"}, objective="masked", steps=1, depth=1, quiet=True)
    assert (len(run.embed(volumes[0])), len(run.embed(volumes))) == (1, 2)
