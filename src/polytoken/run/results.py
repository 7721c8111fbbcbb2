"""Predictions as a table: the user's own columns, then each target's answer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from polytoken.datasets.tables import Table
from polytoken.datasets.targets import Target


def summarise(target: Target, decoded: np.ndarray) -> np.ndarray:
    """Return [B, 2]: the value, or the likeliest class and its probability (of two, the greater label's)."""
    if target.classes is None:
        return np.stack([decoded, decoded], 1)
    return np.stack([decoded.argmax(1), decoded[:, 1] if target.outputs == 2 else decoded.max(1)], 1)


def result_columns(targets: Sequence[Target], summaries: np.ndarray, errors: Sequence[str | None]) -> dict[str, Any]:
    """Name the columns of `summaries` [rows, targets, 2], which is NaN where a row has an error."""
    columns: dict[str, Any] = {}
    for target, (answers, chances) in zip(targets, summaries.transpose(1, 2, 0), strict=True):
        if target.classes is None:
            columns[f"{target.name}_pred"] = answers
        else:
            chosen = np.nan_to_num(answers, nan=-1).astype(int)
            columns[f"{target.name}_pred"] = pd.array(list(target.classes)).take(chosen, allow_fill=True)
            columns[f"{target.name}_prob"] = chances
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
