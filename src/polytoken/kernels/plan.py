"""What one batch's attention needs, worked out once on the host and shared by every layer and head."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from polytoken.kernels.dispatch import uses_triton
from polytoken.kernels.groups import Groups, plan_groups
from polytoken.kernels.structure import Structure, find_samples, read_edges, read_places, read_ranges
from polytoken.kernels.tiles import Tiles, plan_tiles
from polytoken.kernels.transfer import upload

FLASH_LENGTH = 128  # PyTorch's kernels give a sample tiles of this size to itself, so shorter ones waste them


class Plain(NamedTuple):
    """Packed samples, all seen whole or all causal: what PyTorch's own fused kernels can express."""

    offsets: Tensor  # [B + 1] int32
    longest: int
    causal: bool


class Plan(NamedTuple):
    layout: Groups | Tiles
    queries: int
    keys: int
    has_coords: bool
    has_edges: bool
    domains: int  # rows that the table must have
    plain: Plain | None


def plan_attention(
    lo: Tensor,
    hi: Tensor,
    keys: int | None = None,
    *,
    coords: Tensor | None = None,
    frames: Tensor | None = None,
    edges: Tensor | None = None,
    relations: Tensor | None = None,
    domains: Tensor | None = None,
    key_coords: Tensor | None = None,
    key_frames: Tensor | None = None,
    device: torch.device | str = "cpu",
    padded: bool = False,
    triton: bool | None = None,
) -> Plan:
    """Plan attention in which query i sees the keys lo[i] <= j < hi[i]. Every input is a CPU tensor.

    Args:
        lo, hi: [Tq]; neither may decrease. A query with an empty range gives zeros.
        keys: the number of keys, by default that of the queries.
        coords, frames: [Tq, 3] and [Tq]. The distance bias joins tokens of one frame; -1 is no frame, and without
            `frames` all tokens share one. `key_coords` and `key_frames` default to the queries'.
        edges, relations: [2, E] of (query, key), and [E] kinds below 16. The kinds of one pair add, a repeated
            kind counts once, and an edge that its query cannot see is dropped.
        domains: [Tq], each query's row of the relation table; by default 0.
        device: where the plan's tensors go.
        padded: round up every size that depends on the data, so that compiled code meets few shapes.
        triton: force or forbid the Triton kernels; by default as `backend(device)` says.
    """
    device = torch.device(device)
    first, stop, keys = read_ranges(lo, hi, keys)
    places = links = None
    samples = find_samples(first, stop)
    if coords is not None:
        key_coords = coords if key_coords is None else key_coords
        key_frames = frames if key_frames is None else key_frames
        places = read_places((coords, key_coords), (frames, key_frames), (len(first), keys), samples)
    elif key_coords is not None:
        raise ValueError("key_coords need coords for the queries too")
    if edges is not None:
        links = read_edges(edges, relations, domains, len(first), keys)
        if not len(links.kinds):
            links = None
    structure = Structure(first, stop, keys, samples, places, links)
    tiled = uses_triton(device) if triton is None else triton
    return Plan(
        layout=(plan_tiles if tiled else plan_groups)(structure, device, padded),
        queries=len(first),
        keys=keys,
        has_coords=places is not None,
        has_edges=links is not None,
        domains=0 if links is None else int(links.domains.max()) + 1,
        plain=_plain(structure, device, padded) if triton is None else None,
    )


def _plain(structure: Structure, device: torch.device, padded: bool) -> Plain | None:
    start, stop = structure.samples[:2]
    lengths, tokens = stop - start, len(structure.lo)
    if structure.places or structure.edges or not len(lengths):
        return None
    if structure.keys != tokens or not np.array_equal(structure.lo, np.repeat(start, lengths)):
        return None
    causal = np.array_equal(structure.hi, np.arange(1, tokens + 1))
    if not causal and not np.array_equal(structure.hi, np.repeat(stop, lengths)):
        return None
    equal = lengths.min() == lengths.max()
    if uses_triton(device):
        # A padded plan must not depend on the number of samples or on the longest.
        wins = tokens >= FLASH_LENGTH * len(lengths) and (equal or not padded)
    else:
        wins = device.type == "cpu" and equal and not causal and not padded
    if not wins:
        return None
    return Plain(upload(np.append(start, tokens).astype(np.int32), device), int(lengths.max()), causal)
