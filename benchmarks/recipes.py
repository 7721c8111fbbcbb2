"""Each recipe with default settings, through the command line: train, save, reload and predict.

    python benchmarks/recipes.py [NAME ...] [--seeds N] [--set NAME=VALUE ...]

Times are of whole commands with an empty token cache, so run nothing else meanwhile.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import public_data
from public_data import DATA
from timing import print_table

from polytoken.training.metrics import format_metrics

SPLIT = ("--split-column", "split")
SMALL_MOLECULE_SETS = ("esol", "freesolv", "bbbp", "bace")


def molecules(name):
    return lambda scratch: [public_data.molecules(name), "--input", "smiles:molecule", "--target", "y", *SPLIT]


TASKS = {
    **{name: molecules(name) for name in (*SMALL_MOLECULE_SETS, "lipophilicity")},
    "qm7": lambda scratch: [
        *(DATA / "molecules/qm7.sdf.gz", "--domain", "molecule", "--target", "atomization_pbe0", *SPLIT),
        *("--set", "hydrogens=true"),
    ],
    "shakespeare": lambda scratch: [
        *(public_data.shakespeare(scratch), "--input", "text:text", "--objective", "next", *SPLIT)
    ],
    "banking77": lambda scratch: [DATA / "text/banking77.csv", "--input", "text:text", "--target", "label", *SPLIT],
    "clothing48": lambda scratch: [public_data.clothing(scratch), "--domain", "image"],
    "ldraw14": lambda scratch: [public_data.ldraw(scratch), "--domain", "points"],
    "ldraw14-rigid": lambda scratch: [public_data.ldraw(scratch), "--domain", "points", "--set", "symmetry=rigid"],
}


def seconds(scratch, *arguments):
    start, environment = time.perf_counter(), os.environ | {"POLYTOKEN_CACHE": str(scratch / "cache")}
    subprocess.run([sys.executable, "-m", "polytoken", *arguments, "--quiet"], check=True, env=environment)
    return f"{time.perf_counter() - start:.0f}"


def rotated_accuracy(folder):
    from scipy.spatial.transform import Rotation

    import polytoken as pt

    clouds, labels = public_data.ldraw_arrays()["test"]
    turned = clouds @ Rotation.random(len(clouds), random_state=0).as_matrix()
    return (pt.load(folder).predict(turned)["label_pred"] == labels).mean()


def measure(name, seed, changes, scratch):
    data, *arguments = TASKS[name](scratch)
    run, settings = scratch / "run", [part for change in changes for part in ("--set", change)]
    training = seconds(scratch, "train", data, *arguments, *settings, "--seed", str(seed), "--out", run)
    predicting = "" if "next" in arguments else seconds(scratch, "predict", run, data, "--out", scratch / "out.csv")
    report = json.loads((run / "report.json").read_text())
    score, baseline = (format_metrics(*report[key]["test"].values()) for key in ("scores", "baseline"))
    if name.startswith("ldraw14"):
        score += f"; rotated {rotated_accuracy(run):.1%}"
    return name, seed, score, baseline, training, predicting


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, help="by default 3 for the small molecule sets, and 1 for the rest")
    parser.add_argument("--set", action="append", default=[])
    chosen, rows = parser.parse_args(), []
    for name in chosen.names:
        for seed in range(chosen.seeds or (3 if name in SMALL_MOLECULE_SETS else 1)):
            with tempfile.TemporaryDirectory() as scratch:
                rows.append(measure(name, seed, chosen.set, Path(scratch)))
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print_table(["data", "seed", "test score", "baseline", "train, s", "predict all, s"], rows)


if __name__ == "__main__":
    main()
