"""Farthest-point centres and their neighbours, on one thread: polytoken beside plain torch and fpsample.

The peers stop at indices; polytoken also sorts, centres and builds features. fpsample is optional:
`pip install fpsample`. The last table takes a million points through the tokenizer and a model.
"""

import resource
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits
from timing import print_table, side_by_side

import polytoken as pt

POINTS, GROUPS, NEIGHBOURS = 8192, 512, 32
SCENE = 1_000_000


def terrain(count, seed):
    x, y = np.random.default_rng(seed).uniform(-1, 1, (2, count))
    return np.column_stack([x, y, 0.3 * np.sin(4 * x + seed) * np.cos(3 * y)]).astype(np.float32)


def with_torch(cloud):
    cloud = torch.from_numpy(cloud)
    nearest, picks = torch.full((len(cloud),), torch.inf), [0]
    for _ in range(GROUPS - 1):
        nearest = torch.minimum(nearest, (cloud - cloud[picks[-1]]).square().sum(1))
        picks.append(int(nearest.argmax()))
    return torch.cdist(cloud[picks], cloud).topk(NEIGHBOURS, largest=False).indices


def with_fpsample(cloud):
    import fpsample

    picks = fpsample.bucket_fps_kdline_sampling(cloud, GROUPS, h=5, start_idx=0)
    return KDTree(cloud, leafsize=32, balanced_tree=False, compact_nodes=False).query(cloud[picks], NEIGHBOURS)[1]


def compare():
    ways = {"polytoken": lambda x: pt.tokenize("points", x, groups=GROUPS), "plain torch": with_torch}
    if find_spec("fpsample"):
        ways["fpsample + KD-tree"] = with_fpsample
    seconds = side_by_side(ways, [[terrain(POINTS, 4 * i + j) for j in range(4)] for i in range(10)])
    rows = [(name, f"{s * 1e3:.1f}", f"{s / seconds['polytoken']:.2f}x") for name, s in seconds.items()]
    if not find_spec("fpsample"):
        rows.append(("fpsample + KD-tree", "not installed", ""))
    print_table((f"{POINTS:,} points, {GROUPS} groups of {NEIGHBOURS}", "ms a cloud", "time over polytoken's"), rows)


def scale():
    rows = []
    for count in (10_000, 100_000, 1_000_000):
        cloud = terrain(count, count)
        start = time.perf_counter()
        tokens = pt.tokenize("points", cloud)
        seconds = time.perf_counter() - start
        tracemalloc.start()  # it slows the run, so memory is measured apart
        pt.tokenize("points", cloud)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append((f"{count:,}", f"{len(tokens):,}", f"{seconds:.3f}", f"{peak / 2**20:.0f}"))
    print_table(("points, default options", "tokens", "seconds", "peak MiB of arrays"), rows)


def through_a_model(x):
    torch.set_num_threads(1)
    start = time.perf_counter()
    tokens = pt.tokenize("points", x)
    tokenized = time.perf_counter()
    with torch.no_grad():
        out = pt.create_model("tiny", ["points"]).eval()(pt.pack([tokens]))
    assert out.pooled.isfinite().all()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (
        f"{len(tokens):,}",
        f"{tokenized - start:.1f}",
        f"{time.perf_counter() - tokenized:.1f}",
        f"{peak / 2**30:.2f}",
    )


def scene(folder):
    import laspy
    import trimesh

    cloud = terrain(SCENE, 0) * 100
    inputs = {"array": cloud, "LAS": folder / "scene.las", "PLY": folder / "scene.ply"}
    scan = laspy.create(point_format=3)
    scan.xyz = cloud
    scan.write(inputs["LAS"])
    trimesh.PointCloud(cloud).export(inputs["PLY"])
    # A fresh process for each input, since a peak never falls.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [(name, *pool.submit(through_a_model, x).result()) for name, x in inputs.items()]
    header = f"{SCENE:,} points", "tokens", "tokenizer seconds", "tiny model seconds", "peak resident GiB"
    print_table(header, rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        compare()
        print()
        scale()
    print()
    with tempfile.TemporaryDirectory() as folder:
        scene(Path(folder))
