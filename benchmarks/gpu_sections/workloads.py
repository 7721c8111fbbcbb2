"""Generated samples with the lengths, places and relations of each domain."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu_sections.harness import TOY
from polytoken.profiling.stand_ins import stand_in
from polytoken.registry import get_domain

# The least length, the 5th, 25th, 50th, 75th and 95th percentiles, and the greatest.
PERCENTILES = (0, 5, 25, 50, 75, 95, 100)
LIPOPHILICITY = (9, 14, 21, 27, 33, 37, 115)  # heavy atoms
PYTHON_FILES = (43, 207, 1551, 3394, 7111, 8192, 8192)  # nodes of the standard library's modules, cut at 8,192


class Samples(NamedTuple):
    domain: str
    count: int
    lengths: tuple[int, ...]  # the shortest and the longest of a uniform choice, or at PERCENTILES
    degree: int = 0  # edges a token; every pair is related if that many exceed the length
    coords: bool = False

    def layout(self):
        """With no window, so that polytoken and its peers attend to the same pairs."""
        return replace(get_domain(self.domain).layout(), window=None)

    def make(self, seed=0):
        rng, layout = np.random.default_rng(seed), self.layout()
        known = PERCENTILES if len(self.lengths) > 2 else (0, 100)
        lengths = np.interp(rng.uniform(0, 100, min(self.count, 3) if TOY else self.count), known, self.lengths)
        lengths = (np.log2(lengths) * 1.5 if TOY else lengths).round().astype(int).tolist()
        degree = 1 if TOY and self.degree == TREE else self.degree
        return [stand_in(self.domain, layout, length, rng, degree=degree, coords=self.coords) for length in lengths]


ALL_PAIRS, TREE = 1000, 6

STUDIED = {
    "2,048 molecules of 10–60 atoms": Samples("molecule", 2048, (10, 60), ALL_PAIRS, coords=True),
    "1,792 molecules of 40 atoms": Samples("molecule", 1792, (40, 40), ALL_PAIRS, coords=True),
    "64 clouds of 1,024 points": Samples("points", 64, (1024, 1024), coords=True),
    "4 clouds of 8,192 points": Samples("points", 4, (8192, 8192), coords=True),
    "32 files of 256–4,096 nodes": Samples("code", 32, (256, 4096), TREE),
    "32 files of 2,048 nodes": Samples("code", 32, (2048, 2048), TREE),
}
RAGGED_MOLECULES, EVEN_MOLECULES, CLOUDS, LARGE_CLOUDS, RAGGED_FILES, EVEN_FILES = STUDIED.values()
SMILES = Samples("molecule", 2048, LIPOPHILICITY, ALL_PAIRS)
