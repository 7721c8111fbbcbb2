"""How `tokenize_many` scales with `workers`, up to the number of cores. Starting the workers is timed apart."""

import io
import time
from functools import partial

import numpy as np
import torch
from joblib import cpu_count
from PIL import Image
from timing import print_table, side_by_side

import polytoken as pt

ROUNDS = 4


def molecules(rng):
    parts = ["C", "CC", "N", "CO", "C(=O)N", "c1ccccc1", "C1CCNCC1", "C(F)(F)"]
    return ["C" + "".join(rng.choice(parts, 8)) for _ in range(2000)]


def photos(rng):
    files = [io.BytesIO() for _ in range(60)]
    for file in files:
        Image.fromarray(rng.integers(0, 256, (120, 160, 3), np.uint8)).resize((1600, 1200), 0).save(file, "JPEG")
    return [file.getvalue() for file in files]


def clouds(rng):
    return list(rng.random((100, 8192, 3)))


def main():
    counts = [count for count in (1, 2, 4, 8, 16) if count <= cpu_count()]
    makers = {"molecule": molecules, "image": photos, "points": clouds}
    rng = np.random.default_rng(0)
    rounds = {domain: [[make(rng)] for _ in range(ROUNDS)] for domain, make in makers.items()}
    seconds, starts = {}, []
    # One count at a time: changing it restarts the workers.
    for count in counts:
        start = time.perf_counter()
        pt.tokenize_many("molecule", ["C"] * count, workers=count)
        starts.append(f"{time.perf_counter() - start:.1f} s")
        for domain in makers:
            way = partial(pt.tokenize_many, domain, workers=count)
            seconds |= side_by_side({(domain, count): way}, rounds[domain])

    def cell(domain, count):
        rate = len(rounds[domain][0][0]) / seconds[domain, count]
        return f"{rate:,.0f} ({seconds[domain, 1] / seconds[domain, count]:.2f}x)"

    rows = [(domain, *(cell(domain, count) for count in counts)) for domain in makers]
    print_table(("inputs a second", *(f"workers={count}" for count in counts)), [*rows, ("first call", *starts)])


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
