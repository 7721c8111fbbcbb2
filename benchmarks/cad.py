"""The cad recipe beside boosted trees, on generated parts: how many holes go right through the finished solid?

    python benchmarks/cad.py [--seed N] [--keep PARTS.parquet]

The label is the solid's genus, capped at 4, as OpenCascade builds it. It depends on which sketch each extrusion uses,
on depths, and on order, since a later boss covers a hole and a later cut pierces a boss. Times are CPU seconds.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cad_parts import make_part
from OCP.collections import IndexedMap_TopoDS_Shape_TopTools_ShapeMapHasher
from OCP.TopAbs import TopAbs_ShapeEnum
from OCP.TopExp import TopExp
from sklearn.ensemble import HistGradientBoostingClassifier
from timing import print_table

import polytoken as pt
from polytoken.tokenizers.cad import KINDS, to_solid

PARTS, MOST_HOLES = 3000, 4


def genus(shape):
    def count(kind):
        found = IndexedMap_TopoDS_Shape_TopTools_ShapeMapHasher()
        TopExp.MapShapes_s(shape, getattr(TopAbs_ShapeEnum, f"TopAbs_{kind}"), found)
        return found.Extent()

    # The Euler-Poincaré formula.
    return count("SHELL") - (count("VERTEX") - count("EDGE") + 2 * count("FACE") - count("WIRE")) // 2


def labelled_parts(count):
    parts = [json.dumps(make_part(seed)) for seed in range(count)]
    holes = [min(genus(to_solid(pt.tokenize("cad", part)).shape), MOST_HOLES) for part in parts]
    split = np.array(["train"] * 8 + ["valid", "test"])[np.arange(count) % 10]
    return pd.DataFrame({"part": parts, "holes": holes, "split": split})


def statistics(tokens):
    """Each kind of operation's count, and the sum, least and greatest of its features."""
    kinds, features = tokens.ids[:, 0].numpy(), tokens.features.numpy()
    groups = [features[kinds == kind] if kind in kinds else features[:1] * np.nan for kind in range(len(KINDS))]
    summaries = [summary(group, 0) for group in groups for summary in (np.sum, np.min, np.max)]
    return np.nan_to_num(np.concatenate([np.bincount(kinds, minlength=len(KINDS)), *summaries]), nan=-9)


def extrusion_table(tokens):
    """The structure, resolved by a rule: each extrusion in order, with its sketch's loop count and its reach."""
    kinds, sketch, features = tokens.ids[:, 0].numpy(), tokens.positions[:, 2].numpy(), tokens.features.numpy()
    rows, table = np.flatnonzero(kinds >= KINDS.index("new")), np.full((5, 10), -9.0)
    loops = np.bincount(sketch[kinds == KINDS.index("outline")])[sketch[rows]]
    middle, depth = (features[rows, :3] - features[rows[0], :3]) @ features[rows[0], 6:9], features[rows, 13]
    past_the_plate = np.column_stack([depth - depth[0] + middle, depth - depth[0] - middle])
    table[: len(rows)] = np.column_stack([kinds[rows], loops, past_the_plate, features[rows, :6]])
    cuts = kinds[rows] == KINDS.index("cut")
    return np.append(
        table, [loops[cuts & (past_the_plate.min(1) > -1e-4)].sum(), loops[cuts].sum(), loops[~cuts].sum()]
    )


def trees(table, describe):
    """Return the validation and test accuracy of the trees that do best on the first."""
    x, y = np.array([describe(pt.tokenize("cad", part)) for part in table["part"]]), table["holes"].to_numpy()
    train, valid, test = (table["split"].to_numpy() == name for name in ("train", "valid", "test"))
    models = [
        HistGradientBoostingClassifier(max_leaf_nodes=leaves, max_iter=rounds, max_bins=63, random_state=0)
        for leaves, rounds in product((6, 24), (40, 160))
    ]
    best = max((model.fit(x[train], y[train]) for model in models), key=lambda model: model.score(x[valid], y[valid]))
    return best.score(x[valid], y[valid]), best.score(x[test], y[test])


def recipe(table, **settings):
    columns = {"inputs": {"part": "cad"}, "target": "holes", "task": "classification", "split_column": "split"}
    scores = pt.fit(table, **columns, workers=1, cache=False, quiet=True, **settings).report["scores"]
    return scores["valid"]["holes"]["accuracy"], scores["test"]["holes"]["accuracy"]


def timed(work, *arguments, **settings):
    start = time.process_time()
    return work(*arguments, **settings), time.process_time() - start


def speeds():
    pt.tokenize("cad", make_part(0))  # imports
    for most_features, seeds in ((4, range(200)), (400, [0, 4, 5])):
        parts = [json.dumps(make_part(seed, most_features)) for seed in seeds]
        sets, seconds = timed(pt.tokenize_many, "cad", parts)
        operations = np.mean([len(tokens) for tokens in sets])
        print(f"tokenize, {operations:,.0f} operations: {1e3 * seconds / len(parts):.1f} ms a part", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--keep", type=Path, help="a file that holds the labelled parts from one run to the next")
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    torch.set_num_threads(1)
    table = pd.read_parquet(chosen.keep) if chosen.keep and chosen.keep.exists() else labelled_parts(PARTS)
    if chosen.keep:
        table.to_parquet(chosen.keep)
    speeds()
    usual = table["holes"] == table["holes"][table["split"] == "train"].mode()[0]
    ways = {
        "commonest class": lambda: [usual[table["split"] == name].mean() for name in ("valid", "test")],
        "trees, statistics by kind": lambda: trees(table, statistics),
        "trees, a table of extrusions": lambda: trees(table, extrusion_table),
        "recipe": lambda: recipe(table, seed=chosen.seed),
    }
    results = {name: timed(way) for name, way in ways.items()}
    rows = [[name, *(f"{score:.1%}" for score in scores), f"{spent:.0f}"] for name, (scores, spent) in results.items()]
    print_table(["model", "validation", "test", "CPU, s"], rows)


if __name__ == "__main__":
    main()
