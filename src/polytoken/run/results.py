"""Predictions as a table: the user's own columns, then each target's answer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from polytoken.datasets.examples import Example
from polytoken.datasets.tables import Table
from polytoken.datasets.targets import Target


def answer_columns(target: Target, predicted: np.ndarray) -> dict[str, np.ndarray]:
    """Turn each model's values [models, n] or probabilities [models, n, classes] into result columns [n].

    A class is given as its number.
    """
    mean, name = predicted.mean(0), target.name
    if target.classes is None:
        columns, shown = {f"{name}_pred": mean}, {name: predicted}
    elif target.multilabel:
        labels = np.array(target.classes, object)
        joined = [str(target.separator).join(map(str, labels[row])) or "none" for row in mean > 0.5]
        columns = {f"{name}_pred": np.array(joined, object)}
        shown = {f"{name}_{label}": predicted[..., index] for index, label in enumerate(labels)}
    else:
        chosen = mean.argmax(1)
        columns = {f"{name}_pred": chosen}
        shown = {name: predicted[:, np.arange(len(chosen)), 1 if target.outputs == 2 else chosen]}
    for prefix, each in shown.items():
        if target.classes is not None:
            columns[f"{prefix}_prob"] = each.mean(0)
        if len(each) > 1:
            columns[f"{prefix}_std"] = each.std(0, ddof=1)
    return columns


def by_element(target: Target, columns: Mapping[str, np.ndarray], batch: Sequence[Example]) -> dict[str, np.ndarray]:
    """Turn a row for each token into an array for each sample. An example's values are its elements' tokens."""
    results = {name: np.empty(len(batch), object) for name in columns}
    for name, column in columns.items():
        labelled = target.classes is not None and name == f"{target.name}_pred"
        values, start = np.array(target.classes)[column] if labelled else column, 0
        for index, example in enumerate(batch):
            owners = example.values
            cell = values[start + owners]
            results[name][index] = np.where(owners < 0, None, cell) if (owners < 0).any() else cell
            start += len(example)
    return results


def result_columns(
    targets: Sequence[Target], parts: Sequence[Mapping[str, np.ndarray]], errors: Sequence[str | None]
) -> dict[str, Any]:
    """Join the batches' columns, with a blank for each row that has an error."""
    read = np.array([error is None for error in errors], bool)
    rows = np.where(read, read.cumsum() - 1, -1)
    classes = {f"{t.name}_pred": t.classes for t in targets if t.classes and not (t.multilabel or t.per_token)}
    columns: dict[str, Any] = {}
    for name in parts[0]:
        values = np.concatenate([part[name] for part in parts])
        if name in classes:
            columns[name] = pd.array(list(classes[name])).take(np.append(values, -1)[rows], allow_fill=True)
        elif values.dtype == object:
            columns[name] = pd.Series(np.append(values, np.array([None]))[rows], dtype=object)
        else:
            columns[name] = np.append(values, np.nan)[rows]
    return columns | {"error": pd.Series(errors, dtype=object)}


def with_own_columns(x: Any, table: Table, results: Mapping[str, Any]) -> pd.DataFrame:
    """Put `results` beside the columns of `x`, which was read as `table`, renaming any whose name a result takes."""
    own = x if isinstance(x, pd.DataFrame) else pd.DataFrame({k: _series(v) for k, v in table.columns.items()})

    def free(name: Any) -> Any:
        renamed = name
        while renamed in results or (renamed != name and renamed in own.columns):
            renamed += "_input"
        return renamed

    frame = pd.concat([own.reset_index(drop=True).rename(columns=free), pd.DataFrame(results)], axis=1)
    return frame.set_axis(x.index) if isinstance(x, pd.DataFrame | pd.Series) else frame


def _series(cells: list[Any]) -> pd.Series:
    column = pd.Series([str(cell) if isinstance(cell, Path) else cell for cell in cells], dtype=object)
    kinds = set(map(type, column))
    # Beside a blank or a float, pandas would round a long whole number. Its strings cannot hold half a surrogate pair.
    return column if str in kinds or (int in kinds and len(kinds) > 1) else column.infer_objects()
