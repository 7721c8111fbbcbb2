"""The structure of a batch after its token count changes: by the resampler, a class token, or pooling a large scene."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from polytoken.batch import Structure
from polytoken.models.planning import set_units
from polytoken.registry import Layout

POOLED_TOKENS = 16  # on a surface, a run of 16 along a space-filling curve is about 4 tokens across
_POOLED_SPACING = 4


def resampled(structure: Structure, latents: Mapping[str, int]) -> tuple[Structure, np.ndarray]:
    """Put `latents[domain]` unplaced tokens in place of each set of those domains.

    Also returns the old row of each new one, -1 for latents.
    """
    s = structure
    replaced = np.array([name in latents for name in s.domains])
    lengths = np.array([latents.get(name, length) for name, length in zip(s.domains, s.lengths, strict=True)])
    kept_before, kept_after = ~s.per_token(replaced), ~replaced.repeat(lengths)
    source = np.full(len(kept_after), -1)
    source[kept_after] = np.flatnonzero(kept_before)
    edges, relations = s.edges, s.relations
    if edges is not None and relations is not None:
        new_row = np.full(len(kept_before), -1)
        new_row[kept_before] = np.flatnonzero(kept_after)
        kept_edges = kept_before[edges[0]]
        edges, relations = new_row[edges[:, kept_edges]], relations[kept_edges]
    frames = np.where(replaced, -1, s.frames)
    return replace(
        s,
        lengths=lengths,
        frames=frames,
        positions=s.positions[source] * kept_after[:, None],
        coords=None if s.coords is None or frames.max() < 0 else s.coords[source],
        edges=edges,
        relations=relations,
    ), source


def with_class_tokens(structure: Structure) -> tuple[Structure, np.ndarray]:
    """Put a set of one unplaced token before each sample. Also returns the old row of each new one, -1 for those."""
    s = structure
    sets = s.first_sets
    rows = s.starts[sets]
    return Structure(
        domains=tuple(np.insert(s.domains, sets, np.take(s.domains, sets)).tolist()),
        lengths=np.insert(s.lengths, sets, 1),
        samples=np.insert(s.samples, sets, s.samples[sets]),
        frames=np.insert(np.where(s.frames < 0, -1, s.frames + s.samples + 1), sets, -1),
        units=np.insert(s.units, sets, np.nan),
        positions=np.insert(s.positions, rows, 0, axis=0),
        coords=None if s.coords is None else np.insert(s.coords, rows, 0, axis=0),
        edges=None if s.edges is None else s.edges + rows.searchsorted(s.edges, "right").astype(s.edges.dtype),
        relations=s.relations,
    ), np.insert(np.arange(s.ends[-1]), rows, -1)


def coarsened(structure: Structure, layouts: Mapping[str, Layout]) -> tuple[Structure, np.ndarray, np.ndarray] | None:
    """Pool runs of tokens in each scene that is too large for its window; None if there is no such scene.

    Returns the pooled scenes, each a sample of its own, the rows that were pooled, and the size of each run.
    """
    s = structure
    windows = np.array([layouts[name].window or np.inf for name in s.domains])
    scenes = (s.frames >= 0) & (s.lengths > windows + 1)
    if s.coords is None or not scenes.any():
        return None
    rows = np.flatnonzero(s.per_token(scenes))
    run_starts = np.flatnonzero((rows - s.per_token(s.starts)[rows]) % POOLED_TOKENS == 0)
    sizes = np.diff(run_starts, append=len(rows))

    def centres(places: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(places[rows], run_starts) / sizes[:, None]).astype(np.float32)

    pooled = Structure(
        domains=tuple(name for name, large in zip(s.domains, scenes, strict=True) if large),
        lengths=-(-s.lengths[scenes] // POOLED_TOKENS),
        samples=np.arange(scenes.sum()),
        frames=np.arange(scenes.sum()),
        units=set_units(s, layouts)[scenes] * _POOLED_SPACING,
        positions=centres(s.positions) / _POOLED_SPACING,
        coords=centres(s.coords),
        edges=None,
        relations=None,
    )
    return pooled, rows, sizes
