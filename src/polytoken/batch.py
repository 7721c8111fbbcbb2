"""`pack`: samples laid end to end, with no padding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytoken.tokens import TokenSet

Sample = TokenSet | Sequence[TokenSet]

# Which of RoPE's three axes each column of `positions` drives: order drives all, a grid the last two.
_ROPE_AXES = {1: slice(0, 3), 2: slice(1, 3), 3: slice(0, 3)}


@dataclass(frozen=True, kw_only=True)
class Content:
    """What one domain's encoder reads: that domain's n tokens from all over the batch, in order."""

    ids: Tensor | None  # [n, F]
    features: Tensor | None  # [n, ...], zero for a set that has none
    positions: Tensor | None  # [n, A] as the tokenizer gave them
    lengths: np.ndarray  # [sets] this and the next two stay on the host
    host_positions: np.ndarray | None
    id_bounds: tuple[int, tuple[int, ...]]  # the least id and each field's greatest, for checks with no device sync

    def to(self, device: torch.device | str) -> "Content":
        target = torch.device(device)

        def move(x: Tensor | None) -> Tensor | None:
            if x is not None and x.is_cpu and target.type == "cuda":  # from pageable memory, the host would wait
                return x.pin_memory().to(target, non_blocking=True)
            return None if x is None else x.to(target)

        return replace(self, ids=move(self.ids), features=move(self.features), positions=move(self.positions))


@dataclass(frozen=True, kw_only=True)
class Structure:
    """How the T tokens of S sets are placed and related. It stays on the host, where attention is planned."""

    domains: tuple[str, ...]  # [S]
    lengths: np.ndarray  # [S]
    samples: np.ndarray  # [S] each set's sample, never decreasing
    frames: np.ndarray  # [S] the first set with the same coordinate frame; -1 without coords
    units: np.ndarray  # [S] NaN where the domain's unit holds
    positions: np.ndarray  # [T, 3] float32, from 0 in each set
    coords: np.ndarray | None  # [T, 3] float32
    edges: np.ndarray | None  # [2, E] rows of the batch
    relations: np.ndarray | None  # [E]

    @cached_property
    def ends(self) -> np.ndarray:
        return self.lengths.cumsum()

    @cached_property
    def starts(self) -> np.ndarray:
        return self.ends - self.lengths

    @cached_property
    def sample_lengths(self) -> np.ndarray:
        return np.bincount(self.samples, self.lengths).astype(np.int64)

    @cached_property
    def first_sets(self) -> np.ndarray:
        """Each sample's first set, [B]."""
        return np.flatnonzero(np.diff(self.samples, prepend=-1))

    def per_token(self, per_set: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.repeat(per_set, self.lengths, axis=0)


@dataclass(frozen=True)
class Batch:
    contents: dict[str, Content]
    structure: Structure
    hidden: np.ndarray | None = None  # [T] the tokens whose content a model is not shown

    def __len__(self) -> int:
        return len(self.structure.sample_lengths)

    def __repr__(self) -> str:
        return f"Batch({len(self)} samples, {self.structure.ends[-1]} tokens, domains={list(self.contents)})"

    def to(self, device: torch.device | str) -> "Batch":
        """Move the content ahead of time. A model also takes a batch that was not moved."""
        return replace(self, contents={name: content.to(device) for name, content in self.contents.items()})


def pack(samples: Iterable[Sample], *, shared_frame: bool = False) -> Batch:
    """Join samples, each one `TokenSet` or a list of them, into a `Batch`.

    With `shared_frame`, the sets of a sample that have coords lie in one space (a ligand and its
    pocket), so distances between them count.
    """
    if isinstance(samples, TokenSet):
        raise ValueError("pack takes a list of samples; for one, write pack([tokens])")
    sets: list[TokenSet] = []
    owners: list[int] = []
    for index, sample in enumerate(samples):
        members: list[Any] = list(sample) if isinstance(sample, list | tuple) else [sample]
        if not members or not all(isinstance(member, TokenSet) for member in members):
            raise ValueError(f"sample {index} is not a TokenSet or a non-empty list of them")
        sets += members
        owners += [index] * len(members)
    if not sets:
        raise ValueError("pack needs at least one sample")

    lengths = np.array([len(tokens) for tokens in sets])
    starts = lengths.cumsum() - lengths
    domains = tuple(tokens.domain for tokens in sets)
    frames = _frames(sets, owners, shared_frame)
    edges, relations = _edges(sets, starts, lengths)
    structure = Structure(
        domains=domains,
        lengths=lengths,
        samples=np.array(owners),
        frames=frames,
        units=np.array([np.nan if tokens.unit is None else tokens.unit for tokens in sets]),
        positions=_positions(sets, starts, lengths),
        coords=_coords(sets, starts, lengths, frames),
        edges=edges,
        relations=relations,
    )
    contents = {name: _content([t for t in sets if t.domain == name]) for name in dict.fromkeys(domains)}
    return Batch(contents, structure)


def _content(sets: list[TokenSet]) -> Content:
    ids, features = _join(sets, "ids"), _join(sets, "features")
    bounds: tuple[int, tuple[int, ...]] = (0, ())
    if ids is not None:
        ids = ids.long()
        bounds = int(ids.min()), tuple(ids.amax(0).tolist())
    positions = _join(sets, "positions")
    return Content(
        ids=ids,
        features=features,
        positions=positions,
        lengths=np.array([len(tokens) for tokens in sets]),
        # A copy, since a DataLoader's worker moves tensors into shared memory and frees what a view would read.
        host_positions=None if positions is None else positions.numpy().copy(),
        id_bounds=bounds,
    )


def _join(sets: list[TokenSet], field: str) -> Tensor | None:
    parts = [getattr(tokens, field) for tokens in sets]
    shapes = {part.shape[1:] for part in parts if part is not None}
    if not shapes:
        return None
    if len(shapes) > 1:
        raise ValueError(
            f"{sets[0].domain} {field} differ in shape, {sorted(map(list, shapes))}: tokenize with the same options"
        )
    model = next(part for part in parts if part is not None)
    filled = [model.new_zeros(len(t), *model.shape[1:]) if p is None else p for t, p in zip(sets, parts, strict=True)]
    return torch.cat(filled)


def _positions(sets: list[TokenSet], starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    # Float64 until each set starts at 0: positions may be timestamps.
    positions = np.zeros((lengths.sum(), 3))
    for tokens, start, end in zip(sets, starts, starts + lengths, strict=True):
        if tokens.positions is not None:
            positions[start:end, _ROPE_AXES[tokens.positions.shape[1]]] = tokens.positions.numpy()
    return (positions - np.minimum.reduceat(positions, starts).repeat(lengths, 0)).astype(np.float32)


def _frames(sets: list[TokenSet], owners: list[int], shared: bool) -> np.ndarray:
    frames = np.full(len(sets), -1)
    first_placed: dict[int, int] = {}
    for index, (tokens, owner) in enumerate(zip(sets, owners, strict=True)):
        if tokens.coords is not None:
            frames[index] = first_placed.setdefault(owner, index) if shared else index
    return frames


def _coords(sets: list[TokenSet], starts: np.ndarray, lengths: np.ndarray, frames: np.ndarray) -> np.ndarray | None:
    if frames.max() < 0:
        return None
    coords = np.zeros((lengths.sum(), 3), np.float32)
    origins = [0.0 if tokens.origin is None else tokens.origin.numpy() for tokens in sets]
    for index, tokens in enumerate(sets):
        if tokens.coords is not None:
            shift = origins[index] - origins[frames[index]]
            coords[starts[index] : starts[index] + lengths[index]] = tokens.coords.numpy() + shift
    return coords


def _edges(
    sets: list[TokenSet], starts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    parts, kinds = [], []
    for tokens, start, length in zip(sets, starts.tolist(), lengths.tolist(), strict=True):
        if tokens.edges is None or tokens.relations is None or not tokens.relations.numel():
            continue
        edges = tokens.edges.numpy()
        if edges.min() < 0 or edges.max() >= length:
            raise ValueError(f"a {tokens.domain} set of {length} tokens has an edge to a token that it lacks")
        parts.append(edges.astype(np.int32, copy=False) + start)
        kinds.append(tokens.relations.numpy())
    return (np.concatenate(parts, 1), np.concatenate(kinds)) if parts else (None, None)
