"""Array arithmetic that several domains need."""

import numpy as np


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return `arange(start, start + length)` of each pair, end to end."""
    return np.arange(lengths.sum()) + (starts + lengths - lengths.cumsum()).repeat(lengths)


def squashed(spreads: np.ndarray) -> np.ndarray:
    """Nearly straight within two spreads and logarithmic beyond, so that one outlier cannot swamp a step."""
    return 2 * np.arcsinh(spreads / 2)


def radial_basis(distance: np.ndarray, means: np.ndarray, cutoff: float) -> np.ndarray:
    """Return Gaussians of `distance` [P, 1] at evenly spaced `means`, which fade to zero at `cutoff`."""
    # Clipped, since subnormal tails slow down every product that they enter.
    exponent = np.maximum(-0.5 * ((distance - means) / (means[1] - means[0])) ** 2, -30)
    return np.exp(exponent) * (0.5 + 0.5 * np.cos(np.pi / cutoff * distance))
