"""The time of each feature through the API and the command line, on a small and a large input.

python benchmarks/features.py [WORD ...] [--cpu] [--no-cli]

Words choose the rows that contain one. `--cpu` reports CPU seconds, for a busy machine; for the API they leave out its
workers. All inputs are generated here.
The API is timed once, after a call on the small input has imported its libraries; a command pays for its own imports.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from PIL import Image
from timing import print_table, run_timed

import polytoken as pt
from polytoken import profiling

RNG = np.random.default_rng(8)
WORDS = ["".join(RNG.choice(list("etaoinshrdlucm"), size)) for size in RNG.integers(2, 9, 3000)]
PIECES = ["C", "CC", "N", "CO", "C(=O)N", "c1ccc(cc1)", "C1CCN(CC1)", "C(F)(F)", "S(=O)(=O)", "[C@H](C)"]
FRESH = map("scratch-{}".format, count())


class Feature(NamedTuple):
    name: str
    unit: str
    sizes: tuple
    prepare: Callable  # size -> (a function that calls the API, the command's arguments or None)


def saved(name, content):
    Path(name).write_text(content)
    return Path(name)


def words(size):
    return " ".join(WORDS[index] for index in RNG.zipf(1.3, size) % len(WORDS))


def smiles(pieces):
    return "C" + "".join(RNG.choice(PIECES, pieces)) + "C"


def code(lines):
    body = "def f{0}(xs, top):\n    total = 0\n    for x in xs:\n        total += min(x, top)\n    return total\n"
    return saved("a.py", "".join(map(body.format, range(lines // 5))))


def image(side):
    Image.fromarray(RNG.integers(0, 256, (48, 48, 3), np.uint8)).resize((side, side)).save("a.jpg")
    return Path("a.jpg")


def array(values):
    np.save("a.npy", values)
    return Path("a.npy")


def protein(residues):
    line = "ATOM  {:5}  {:<3} ALA A{:4}    {:8.3f}{:8.3f}{:8.3f}  1.00  0.00           {}\n"
    atoms = ((n, n // 4, name) for n, name in enumerate(["N", "CA", "C", "O"] * residues))
    helix = (
        line.format(n + 1, name, r + 1, 2 * np.cos(n / 2), 2 * np.sin(n / 2), n * 0.375, name[0])
        for n, r, name in atoms
    )
    return saved("a.pdb", "".join(helix))


def mesh(faces):
    trimesh.creation.icosphere(round(np.log(faces / 20) / np.log(4))).export("a.stl")
    return Path("a.stl")


def ball(side):
    return array(sum(np.square(axis - side / 2) for axis in np.ogrid[:side, :side, :side]) < (side / 2.5) ** 2)


def cad(extrusions):
    boss = "sketch 0 0 {}\noutline\ncircle 0 0 {}\n{} {} 0 1\n"
    bosses = (boss.format(n, 50 + n, "join" if n else "new", n + 1) for n in range(extrusions))
    return saved("a.cad", "grid 0.1\n" + "".join(bosses))


def robot(steps):
    joint = '<link name="l{1}"/><joint name="j{1}" type="continuous"><parent link="l{0}"/><child link="l{1}"/>'
    joints = "".join(joint.format(n, n + 1) + '<origin xyz="0 0.1 0.1"/></joint>' for n in range(6))
    states = RNG.normal(0, 0.01, (steps, 6)).cumsum(0)
    np.savez("a.npz", state=states, urdf=f'<robot name="arm"><link name="l0"/>{joints}</robot>')
    return Path("a.npz")


def graph(nodes):
    return {"x": RNG.random((nodes, 8)), "edge_index": RNG.integers(0, nodes, (2, 8 * nodes))}


def tokenizing(domain, make, size):
    x = make(size)
    return partial(pt.tokenize, domain, x), ["inspect", domain, x] if isinstance(x, Path) else None


@cache
def assay(rows):
    return saved(f"assay-{rows}.csv", "smiles,y\n" + "".join(f"{smiles(7)},{RNG.normal():.3f}\n" for _ in range(rows)))


@cache
def molecule_run():
    pt.fit(assay(20), inputs={"smiles": "molecule"}, target="y", steps=2, out="molecule", quiet=True)
    return pt.load("molecule")


@cache
def text_run(preset):
    path = saved(f"{preset}.txt", words(5000))
    pt.fit(path, domain="text", objective="next", preset=preset, steps=1, batch_size=1, out=preset, quiet=True)
    return pt.load(preset)


def training(rows):
    def fit():
        pt.fit(
            assay(rows), inputs={"smiles": "molecule"}, target="y", epochs=1, out=next(FRESH), cache=False, quiet=True
        )

    options = ["--input", "smiles:molecule", "--target", "y", "--epochs", 1, "--set", "cache=false"]
    return fit, ["train", assay(rows), *options, "--out", next(FRESH)]


def applying(method, out, rows):
    return partial(getattr(molecule_run(), method), assay(rows)), [method, "molecule", assay(rows), *out]


def generating(tokens):
    generate = partial(text_run("tiny").generate, "the", max_new_tokens=tokens, seed=0)
    return generate, ["generate", "tiny", "the", "--max-new-tokens", tokens, "--seed", 0]


def loading(preset):
    text_run(preset)
    return partial(pt.load, preset), None


def tracing(length):
    return partial(profiling.trace, "classic", length=length), ["trace", "--length", length]


def indexing(rows):
    run, table = molecule_run(), assay(rows)
    return lambda: pt.Memory(next(FRESH), run).index(table), ["index", "molecule", table, "--memory", next(FRESH)]


def searching(rows):
    memory = pt.Memory(folder := next(FRESH), molecule_run())
    memory.index(assay(rows))
    return partial(memory.search, "CCOc1ccccc1"), ["search", "CCOc1ccccc1", "--memory", folder]


DOMAINS = [
    ("text", "words", (300, 1_000_000), lambda size: saved("a.txt", words(size))),
    ("code", "lines", (50, 20_000), code),
    ("image", "pixels a side", (64, 4000), image),
    ("points", "points", (1000, 1_000_000), lambda size: array(RNG.random((size, 3)))),
    ("molecule", "groups", (7, 500), lambda size: saved("a.smi", smiles(size))),
    ("graph", "nodes", (30, 100_000), graph),
    ("protein", "residues", (50, 4000), protein),
    ("mesh", "faces", (320, 327_680), mesh),
    ("voxels", "cells a side", (16, 256), ball),
    ("cad", "extrusions", (2, 200), cad),
    ("robot", "steps", (20, 2000), robot),
]
ROWS = 20, 4000
FEATURES = [
    *(
        Feature(f"tokenize, inspect: {d}", unit, sizes, partial(tokenizing, d, make))
        for d, unit, sizes, make in DOMAINS
    ),
    Feature("train, one epoch", "molecules", ROWS, training),
    Feature("predict", "molecules", ROWS, partial(applying, "predict", ["--out", "out.csv"])),
    Feature("evaluate", "molecules", ROWS, partial(applying, "evaluate", [])),
    Feature("embed", "molecules", ROWS, partial(applying, "embed", ["--out", "out.npz"])),
    Feature("generate", "tokens", (10, 1000), generating),
    Feature("trace", "tokens", (8, 512), tracing),
    Feature("index", "molecules", ROWS, indexing),
    Feature("search", "molecules", ROWS, searching),
    Feature("load", "preset", ("tiny", "small"), loading),
    Feature("--help", "", ("",), lambda size: (None, ["--help"])),
]


def measure(feature, cpu, cli):
    clock, api, commands = time.process_time if cpu else time.perf_counter, ["", ""], ["", ""]
    for place, size in enumerate(feature.sizes):
        call, arguments = feature.prepare(size)
        if call is not None:
            if not place:
                call()
            start = clock()
            call()
            api[place] = f"{clock() - start:.3g}"
        if cli and arguments is not None:
            took = run_timed([sys.executable, "-m", "polytoken", *arguments])
            commands[place] = f"{took.cpu_seconds if cpu else took.seconds:.2f}"
    sizes = " and ".join(size if isinstance(size, str) else f"{size:,}" for size in feature.sizes)
    row = feature.name, f"{sizes} {feature.unit}".strip(), *api, *commands
    print(*row, sep=" | ", file=sys.stderr)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--no-cli", action="store_true")
    chosen = parser.parse_args()
    features = [feature for feature in FEATURES if any(word in feature.name for word in chosen.words)]
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["POLYTOKEN_CACHE"] = scratch
        rows = [measure(feature, chosen.cpu, not chosen.no_cli) for feature in features]
    unit = "CPU seconds" if chosen.cpu else "seconds"
    print_table((f"feature, in {unit}", "inputs", "API, small", "API, large", "CLI, small", "CLI, large"), rows)
