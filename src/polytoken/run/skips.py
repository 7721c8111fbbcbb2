"""Telling the user which rows were left out, and why."""

import warnings
from collections.abc import Mapping

from polytoken.datasets.tables import Table

_SKIPS_IN_ERROR, _SKIPS_IN_WARNING = 5, 20


def report_skips(table: Table, causes: Mapping[int, str], any_left: bool, unreadable: int) -> None:
    def shown(count: int) -> str:
        lines = [table.explain(row, causes[row]) for row in sorted(causes)[:count]]
        return "".join(f"\n  {line}" for line in lines) + f"\n  and {len(causes) - count:,} more" * (
            len(causes) > count
        )

    if not any_left:
        raise ValueError(f"{table.name}: no {table.unit} is left to use{shown(_SKIPS_IN_ERROR)}")
    if unreadable > max(len(table) / 2, _SKIPS_IN_ERROR):
        cause = f"{unreadable:,} of {len(table):,} inputs cannot be read; are the column and domain right?"
        raise ValueError(cause + shown(_SKIPS_IN_ERROR))
    if causes:
        warnings.warn(
            f"skipped {len(causes):,} of {len(table):,} {table.unit}s:{shown(_SKIPS_IN_WARNING)}", stacklevel=5
        )
