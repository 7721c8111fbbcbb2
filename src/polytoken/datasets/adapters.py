"""PyTorch, torch-geometric and Hugging Face data sets as tables."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from polytoken.datasets.folders import split_name
from polytoken.datasets.tables.records import from_records
from polytoken.datasets.tables.table import Table, is_empty

INPUT_COLUMN, LABEL_COLUMN, SPLIT_COLUMN = "input", "label", "split"


def is_dataset(x: Any) -> bool:
    """Return whether `x` is a data set, or a dict of them by split."""
    if isinstance(x, Mapping):
        return bool(x) and all(map(is_dataset, x.values()))
    hugging_face = [getattr(sys.modules.get("datasets"), name, None) for name in ("Dataset", "IterableDataset")]
    return isinstance(x, (torch.utils.data.Dataset, *(kind for kind in hugging_face if isinstance(kind, type))))


def dataset_table(data: Any) -> Table:
    """Read every item. A dict gives its own columns, and a pair or a graph the columns input and label."""
    if not isinstance(data, Mapping):
        return _table(list(_records(data)), None)
    records = []
    for name, part in data.items():
        if (split := split_name(name)) is None:
            raise ValueError(f"the data set has a split called {name!r}; give only train, valid and test")
        records += [record | {SPLIT_COLUMN: split} for record in _records(part)]
    # With no test split given, one is drawn.
    return _table(records, SPLIT_COLUMN if len(data) > 1 else None)


def _table(records: list[dict[str, Any]], split_column: str | None) -> Table:
    if not records:
        raise ValueError("the data set is empty")
    structure = INPUT_COLUMN if INPUT_COLUMN in records[0] else None
    return from_records("the data set", records, unit="item", structure=structure, split_column=split_column)


def _records(dataset: Any) -> Iterator[dict[str, Any]]:
    if hasattr(dataset, "column_names"):
        return _hugging_face_records(dataset)
    iterable = isinstance(dataset, torch.utils.data.IterableDataset)
    items = iter(dataset) if iterable else map(dataset.__getitem__, range(len(dataset)))
    inner = dataset
    while isinstance(inner, torch.utils.data.Subset):
        inner = inner.dataset
    classes = getattr(inner, "classes", None) if getattr(inner, "target_transform", None) is None else None
    return (_record(item, classes) for item in items)


def _record(item: Any, classes: Any) -> dict[str, Any]:
    if hasattr(item, "edge_index"):
        return {INPUT_COLUMN: item, **{k: item[k] for k in ["smiles"] if k in item}, **_graph_labels(item)}
    if isinstance(item, Mapping):
        return {name: _plain(value) for name, value in item.items()}
    x, *rest = item if isinstance(item, tuple | list) else [item]
    if len(rest) > 1:
        raise ValueError(f"an item has {len(item)} parts; give (input, label), or a dict that names them")
    label = [_plain(value) for value in rest]
    if label and type(label[0]) is int and isinstance(classes, list | tuple) and 0 <= label[0] < len(classes):
        label = [classes[label[0]]]
    return {INPUT_COLUMN: x, **dict(zip([LABEL_COLUMN], label, strict=False))}


def _graph_labels(graph: Any) -> dict[str, Any]:
    y = getattr(graph, "y", None)
    if isinstance(y, torch.Tensor) and y.ndim == 2 and len(y) == 1 < y.numel():  # several targets of the whole graph
        return {f"{LABEL_COLUMN} {index}": value for index, value in enumerate(y[0].tolist())}
    return {} if y is None else {LABEL_COLUMN: _plain(y)}


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") and sum(value.shape) == value.ndim else value


def _hugging_face_records(dataset: Any) -> Iterator[dict[str, Any]]:
    features = dict(dataset.features or {})
    pictures = [name for name, feature in features.items() if type(feature).__name__ == "Image"]
    for name in pictures:  # their files' bytes take a fraction of the pixels' memory
        dataset = dataset.cast_column(name, type(features[name])(decode=False))
    inner = {name: getattr(feature, "feature", feature) for name, feature in features.items()}
    classes = {name: feature.names for name, feature in inner.items() if hasattr(feature, "names")}
    for record in dataset.with_format(None):
        files = {name: file["bytes"] or Path(file["path"]) for name in pictures if (file := record[name])}
        yield record | files | {name: _named(record[name], names) for name, names in classes.items()}


def _named(label: Any, names: list[str]) -> Any:
    if isinstance(label, list):
        return [_named(item, names) for item in label]
    return None if is_empty(label) or label < 0 else names[label]  # a hidden test label is -1
