"""From a batch's structure to what the backbone needs: who sees whom, and where each token stands."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from polytoken.batch import Structure
from polytoken.kernels import Plan, plan_attention
from polytoken.kernels.transfer import upload
from polytoken.registry import Layout


def key_ranges(structure: Structure, layouts: Mapping[str, Layout], causal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return `lo` and `hi` [T]: token i sees the tokens lo[i] <= j < hi[i]."""
    s = structure
    row = np.arange(s.ends[-1])
    start, end = s.per_token(s.starts), s.per_token(s.ends)
    hi = s.per_token(s.sample_lengths.cumsum()[s.samples])
    lo = hi - s.per_token(s.sample_lengths[s.samples])
    if causal:
        hi = np.where(s.per_token([layouts[name].sequential for name in s.domains]), row + 1, end)
    reach = s.per_token([layouts[name].window or len(row) for name in s.domains])
    lo = np.where(row - reach > start, row - reach, lo)
    hi = np.where(row + reach + 1 < end, np.minimum(hi, row + reach + 1), hi)
    # Ranges may not decrease, so the sets beside a windowed one see only its near end.
    return np.maximum.accumulate(lo), np.minimum.accumulate(hi[::-1])[::-1].copy()


def rope_positions(structure: Structure) -> np.ndarray:
    """Return [T, 3] positions at which each set of a sample starts after the previous one's maximum."""
    s = structure
    spans = np.maximum.reduceat(s.positions, s.starts).max(1).astype(np.float64) + 1
    before = spans.cumsum() - spans
    offsets = before - before[np.searchsorted(s.samples, s.samples)]
    return s.positions + s.per_token(offsets.astype(np.float32))[:, None]


def set_units(structure: Structure, layouts: Mapping[str, Layout]) -> np.ndarray:
    """Return each set's unit of length, [S]. Sets that share a frame share its first set's."""
    units = np.where(np.isnan(structure.units), [layouts[name].unit for name in structure.domains], structure.units)
    return np.where(structure.frames < 0, 1.0, units[structure.frames])


def plan(
    structure: Structure, layouts: Mapping[str, Layout], causal: bool, device: torch.device, tokens: int | None = None
) -> tuple[Plan, Tensor | None]:
    """Return the attention plan and the positions, both padded to `tokens` if that is given."""
    s = structure
    padding = np.arange(s.ends[-1], tokens or s.ends[-1])

    def padded(array: np.ndarray, fill: float = 0) -> np.ndarray:
        return np.concatenate([array, np.full((len(padding), *array.shape[1:]), fill, array.dtype)])

    lo, hi = key_ranges(s, layouts, causal)
    arrays = {"lo": np.concatenate([lo, padding]), "hi": np.concatenate([hi, padding + 1])}
    if s.coords is not None:
        arrays["coords"] = padded(s.coords / s.per_token(set_units(s, layouts).astype(np.float32))[:, None])
        arrays["frames"] = padded(s.per_token(s.frames), -1)
    if s.edges is not None and s.relations is not None:
        number = {name: index for index, name in enumerate(layouts)}
        arrays |= {"edges": s.edges, "relations": s.relations}
        arrays["domains"] = padded(s.per_token([number[name] for name in s.domains]))
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    attention_plan = plan_attention(**tensors, device=device, padded=tokens is not None)  # type: ignore[arg-type]
    positions = rope_positions(s)
    return attention_plan, upload(padded(positions), device) if positions.any() else None
