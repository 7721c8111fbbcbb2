"""Any graph: one token a node, and one relation an edge type."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytoken.registry import register
from polytoken.tokenizers.options import positive_number
from polytoken.tokens import MAX_RELATIONS, TokenSet

MAX_NODES = 2**24
MAX_FEATURES = 2**28  # nodes times their width
DEGREES = 64  # the last id stands for that many edges or more

# Attributes that describe the graph itself, unlike labels and masks, and that no token holds.
_UNREAD = ("edge_weight", "face", "node_type", "z")


@register(
    "graph",
    id_sizes=(DEGREES, DEGREES),
    feature_shape=(-1,),
    relations=tuple(f"type {kind}" for kind in range(MAX_RELATIONS)),
    nearness=(1.0,) * MAX_RELATIONS,
    unit=lambda options: positive_number("unit", options["unit"]),
)
def graph(data: Any, *, unit: float = 1.0) -> TokenSet:
    """Return the nodes of a torch-geometric `Data`, or of any object or dict with its attribute names.

    A token holds the node's `x`, its degrees in and out, and its `pos`, in which `unit` is a typical distance
    between neighbours. The target of an edge looks at its source.
    """
    positive_number("unit", unit)
    _check_single_graph(data)
    x, pos = _rows(data, "x"), _rows(data, "pos")
    edge_index = _edge_index(data)
    count = _node_count(data, x, pos, edge_index)
    edges = edge_index.flip(0)
    degrees = torch.stack([ends.bincount(minlength=count) for ends in edges], dim=1)
    if unread := [name for name in _UNREAD if _get(data, name) is not None]:
        warnings.warn(f"the graph's {', '.join(unread)} is not read; see docs/graph.md", stacklevel=2)
    return TokenSet(
        domain="graph",
        ids=degrees.clamp(max=DEGREES - 1).to(torch.int8),
        features=torch.ones(count, 1) if x is None else _finite(x.float(), "x"),
        coords=None if pos is None else _coords(pos),
        origin=None if pos is None else _origin(data),
        edges=edges.int(),
        relations=_edge_types(data, edges.shape[1]),
        source=lambda: torch.arange(count),
        labels=lambda: [f"node {index}" for index in range(count)],
    )


def _check_single_graph(data: Any) -> None:
    if hasattr(data, "to_homogeneous"):
        raise ValueError("the graph is heterogeneous; pass data.to_homogeneous()")
    if all(_get(data, name) is None for name in ("x", "pos", "edge_index", "num_nodes")):
        raise ValueError(f"expected a graph with x, pos, edge_index or num_nodes; this {type(data).__name__} has none")
    if _get(data, "num_graphs") not in (None, 1):
        raise ValueError("this is a batch of graphs; pass data.to_data_list() to tokenize_many")
    if _get(data, "edge_index") is None and any(_get(data, name) is not None for name in ("adj", "adj_t")):
        raise ValueError("the graph's edges are an adjacency matrix; give them as edge_index")


def _get(data: Any, name: str) -> Any:
    return data.get(name) if isinstance(data, Mapping) else getattr(data, name, None)


def _tensor(data: Any, name: str) -> Tensor | None:
    """Return a dense CPU copy of an attribute, so that later changes to the graph do not reach its tokens."""
    value = _get(data, name)
    if value is None:
        return None
    if isinstance(value, Tensor):
        if value.numel() > MAX_FEATURES:
            raise ValueError(f"{name} is {list(value.shape)}; the limit is {MAX_FEATURES:,} values")
        value = value.detach().to_dense()
        value = (value.float() if value.dtype == torch.bfloat16 else value).cpu().numpy()
    try:
        array = np.array(value, order="C")
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be one array of real numbers: {error}") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise ValueError(f"{name} must be an array of real numbers, not {value!r:.60}")
    if array.dtype not in (np.float32, np.bool_):
        array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64, copy=False)
    return torch.from_numpy(array)


def _rows(data: Any, name: str) -> Tensor | None:
    """Return an attribute as [count, width], or None if it is absent or has no columns."""
    value = _tensor(data, name)
    if value is None or 0 in value.shape[1:]:
        return None
    return value[:, None] if value.ndim == 1 else value.flatten(1)


def _edge_index(data: Any) -> Tensor:
    edge_index = _tensor(data, "edge_index")
    if edge_index is None or not edge_index.numel():
        return torch.empty(2, 0, dtype=torch.int64)
    if edge_index.ndim != 2 or len(edge_index) != 2 or edge_index.is_floating_point() or edge_index.dtype == torch.bool:
        raise ValueError(f"edge_index must be [2, E] integers, not {list(edge_index.shape)} {edge_index.dtype}")
    return edge_index.long()


def _node_count(data: Any, x: Tensor | None, pos: Tensor | None, edge_index: Tensor) -> int:
    low, high = (int(end) for end in edge_index.aminmax()) if edge_index.numel() else (0, -1)
    counts = {name: len(value) for name, value in (("x", x), ("pos", pos)) if value is not None}
    if (stated := _get(data, "num_nodes")) is not None:
        if not isinstance(stated, Integral | Tensor):
            raise ValueError(f"num_nodes must be a whole number, not {stated!r}")
        counts["num_nodes"] = int(stated)
    if len(set(counts.values())) > 1:
        raise ValueError(f"the graph's attributes disagree on the number of nodes: {counts}")
    count = next(iter(counts.values()), high + 1)
    if not 0 < count <= MAX_NODES:
        raise ValueError(f"a graph must have 1 to {MAX_NODES:,} nodes, not {count:,}")
    if low < 0 or high >= count:
        raise ValueError(f"edge_index names node {low if low < 0 else high}, but the nodes are 0 to {count - 1}")
    return count


def _edge_types(data: Any, count: int) -> Tensor:
    """Return each edge's kind: its `edge_type`, or else an `edge_attr` that is one integer or one-hot."""
    types, attributes = _rows(data, "edge_type"), _rows(data, "edge_attr")
    if types is None and attributes is not None:
        if attributes.shape[1] == 1 and not attributes.is_floating_point():
            types, attributes = attributes, None
        elif attributes.shape[1] > 1 and ((attributes != 0).sum(1) == 1).all() and (attributes.sum(1) == 1).all():
            types, attributes = attributes.byte().argmax(1, keepdim=True), None
    if attributes is not None and count:
        warnings.warn("the graph's edge_attr is not read: an edge holds one type and no other value", stacklevel=2)
    if types is None or not count:
        return torch.zeros(count, dtype=torch.uint8)
    if types.shape != (count, 1) or types.is_floating_point():
        raise ValueError(f"edge types must be {count} integers, one an edge, not {list(types.shape)} {types.dtype}")
    low, high = (int(end) for end in types.aminmax())
    if low < 0 or high >= MAX_RELATIONS:
        raise ValueError(f"edge types must be 0 to {MAX_RELATIONS - 1}, not {low} to {high}; merge the rare ones")
    return types[:, 0].to(torch.uint8)


def _coords(pos: Tensor) -> Tensor:
    if pos.shape[1] > 3:
        raise ValueError(f"pos must have 1 to 3 columns, not {pos.shape[1]}")
    _finite(pos.float(), "pos")
    return torch.nn.functional.pad(pos, (0, 3 - pos.shape[1]))


def _origin(data: Any) -> Tensor | None:
    """Return the offset of `pos` that `to_pyg` writes; in another graph the name may mean something else."""
    origin = _get(data, "origin")
    return (
        origin.clone() if isinstance(origin, Tensor) and (origin.shape, origin.dtype) == ((3,), torch.float64) else None
    )


def _finite(values: Tensor, name: str) -> Tensor:
    if not (finite := values.isfinite().all(1)).all():
        raise ValueError(f"{name} of node {int(finite.byte().argmin())} is NaN, infinite or too large for float32")
    return values
