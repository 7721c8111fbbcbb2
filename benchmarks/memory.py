"""Recall and speed of `pt.Memory` under its default settings, against exact search in NumPy.

python benchmarks/memory.py [topics] [uniform] [sentences] [--rows 1000000] [--queries 200]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import SHARED, print_table

import polytoken as pt

WIDTH, K = 384, 10


def topics(count, rng):
    """Generate vectors with what makes real ones hard.

    They share a direction, their variance falls off slowly over all dimensions, and 20,000 topics of Zipf's sizes
    overlap. A fifth are near copies of 2,000 originals, whose neighbours differ by less than coarse codes can tell.
    """

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    sizes = 1 / np.arange(10, 20_010)
    vectors = 0.5 * normal(len(sizes), WIDTH)[rng.choice(len(sizes), count, p=sizes / sizes.sum())]
    vectors += normal(count, WIDTH)
    copies = np.flatnonzero(rng.random(count) < 0.2)
    vectors[copies] = vectors[rng.integers(2000, size=len(copies))] + 0.2 * normal(len(copies), WIDTH)
    vectors *= np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.35
    vectors += 0.15 * normal(WIDTH)
    return vectors @ np.linalg.qr(normal(WIDTH, WIDTH))[0]


def uniform(count, rng):
    """Generate directions with no structure at all, the worst case for an index that partitions."""
    return rng.standard_normal((count, WIDTH), np.float32)


def load_vectors(name, count, rng):
    if name == "sentences":
        run = pt.load("sentence-transformers/all-MiniLM-L6-v2")
        texts = pd.read_csv(SHARED / "data/text/tatoeba_en_zh.tsv.gz", sep="\t")["en"].drop_duplicates()
        return run, run.embed(rng.permutation(texts.to_numpy(object))[:count].tolist(), workers=1)
    # A memory needs a run of the vectors' width, though this one embeds nothing.
    table = {"x": [0, 1], "y": [0, 1]}
    run = pt.fit(table, inputs={"x": "number"}, target="y", steps=1, depth=1, width=WIDTH, quiet=True)
    return run, {"topics": topics, "uniform": uniform}[name](count, rng)


def timed(function, *arguments, **keywords):
    """Return the result, and the CPU seconds of all threads."""
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def exact_neighbours(vectors, query):
    return np.argpartition(vectors @ -query, K)[:K]


def measure(name, rows, asked, folder):
    run, vectors = load_vectors(name, rows + asked, np.random.default_rng(0))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors, queries = vectors[:-asked], vectors[-asked:]  # no query is stored
    memory = pt.Memory(folder, run)
    own = {"model": memory.fingerprint}
    _, building = timed(memory.add_vectors, vectors, ids=list(map(str, range(len(vectors)))), **own)
    size = sum(file.stat().st_size for file in (folder / "store").rglob("*"))

    _, first = timed(memory.search_vector, vectors[0], K, **own)
    searches = [timed(memory.search_vector, query, K, **own) for query in queries]
    exact = [timed(exact_neighbours, vectors, query) for query in queries]
    found = [{int(hit.id) for hit in hits} & set(want) for (hits, _), (want, _) in zip(searches, exact, strict=True)]
    median, slow = 1000 * np.percentile([seconds for _, seconds in searches], [50, 95])
    return (
        name,
        f"{len(vectors):,}",
        f"{np.mean(list(map(len, found))) / K:.3f}",
        f"{median:.0f} / {slow:.0f}",
        f"{1000 * first:.0f}",
        f"{1000 * np.median([seconds for _, seconds in exact]):.0f}",
        f"{building:.0f}",
        f"{size / 2**20:,.0f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["topics", "uniform", "sentences"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=200)
    arguments = parser.parse_args()
    results = []
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(measure(name, arguments.rows, arguments.queries, Path(scratch)))
    header = ("Vectors", "Rows", "Recall@10", "Search ms, median / 95%", "First search ms", "Exact in RAM ms")
    print_table((*header, "Add and index s", "Disk MiB"), results)
