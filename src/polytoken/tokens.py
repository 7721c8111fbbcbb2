"""`TokenSet`: the one record between tokenizers and models."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from polytoken.views import Picture

MAX_RELATIONS = 16  # a pair's kinds are the bits of a 16-bit mask

_Value = TypeVar("_Value")
TENSOR_FIELDS = ("ids", "features", "positions", "coords", "origin", "edges", "relations")
_PER_TOKEN = ("ids", "features", "positions", "coords")


class _Deferred(Generic[_Value]):
    """A field that may be given as a function, called on first use: training never pays for labels."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> _Value | None:
        if instance is None:
            return None
        stored = vars(instance)
        if callable(stored[self.name]):
            stored[self.name] = stored[self.name]()
        return stored[self.name]

    def __set__(self, instance: object, value: _Value | Callable[[], _Value] | None) -> None:
        vars(instance)[self.name] = value


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TokenSet:
    """N elements with their content, place and relations, as CPU tensors.

    Only `domain` and one of `ids` and `features` are needed. Arrays and lists are converted, and
    one-dimensional `ids` or `positions` become one column.
    """

    domain: str
    ids: Tensor | None = None  # [N, F] integer categorical fields
    features: Tensor | None = None  # [N, ...] continuous content
    positions: Tensor | None = None  # [N, A] order or grid axes, A <= 3
    coords: Tensor | None = None  # [N, 3] float32 metric place, relative to `origin`
    origin: Tensor | None = None  # [3] float64
    unit: float | None = None  # a typical distance between neighbours, in place of the domain's
    edges: Tensor | None = None  # [2, E] directed pairs: token edges[0] looks at token edges[1]
    relations: Tensor | None = None  # [E] each edge's kind, an index into the domain's relation names
    source: _Deferred[Tensor] = _Deferred()  # [N, ...] character span, atom index, pixel box or point indices
    labels: _Deferred[Sequence[str]] = _Deferred()  # [N] for people
    info: Mapping[str, Any] = field(default_factory=dict)  # facts about the whole input
    original: Any = None  # what `source` points into, where a picture needs it: the text, the molecule

    def __post_init__(self) -> None:
        stored = vars(self)
        for name in TENSOR_FIELDS:
            if stored[name] is not None and not isinstance(stored[name], Tensor):
                stored[name] = torch.from_numpy(np.array(stored[name]))
        for name in ("ids", "positions"):
            if stored[name] is not None and stored[name].ndim == 1:
                stored[name] = stored[name][:, None]
        if self.coords is not None and self.coords.dtype != torch.float32:
            # Survey coordinates lose decimetres in float32 unless they are centred first.
            coords = self.coords.double()
            centre = coords.mean(0)
            stored["coords"] = (coords - centre).float()
            stored["origin"] = centre if self.origin is None else self.origin + centre
        if self.edges is not None and self.relations is None:
            stored["relations"] = torch.zeros(self.edges.shape[-1], dtype=torch.uint8)
        self._check_shapes()

    def _check_shapes(self) -> None:
        if self.ids is None and self.features is None:
            raise ValueError("a TokenSet needs ids or features")
        count = len(self)
        if count == 0:
            raise ValueError("a TokenSet needs at least one token")
        for name in _PER_TOKEN:
            value = getattr(self, name)
            if value is not None and (value.ndim < 2 or value.shape[0] != count):
                raise ValueError(f"{name} must be [{count}, ...] for {count} tokens, not {list(value.shape)}")
        if self.ids is not None and (self.ids.ndim != 2 or self.ids.is_floating_point()):
            raise ValueError(f"ids must be [N, F] integers, not {list(self.ids.shape)} {self.ids.dtype}")
        if self.positions is not None and self.positions.shape[1:] not in ((1,), (2,), (3,)):
            raise ValueError(f"positions must have 1 to 3 axes, not shape {list(self.positions.shape)}")
        if self.coords is not None and self.coords.shape[1:] != (3,):
            raise ValueError(f"coords must be [N, 3], not {list(self.coords.shape)}")
        if self.relations is not None and (self.edges is None or self.edges.shape != (2, *self.relations.shape)):
            raise ValueError("edges must be [2, E] and relations [E]")

    def __len__(self) -> int:
        content = self.ids if self.ids is not None else self.features
        assert content is not None
        return content.shape[0]

    def __repr__(self) -> str:
        shapes = [
            f"{name}={list(value.shape)}" for name in (*_PER_TOKEN, "edges") if (value := vars(self)[name]) is not None
        ]
        return f"TokenSet({self.domain!r}, {len(self)} tokens, {', '.join(shapes)})"

    def __eq__(self, other: object) -> bool:
        """Compare what a model reads; `source`, `labels`, `info` and `original` do not count."""
        if not isinstance(other, TokenSet):
            return NotImplemented
        pairs = [(getattr(self, name), getattr(other, name)) for name in TENSOR_FIELDS]
        same = all(a is b if a is None or b is None else torch.equal(a, b) for a, b in pairs)
        return same and (self.domain, self.unit) == (other.domain, other.unit)

    def __getstate__(self) -> dict[str, Any]:
        # Between processes a tensor takes a file descriptor, and a data set has too many; arrays are copied.
        state = {name: getattr(self, name) for name in vars(self)}
        return {name: value.numpy() if isinstance(value, Tensor) else value for name, value in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in state.items()})

    def content_bytes(self) -> list[bytes]:
        """Return what a model reads, in parts, for a digest."""
        parts = (self.ids, self.features, self.positions, self.coords, self.edges, self.relations)
        return [b"|" if part is None else part.numpy().tobytes() for part in parts]

    def replace(self, **changes: Any) -> "TokenSet":
        """Return a copy with the given fields changed."""
        return TokenSet(**vars(self) | changes)

    def take(self, index: Tensor | slice) -> "TokenSet":
        """Return the tokens at `index`, in that order, with the edges that join them."""
        kept = torch.arange(len(self))[index]
        changes = {name: value[index] for name in _PER_TOKEN if (value := getattr(self, name)) is not None}
        if self.edges is not None and self.relations is not None:
            renumbered = torch.full((len(self),), -1)
            renumbered[kept] = torch.arange(len(kept))
            edges = renumbered[self.edges.long()]
            inside = (edges >= 0).all(0)
            changes |= {"edges": edges[:, inside], "relations": self.relations[inside]}
        return self.replace(
            **changes,
            source=lambda: None if self.source is None else self.source[kept],
            labels=lambda: None if self.labels is None else [self.labels[i] for i in kept.tolist()],
        )

    def plot(
        self, path: str | os.PathLike[str] | None = None, *, weights: Any = None, relations: Sequence[str] | None = None
    ) -> "Picture":
        """Return a picture of the tokens, which a notebook shows; with `path`, also save it as PNG, SVG, PDF or HTML.

        `weights` colours each token by a number, and `relations` names the kinds of edge to draw.
        """
        from polytoken.views import plot

        picture = plot(self, weights, relations)
        if path is not None:
            picture.save(path)
        return picture

    def _repr_html_(self) -> str:
        return self.plot()._repr_html_()

    def to_pyg(self) -> "Data":
        """Return a torch-geometric graph whose messages flow from each key to the query that looks at it."""
        try:
            from torch_geometric.data import Data
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError('to_pyg needs torch-geometric: pip install ".[graph]"') from error
        edges = torch.empty(2, 0) if self.edges is None else self.edges
        return Data(
            x=self.ids if self.features is None else self.features,
            ids=self.ids,
            positions=self.positions,
            pos=self.coords,
            origin=self.origin,
            edge_index=edges.long().flip(0),
            edge_type=None if self.relations is None else self.relations.long(),
            num_nodes=len(self),
        )
