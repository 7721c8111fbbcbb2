"""Each recipe with default settings, through the command line: train, save, reload and predict.

    python benchmarks/recipes.py [NAME ...]

It reads the public sets in ../shared/data. Times are of whole commands, so run nothing else meanwhile.
"""

import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from timing import SHARED, print_table

from polytoken.training.metrics import format_metrics

DATA = SHARED / "data"
PACKAGES = ("asyncio", "email", "importlib", "multiprocessing", "xml")


def unpacked(archive, scratch):
    shutil.unpack_archive(DATA / archive, scratch, filter="data")
    return scratch / Path(archive).name.partition(".")[0]


def standard_library(scratch):
    """Lay out five packages as class folders, with every fourth file to test."""
    for package in PACKAGES:
        files = sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py"))
        for index, file in enumerate(files):
            folder = scratch / "packages" / ("train" if index % 4 else "test") / package
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / f"{index}_{file.name}")
    return scratch / "packages"


def table(path, column, target):
    return lambda scratch: [DATA / path, "--input", column, "--target", target, "--split-column", "split"]


TASKS = {
    "esol": table("molecules/scaffold/esol.csv", "smiles:molecule", "y"),
    "banking77": table("text/banking77.csv", "text:text", "label"),
    "clothing48": lambda scratch: [unpacked("images/clothing48.tar.gz", scratch), "--domain", "image"],
    "ldraw14_meshes": lambda scratch: [unpacked("shapes/ldraw14_meshes.tar.xz", scratch), "--domain", "points"],
    "packages": lambda scratch: [standard_library(scratch), "--domain", "code"],
    "shakespeare": lambda scratch: [DATA / "text/tinyshakespeare.txt.gz", "--domain", "text", "--objective", "next"],
}


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "polytoken", *arguments, "--quiet"], check=True)
    return f"{time.perf_counter() - start:.0f}"


def measure(name, scratch):
    data, *arguments = TASKS[name](scratch)
    training = seconds("train", data, *arguments, "--out", scratch / "run")
    report = json.loads((scratch / "run/report.json").read_text())
    if "next" in arguments:
        import polytoken as pt

        print("ROMEO:" + pt.load(scratch / "run").generate("ROMEO:", max_new_tokens=60, seed=0), file=sys.stderr)
        predicting = ""
    else:
        predicting = seconds("predict", scratch / "run", data, "--out", scratch / "predictions.csv")
    scores = [format_metrics(*report[key]["test"].values()) for key in ("scores", "baseline")]
    return name, *(f"{report['examples'][split]:,}" for split in ("train", "test")), *scores, training, predicting


def main():
    rows = []
    for name in sys.argv[1:] or TASKS:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(name, Path(scratch)))
        print(*rows[-1], file=sys.stderr, flush=True)
    print_table(["data", "train", "test", "test score", "baseline", "train, s", "predict all, s"], rows)


if __name__ == "__main__":
    main()
