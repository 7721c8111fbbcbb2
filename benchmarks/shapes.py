"""The mesh and voxels recipes on ldraw14 beside plain baselines, and the speed of their tokenizers.

    python benchmarks/shapes.py [mesh] [voxels] [speed] [--seeds N] [--folds N] [--set NAME=VALUE ...]

With `--folds`, the test shapes are left out, and that many thirds of the training shapes are each held out in turn.
Times are CPU seconds on one thread.
"""

import argparse
import shutil
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import public_data
import torch
import trimesh
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits
from timing import print_table

import polytoken as pt
from polytoken.cli.options import parse_assignments

THIRDS = StratifiedKFold(3, shuffle=True, random_state=0)
MODELS = {
    **{f"{k}-nearest neighbour": KNeighborsClassifier(k, weights="distance", p=1) for k in (1, 3)},
    **{f"logistic regression, C={c:g}": LogisticRegression(C=c, max_iter=1000) for c in (0.1, 1, 10, 100)},
}


def meshes(scratch):
    """Return the shapes, their classes, and which are for the test."""
    shutil.unpack_archive(public_data.DATA / "shapes/ldraw14_meshes.tar.xz", scratch, filter="data")
    paths = sorted(scratch.glob("ldraw14_meshes/*/*/*.off"))
    return paths, np.array([path.parts[-3] for path in paths]), np.array([path.parts[-2] == "test" for path in paths])


def clouds(scratch):
    (train, train_labels), (test, test_labels) = public_data.ldraw_arrays().values()
    labels = np.concatenate([train_labels, test_labels]).astype(str)
    return [*train, *test], np.char.add("class ", labels), np.arange(len(labels)) >= len(train)


def histograms(path):
    """Distances between points of the surface (Osada's D2), and its places and normals along each axis."""
    mesh = trimesh.load_mesh(path)
    points, faces = trimesh.sample.sample_surface(mesh, 8192, seed=0)
    points = points - points.mean(0)
    points /= np.linalg.norm(points, axis=1).max()

    def shares(columns, bins, span):
        return np.sqrt(np.concatenate([np.histogram(x, bins, span)[0] / len(x) for x in columns]))

    distances = shares([np.linalg.norm(points - np.roll(points, 1, 0), axis=1)], 32, (0, 2))
    places, normals = shares(points.T, 11, (-1, 1)), shares(mesh.face_normals[faces].T, 9, (-1.01, 1.01))
    return {"D2": distances, "places": places, "normals": normals, "all three": np.r_[distances, places, normals]}


def occupancy(cloud):
    low, high = cloud.min(0), cloud.max(0)
    boxed = (cloud - (low + high) / 2) / (high - low).max()
    return {f"{n}³": np.histogramdd(boxed, n, [(-0.501, 0.501)] * 3)[0].ravel().clip(0, 1) for n in (4, 8, 12, 16)}


TASKS = {"mesh": (meshes, histograms), "voxels": (clouds, occupancy)}


def baseline(described, labels, train, test):
    """Return the accuracy and name of the features and model that cross-validate best on the training shapes."""
    tables = {name: np.array([row[name] for row in described], np.float32) for name in described[0]}
    features, model = max(
        product(tables, MODELS),
        key=lambda way: cross_val_score(MODELS[way[1]], tables[way[0]][train], labels[train], cv=THIRDS).mean(),
    )
    fitted = MODELS[model].fit(tables[features][train], labels[train])
    return f"{fitted.score(tables[features][test], labels[test]):.1%} ({features}; {model})"


def recipe(domain, shapes, labels, train, test, **settings):
    start = time.process_time()
    table = {"shape": [shapes[i] for i in train], "kind": labels[train].tolist(), "split": ["train"] * len(train)}
    run = pt.fit(
        table, inputs={"shape": domain}, target="kind", split_column="split", workers=1, quiet=True, **settings
    )
    seconds = time.process_time() - start
    return f"{(run.predict([shapes[i] for i in test])['kind_pred'] == labels[test]).mean():.1%}", f"{seconds:.0f}"


def accuracy(domain, chosen):
    load, describe = TASKS[domain]
    with tempfile.TemporaryDirectory() as scratch:
        shapes, labels, is_test = load(Path(scratch))
        train, described = np.flatnonzero(~is_test), [describe(shape) for shape in shapes]
        folds = [(train[kept], train[held]) for kept, held in THIRDS.split(train, labels[train])]
        for split in folds[: chosen.folds] or [(train, np.flatnonzero(is_test))]:
            plain = baseline(described, labels, *split)
            for seed in range(chosen.seeds):
                settings = {"seed": seed, "cache": False} | parse_assignments(chosen.set)
                yield domain, len(split[1]), seed, *recipe(domain, shapes, labels, *split, **settings), plain


def speed():
    rng, small, large = np.random.default_rng(0), trimesh.creation.icosphere(3), trimesh.creation.icosphere(8)
    ground = rng.random((10**6, 2)) * 1000
    terrain = np.c_[ground, 20 * np.sin(ground / 50).sum(1)]
    for name, domain, x, options, repeats in [
        ("1,280 faces", "mesh", small, {}, 20),
        ("1.3 million faces", "mesh", large, {}, 1),
        ("1,280 faces", "voxels", small, {}, 20),
        ("1.3 million faces", "voxels", large, {"resolution": 256}, 1),
        ("1,024 points", "voxels", rng.normal(size=(1024, 3)), {}, 20),
        ("1 million points over 1 km²", "voxels", terrain, {"cell": 1.0}, 1),
        ("a full 128³ array", "voxels", rng.random((128,) * 3), {}, 1),
    ]:
        pt.tokenize(domain, small)
        start = time.process_time()
        counts = [len(pt.tokenize(domain, x, **options)) for _ in range(repeats)]
        yield domain, name, options or "", f"{counts[0]:,}", f"{(time.process_time() - start) / repeats * 1000:,.1f}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=[*TASKS, "speed"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--folds", type=int, default=0, choices=range(4))
    parser.add_argument("--set", action="append", default=[])
    chosen = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    if rows := [row for name in chosen.names if name != "speed" for row in accuracy(name, chosen)]:
        print_table(["domain", "held-out shapes", "seed", "accuracy", "train, s", "baseline"], rows)
    if "speed" in chosen.names:
        print_table(["domain", "input", "options", "tokens", "ms"], list(speed()))


if __name__ == "__main__":
    main()
