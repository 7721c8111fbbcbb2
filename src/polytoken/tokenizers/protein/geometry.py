"""Features that stay the same when a protein is turned or moved, and change when it is mirrored."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from polytoken.tokenizers.arrays import radial_basis
from polytoken.tokenizers.protein import tables
from polytoken.tokenizers.protein.chains import Atoms

_MOST_NEIGHBOURS = 300  # on average, within the cutoff; the core of a protein has under 100
_MEANS = np.linspace(tables.NEAREST, tables.CUTOFF, tables.GAUSSIANS, dtype=np.float32)
_PAIRS_AT_ONCE = 2**18
_SCALE = 0.5  # brings the sums near unit size


def residue_features(atoms: Atoms, linked: np.ndarray) -> np.ndarray:
    """Return float32 [R, features], from the backbone alone: a side chain would give away a hidden residue."""

    def before(places: np.ndarray) -> np.ndarray:
        return np.where(linked[:, None], np.roll(places, 1, 0), np.nan)

    def after(places: np.ndarray) -> np.ndarray:
        return np.where(np.roll(linked, -1)[:, None], np.roll(places, -1, 0), np.nan)

    nitrogen, alpha, carbon = map(atoms.place_of, ("N", "CA", "C"))
    last, following = before(alpha), after(alpha)
    back, on = _direction(last - alpha), _direction(following - alpha)
    angles = [
        _torsion(before(carbon), nitrogen, alpha, carbon),  # phi
        _torsion(nitrogen, alpha, carbon, after(nitrogen)),  # psi
        _torsion(last, before(carbon), nitrogen, alpha),  # omega
        # The rest need only alpha carbons, which is all that some models have.
        _torsion(before(last), last, alpha, following),
        _torsion(last, alpha, following, after(following)),
        np.vecdot(back, on)[:, None],
    ]
    outward = np.nan_to_num(_direction(-back - on))  # about where the side chain points
    return np.hstack([_surroundings(atoms.centres(), outward), np.nan_to_num(np.hstack(angles))], dtype=np.float32)


def _direction(vectors: np.ndarray) -> np.ndarray:
    """Scale to unit length. A vector near zero has no direction that would survive rounding, and stays near zero."""
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-4)[:, None]


def _torsion(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """Return [R, 2]: the cosine and sine of the dihedral angle."""
    axis = c - b
    first, second = np.cross(b - a, axis), np.cross(axis, d - c)
    return _direction(np.column_stack([np.vecdot(first, second), np.vecdot(np.cross(first, second), _direction(axis))]))


def _surroundings(centres: np.ndarray, outward: np.ndarray) -> np.ndarray:
    """Return [R, 2 x Gaussians]: how many residues lie at each distance, and how far towards `outward`."""
    tree, count = KDTree(centres), len(centres)
    if count > _MOST_NEIGHBOURS:
        probes = centres[:: count // _MOST_NEIGHBOURS]
        if tree.query_ball_point(probes, tables.CUTOFF, return_length=True).mean() > _MOST_NEIGHBOURS:
            raise ValueError("the residues lie on top of each other; are the coordinates in angstroms?")
    every, sums = tree.query_pairs(tables.CUTOFF, output_type="ndarray"), np.zeros((2 * count, len(_MEANS)))
    for pairs in np.split(every, range(_PAIRS_AT_ONCE, len(every), _PAIRS_AT_ONCE)):  # [P, 2]
        offsets = centres[pairs[:, 1]] - centres[pairs[:, 0]]
        distance = np.linalg.norm(offsets, axis=1).astype(np.float32)[:, None]
        basis = radial_basis(distance, _MEANS, tables.CUTOFF)
        towards = np.vecdot(outward[pairs], _direction(offsets)[:, None]) * (1, -1)
        # Each pair adds to two rows of either residue: the plain sum and the directed one.
        weights, rows = np.hstack([np.ones_like(towards), towards]), np.hstack([2 * pairs, 2 * pairs + 1])
        starts = np.arange(0, rows.size + 1, 4)
        sums += sparse.csc_array((weights.ravel(), rows.ravel(), starts), (2 * count, len(pairs))) @ basis
    return _SCALE * sums.reshape(count, -1)
