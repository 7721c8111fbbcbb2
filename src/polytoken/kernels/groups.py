"""The plan of the PyTorch path: samples of similar length padded into groups, and groups cut into query chunks.

A slot is one row of the padded layout. A padding slot repeats its own sample's last token, so that nothing, not even
a NaN, passes between samples.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from polytoken.kernels.reference import KINDS
from polytoken.kernels.structure import Structure, visible_edges
from polytoken.kernels.transfer import capacity, pad, upload

# Costs are counted in query-key pairs.
GROUP_COST = 8000  # the PyTorch calls that one more group makes
SLOT_COST = 8  # copying one token in and out
GROUP_PAIRS = 1 << 19
CHUNK_PAIRS = 1 << 17  # a chunk's scores stay in the cache
CHUNK_ROWS = 64  # matrix products slow down below this
KEPT_KEYS = 512  # a chunk this narrow keeps its weights for the backward pass; a wider one recomputes them


class Group(NamedTuple):
    samples: int
    queries: int  # a sample, with padding
    keys: int
    query_slot: int  # the group's first
    key_slot: int


class Chunk(NamedTuple):
    """The same rows and columns of every sample of a group."""

    top: int
    bottom: int
    left: int
    right: int
    masked: int  # whether any of its pairs is hidden
    kept: int  # its place in `hidden`, `squares` and the saved weights, or -1
    first_pair: int  # its columns of `kinds`
    stop_pair: int


class Groups(NamedTuple):
    schedule: Tensor  # [chunks, 13] a Group and a Chunk a row; stays on the host
    query_tokens: Tensor  # [query slots] the token in each slot
    query_slots: Tensor  # [3, Tq] of each token: its group's first slot, its place after that, and the group's size
    key_tokens: Tensor
    key_slots: Tensor
    real: Tensor  # [query slots] 0 for padding, else 1
    ranges: Tensor  # [2, query slots] lo and hi, counted from the sample's first key
    query_places: Tensor  # [3 or 4, query slots]
    key_places: Tensor
    hidden: Tensor  # [kept pairs] 0 or -inf
    squares: Tensor  # [kept pairs] squared distances; inf between frames
    pairs: Tensor  # [P] where each related pair lies in its chunk; empty where `kinds` lists every pair
    kinds: Tensor  # [R, P] 1 where a pair has a relation
    rows: Tensor  # [R] each relation as domain * KINDS + kind


def read_schedule(schedule: Tensor) -> list[tuple[Group, list[Chunk]]]:
    split = len(Group._fields)
    by_group = groupby(schedule.tolist(), lambda row: Group(*row[:split]))
    return [(group, [Chunk(*row[split:]) for row in rows]) for group, rows in by_group if group.samples]


def pair_count(group: Group, chunk: Chunk) -> int:
    return group.samples * (chunk.bottom - chunk.top) * (chunk.right - chunk.left)


def hidden_pairs(ranges: Tensor, group: Group, chunk: Chunk) -> Tensor:
    """Return -inf where a query cannot see a key and 0 elsewhere, [B, rows, columns]."""
    lo, hi = _of_group(ranges, group.query_slot, group.samples, group.queries)[:, :, chunk.top : chunk.bottom, None]
    key = torch.arange(chunk.left, chunk.right, device=ranges.device, dtype=ranges.dtype)
    # Negative exactly outside the range. Arithmetic is vectorised on a CPU, and `where` is not.
    margin = torch.minimum(key - lo, hi - 1 - key).float()
    return torch.threshold_(margin.clamp_(max=0), -0.5, -torch.inf)


def squared_distances(query_places: Tensor, key_places: Tensor, group: Group, chunk: Chunk) -> Tensor:
    """Return [B, rows, columns]; inf, where the bias vanishes, unless both tokens lie in one frame."""
    a = _of_group(query_places, group.query_slot, group.samples, group.queries)[:, :, chunk.top : chunk.bottom, None]
    b = _of_group(key_places, group.key_slot, group.samples, group.keys)[:, :, None, chunk.left : chunk.right]
    # Subtract first: expanding the square loses precision far from the origin.
    squares = (a[0] - b[0]).square_()
    for axis in range(1, len(a)):
        step = a[axis] - b[axis]
        squares.addcmul_(step, step)
    return squares


def _of_group(columns: Tensor, first: int, samples: int, length: int) -> Tensor:
    return columns[:, first : first + samples * length].view(-1, samples, length)


class _Side(NamedTuple):
    tokens: np.ndarray  # [slots]
    slots: np.ndarray  # [3, T]
    real: np.ndarray  # [slots]
    sample: np.ndarray  # [slots]


def plan_groups(structure: Structure, device: torch.device, padded: bool) -> Groups:
    samples = structure.samples
    query_counts, key_counts = samples.query_stop - samples.query_start, samples.key_stop - samples.key_start
    members = _group_samples(query_counts, key_counts)
    sizes = np.array([len(member) for member in members], np.int64)
    heights, widths = (np.array([counts[m].max() for m in members], np.int64) for counts in (query_counts, key_counts))
    # Chunks of one height share the kernels that a matrix library builds for each shape.
    cuts = np.maximum(1, np.round(heights / np.maximum(CHUNK_ROWS, CHUNK_PAIRS // (sizes * widths)))).astype(np.int64)
    heights += -heights % cuts
    queries = _lay_out(members, heights, samples.query_start, query_counts, len(structure.lo))
    keys = _lay_out(members, widths, samples.key_start, key_counts, structure.keys)
    first_key = samples.key_start[queries.sample]
    ranges = np.stack([structure.lo[queries.tokens], structure.hi[queries.tokens]]) - first_key

    chunks: list[tuple[Group, Chunk]] = []
    query_slot = key_slot = kept = 0
    for size, height, width, count in np.stack([sizes, heights, widths, cuts], 1).tolist():
        group = Group(size, height, width, query_slot, key_slot)
        query_slot += group.samples * group.queries
        key_slot += group.samples * group.keys
        for chunk in _cut(group, count, *ranges[:, group.query_slot : query_slot].reshape(2, group.samples, -1)):
            keep = chunk.right - chunk.left <= KEPT_KEYS
            chunks.append((group, chunk._replace(kept=kept) if keep else chunk))
            kept += keep * pair_count(group, chunk)

    pairs, kinds, rows = np.zeros(0, np.int64), np.zeros((0, 0), np.float32), np.zeros(0, np.int64)
    if structure.edges is not None and chunks:
        pairs, kinds, rows, bounds = _relate(structure, chunks, queries.slots[0] + queries.slots[1], first_key, padded)
        chunks = [(g, c._replace(first_pair=bounds[n], stop_pair=bounds[n + 1])) for n, (g, c) in enumerate(chunks)]

    def send(array: np.ndarray) -> Tensor:
        return upload(pad(array, capacity(array.shape[-1], padded), -1), device)

    query_places = key_places = np.zeros((3, 0), np.float32)
    if structure.places is not None:
        query_places, key_places = structure.places[0][:, queries.tokens], structure.places[1][:, keys.tokens]
    schedule = np.array([(*g, *c) for g, c in chunks], np.int64).reshape(-1, len(Group._fields + Chunk._fields))
    layout = Groups(
        schedule=torch.from_numpy(pad(schedule, capacity(len(schedule), padded))),
        query_tokens=send(queries.tokens),
        query_slots=upload(queries.slots, device),
        key_tokens=send(keys.tokens),
        key_slots=upload(keys.slots, device),
        real=send(queries.real.astype(np.float32)),
        ranges=send(ranges.astype(np.int32)),
        query_places=send(query_places),
        key_places=send(key_places),
        hidden=torch.zeros(capacity(kept, padded), dtype=torch.float32, device=device),
        squares=torch.zeros(capacity(kept, padded) if structure.places else 0, dtype=torch.float32, device=device),
        pairs=upload(pairs, device),
        kinds=upload(kinds, device),
        rows=upload(rows, device),
    )
    for group, chunk in chunks:
        if chunk.kept >= 0:
            at = slice(chunk.kept, chunk.kept + pair_count(group, chunk))
            if chunk.masked:
                layout.hidden[at] = hidden_pairs(layout.ranges, group, chunk).view(-1)
            if structure.places is not None:
                layout.squares[at] = squared_distances(layout.query_places, layout.key_places, group, chunk).view(-1)
    return layout


def _group_samples(query_counts: np.ndarray, key_counts: np.ndarray) -> list[np.ndarray]:
    """Go from long samples to short, and start a new group once padding has cost as much as one."""

    def cost(queries: int, keys: int) -> int:
        return queries * keys + SLOT_COST * (queries + keys)

    groups: list[list[int]] = []
    order = np.lexsort((-query_counts, -key_counts))
    height = width = used = 0
    for sample, queries, keys in zip(
        *(x.tolist() for x in (order, query_counts[order], key_counts[order])), strict=True
    ):
        size, height = len(groups[-1]) + 1 if groups else 1, max(height, queries)
        used += cost(queries, keys)
        if not groups or size * cost(height, width) - used > GROUP_COST or size * height * width > GROUP_PAIRS:
            groups.append([])
            height, width, used = queries, keys, cost(queries, keys)
        groups[-1].append(sample)
    return [np.array(group) for group in groups]


def _lay_out(
    members: list[np.ndarray], lengths: np.ndarray, starts: np.ndarray, counts: np.ndarray, total: int
) -> _Side:
    order = np.concatenate([np.zeros(0, np.int64), *members])
    samples = np.array([len(member) for member in members], np.int64)
    widths, sizes = np.repeat(lengths, samples), lengths * samples
    sample = np.repeat(order, widths)
    rank = np.arange(len(sample)) - np.repeat(np.cumsum(widths) - widths, widths)
    real = rank < counts[sample]
    tokens = starts[sample] + np.minimum(rank, counts[sample] - 1)
    first = np.repeat(np.cumsum(sizes) - sizes, sizes)
    slots = np.zeros((3, total), np.int64)
    slots[0] = len(tokens)  # a token in no sample reads a row of zeros after the last group
    slots[:, tokens[real]] = np.stack([first, np.arange(len(first)) - first, np.repeat(sizes, sizes)])[:, real]
    return _Side(tokens, slots, real, sample)


def _cut(group: Group, count: int, lo: np.ndarray, hi: np.ndarray) -> list[Chunk]:
    """Cut a group, whose ranges are [B, queries], into `count` chunks, or more if that lets them skip keys."""
    if (lo[:, 0] != lo[:, -1]).any() or (hi[:, 0] != hi[:, -1]).any():
        count = max(1, round(group.queries / CHUNK_ROWS))
    cuts = np.arange(count + 1) * group.queries // count
    top, bottom = cuts[:-1], cuts[1:]
    left, right = lo[:, top].min(0), hi[:, bottom - 1].max(0)
    masked = (lo[:, bottom - 1].max(0) > left) | (hi[:, top].min(0) < right)
    return [Chunk._make([*row, -1, 0, 0]) for row in np.stack([top, bottom, left, right, masked], 1).tolist()]


def _relate(
    structure: Structure, chunks: list[tuple[Group, Chunk]], slots: np.ndarray, first_key: np.ndarray, padded: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """Return `pairs`, `kinds` and `rows` of Groups, and where each chunk's columns of `kinds` start."""
    assert structure.edges is not None
    edges = visible_edges(structure.edges, structure.lo, structure.hi)
    # Number the pairs of all chunks in one sequence, in which an edge lies at its query's base plus its key.
    bounds = np.cumsum([0, *(pair_count(group, chunk) for group, chunk in chunks)])
    base = np.append(-first_key, 0)
    for (group, chunk), first, stop in zip(chunks, bounds, bounds[1:], strict=False):
        of_group = base[group.query_slot :][: group.samples * group.queries].reshape(group.samples, -1)
        row_starts = np.arange(first, stop, chunk.right - chunk.left).reshape(group.samples, -1)
        of_group[:, chunk.top : chunk.bottom] += row_starts - chunk.left
    column = base[slots][edges.queries] + edges.keys

    relation = (edges.domains.astype(np.int64) * KINDS)[edges.queries] + edges.kinds
    used = np.bincount(relation) > 0
    rows, row = np.flatnonzero(used), (np.cumsum(used) - 1)[relation]
    pairs = np.zeros(0, np.int64)
    if bounds[-1] > 6 * len(column) > 0:
        # Sorting values is several times faster than sorting indices.
        listed, row = np.divmod(np.sort(column * len(rows) + row), len(rows))
        new = np.diff(listed, prepend=-1) > 0
        pairs, column = listed[new], np.cumsum(new) - 1
        starts = np.searchsorted(pairs, bounds)
        pairs = pad(pairs - np.repeat(bounds[:-1], np.diff(starts)), capacity(len(pairs), padded))
        bounds = starts
    elif not len(column):
        bounds[:] = 0
    kinds = np.zeros((capacity(len(rows), padded), capacity(bounds[-1], padded)), np.float32)
    kinds.reshape(-1)[row * kinds.shape[1] + column] = 1
    return pairs, kinds, pad(rows, len(kinds)), bounds.tolist()
