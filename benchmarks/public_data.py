"""The public sets in ../shared/data, laid out as a user would have them."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from timing import SHARED

DATA = SHARED / "data"


def molecules(name):
    return DATA / f"molecules/scaffold/{name}.csv"


def clothing(scratch):
    shutil.unpack_archive(DATA / "images/clothing48.tar.gz", scratch, filter="data")
    return scratch / "clothing48"


def ldraw_arrays():
    """Return each split's clouds [n, 1024, 3] and class numbers."""
    stored = np.load(DATA / "shapes/ldraw14_points.npz")
    return {split: (stored[f"{split}_points"].astype("f4"), stored[f"{split}_labels"]) for split in ("train", "test")}


def ldraw(scratch):
    for split, (clouds, labels) in ldraw_arrays().items():
        for index, (cloud, label) in enumerate(zip(clouds, labels, strict=True)):
            folder = Path(scratch, "ldraw14", split, str(label))
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{index}.npy", cloud)
    return scratch / "ldraw14"


def shakespeare(scratch):
    """The last 10% of the characters are the test, as in nanoGPT."""
    text = gzip.decompress((DATA / "text/tinyshakespeare.txt.gz").read_bytes()).decode()
    cut = int(0.9 * len(text))
    pd.DataFrame({"text": [text[:cut], text[cut:]], "split": ["train", "test"]}).to_parquet(scratch / "plays.parquet")
    return scratch / "plays.parquet"
