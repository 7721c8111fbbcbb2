"""Time series for polytoken: a token is a patch of consecutive readings."""

import os

import numpy as np

import polytoken as pt
from polytoken.files import as_path, read_text

RECIPE = pt.Recipe(size={"depth": 2}, schedule=pt.Schedule(most_epochs=40))


@pt.register(
    "series", feature_shape=lambda o: (2 * o["patch"] + 2,), axes=1, suffixes=[".txt"], written=False, recipe=RECIPE
)
def series(x, *, patch=16):
    """Tokenize a list of readings, or a text file with one a line. NaN is a gap."""
    if not isinstance(patch, int) or patch < 1:
        raise ValueError(f"patch must be a positive whole number, not {patch!r}")
    if isinstance(x, str | os.PathLike):
        x = [line for line in read_text(as_path(x)).splitlines() if line.strip()]
    values = np.asarray(x, np.float64)
    if values.ndim != 1 or np.isinf(values).any() or np.isnan(values).all():
        raise ValueError("a series is one row of finite numbers")
    level, spread = np.nanmean(values), np.nanstd(values)
    patches = np.pad((values - level) / (spread or 1), (0, -len(values) % patch), constant_values=np.nan)
    patches = patches.reshape(-1, patch)
    scale = np.tile(np.arcsinh([level, spread]), (len(patches), 1))  # what standardising took away
    starts = np.arange(0, len(values), patch)
    spans = np.column_stack([starts, np.minimum(starts + patch, len(values))])
    return pt.TokenSet(
        domain="series",
        features=np.hstack([np.nan_to_num(patches), np.isnan(patches), scale], dtype=np.float32),
        positions=starts // patch,
        source=spans,
        labels=lambda: [f"readings {start} to {stop - 1}" for start, stop in spans],
    )
