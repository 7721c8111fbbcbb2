"""`polytoken predict` against `chemprop predict` on one file, and peak memory as a table grows.

python benchmarks/predict.py [speed] [memory] [--molecules N] [--rows N]

`speed` needs `pip install chemprop`. To keep that out of this environment, install it with `--target` and name the
folders in CHEMPROP_PATH, as in PYTHONPATH. Both models have their default size; three steps of training do for timing.
"""

import argparse
import csv
import os
import sys
import tempfile
from pathlib import Path

import public_data
from timing import print_table, run_timed

POLYTOKEN = [sys.executable, "-m", "polytoken"]
CHEMPROP = [sys.executable, "-c", "from chemprop.cli.main import main; main()"]
CUIK = "--use-cuikmolmaker-featurization"
CHEMPROP_WAYS = ([], [CUIK], [CUIK, "--num-workers", "1"])


def write_molecules(path, count):
    """Write drug-like molecules that all differ: the Lipophilicity set's, each time with another group in front."""
    with public_data.molecules("lipophilicity").open() as file:
        known = [row["smiles"] for row in csv.DictReader(file) if row["smiles"].startswith(("CC", "CO", "CN", "Cc"))]
    groups = ["", "C", "F", "O", "N", "Cl", "CC", "CO", "CN", "N#C", "OC", "CS", "FC", "NC", "Br", "C=C", "CCO", "COC"]
    if count > len(groups) * len(known):
        sys.exit(f"there are {len(groups) * len(known):,} molecules")
    rows = (f"{row},{groups[row // len(known)]}{known[row % len(known)]},{row % 7 / 2}\n" for row in range(count))
    path.write_text("id,smiles,y\n" + "".join(rows))


def speed(scratch, count):
    few, many, out = scratch / "few.csv", scratch / "many.csv", scratch / "out.csv"
    write_molecules(few, 100)
    write_molecules(many, count)
    peer = {"PYTHONPATH": os.environ.get("CHEMPROP_PATH", "")}
    training = ["train", few, "--input", "smiles:molecule", "--target", "y", "--task", "regression", "--steps", "3"]
    run_timed([*POLYTOKEN, *training, "--out", scratch / "run"])
    training = ["train", "-i", few, "-s", "smiles", "--target-columns", "y", "--epochs", "3"]
    run_timed([*CHEMPROP, *training, "-o", scratch / "peer"], peer)

    def ours(path, *options):
        return run_timed([*POLYTOKEN, "predict", scratch / "run", path, "--out", out, *options])

    def theirs(path, *options):
        model = next((scratch / "peer").rglob("best.pt"))
        command = ["predict", "-i", path, "-s", "smiles", "--model-paths", model, "-o", out]
        return run_timed([*CHEMPROP, *command, *options], peer)

    rows = []
    for name, way, choices in (("polytoken", ours, [[]]), ("chemprop", theirs, CHEMPROP_WAYS)):
        start = way(few).seconds
        for options in choices:
            took = way(many, *options)
            assert len(out.read_text().splitlines()) == count + 1
            rates = (f"{count / seconds:,.0f}" for seconds in (took.seconds, max(took.seconds - start, 1e-9)))
            command = f"`{' '.join([name, 'predict', *options])}`"
            rows.append((command, f"{took.seconds:.1f}", *rates, f"{took.cpu_seconds:.1f}", f"{took.megabytes:,.0f}"))
    header = "seconds", "a second", "a second, less start-up", "CPU seconds", "largest process, MB"
    print_table((f"{count:,} molecules", *header), rows)


def memory(scratch, counts):
    """A model of one number makes a row cheap, which leaves the reading and writing."""

    def table(count):
        with (path := scratch / f"{count}.csv").open("w") as file:
            file.write("id,note,x,y\n")
            note = "a remark of some fifty characters that goes along"
            file.writelines(f"row {n},{note} {n},{n / 7},{n % 2}\n" for n in range(count))
        return path

    training = ["train", table(100), "--input", "x:number", "--target", "y", "--steps", "3"]
    run_timed([*POLYTOKEN, *training, "--set", "depth=1", "--set", "width=32", "--out", scratch / "cheap"])
    tables, rows = list(map(table, counts)), []
    for command, out in (("predict", "out.csv"), ("embed", "out.npz")):
        found = [run_timed([*POLYTOKEN, command, scratch / "cheap", x, "--out", scratch / out]) for x in tables]
        rows.append((f"`{command}`", *(f"{took.megabytes:,.0f} MB, {took.seconds:.1f} s" for took in found)))
    print_table(("largest process", *(f"{count:,} rows" for count in counts)), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", default=["speed", "memory"])
    parser.add_argument("--molecules", type=int, default=20_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    chosen = parser.parse_args()
    if "OMP_NUM_THREADS" in os.environ:
        print("OMP_NUM_THREADS is set, which holds Chemprop back: compare only CPU seconds", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["POLYTOKEN_CACHE"] = folder
        if "speed" in chosen.sections:
            speed(Path(folder), chosen.molecules)
        if "memory" in chosen.sections:
            memory(Path(folder), (chosen.rows // 10, chosen.rows))
