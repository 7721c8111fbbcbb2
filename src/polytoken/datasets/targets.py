"""What a target column asks for, classes or values, and its cells as numbers that a loss can use."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polytoken.datasets.labels import Label, word_labels
from polytoken.datasets.tables.table import Table, listed

TASKS = ("classification", "regression")
UNSEEN_CLASS = -1
MAX_CLASSES = 100_000
_MOST_NUMBERED_CLASSES = 20  # beyond it, whole numbers are taken for a quantity unless the column's name says otherwise
_CLASS_NAME = re.compile(r"(.*[ _])?(label|class|category|intent)(e?s|[ _]?id)?", re.IGNORECASE)
_NUMBER = r"[-+]?\d[\d.,]*+(?:[eE][-+]?\d+)?"
# >10, 12%, 5 mg, 1.2 ± 0.1, 3-4 h
_MEASUREMENT = re.compile(rf"\s*+[<>≤≥~$€£¥]?=?\s*+{_NUMBER}(?:\s*+(?:±|\+/-|[-–])\s*+{_NUMBER})?\s*+[^\d\s]{{0,8}}\s*")
_SHEET_ERRORS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"})
_CLASSES_SHOWN = 8
_LARGEST_VALUE = 1e150  # its square must be finite
_CODE = re.compile(r"\s*0\d+\s*")  # "007" is a name, not seven


@dataclass(frozen=True)
class Target:
    name: str
    classes: Sequence[Label] | None  # in ascending order; None for regression
    mean: float = 0.0  # a regression head learns (value - mean) / spread
    spread: float = 1.0

    @property
    def outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def describe(self) -> str:
        if self.classes is None:
            return "regression"
        return f"classification, {len(self.classes)} classes ({listed(self.classes, _CLASSES_SHOWN)})"

    def encode(self, labels: Sequence[Label | None]) -> np.ndarray:
        """Return values or class numbers as float64: NaN for a blank, `UNSEEN_CLASS` for a class not trained on."""
        if self.classes is None:
            return np.array(labels, dtype=np.float64)
        number: dict[Label | None, float] = {None: math.nan} | {label: i for i, label in enumerate(self.classes)}
        # Another file may have other letter case, or numbers where training had their digits among words.
        spellings = Counter(str(label).casefold() for label in self.classes)
        loose = {key: i for i, label in enumerate(self.classes) if spellings[key := str(label).casefold()] == 1}
        return np.array(
            [number.get(label, loose.get(str(label).casefold(), UNSEEN_CLASS)) for label in labels], dtype=np.float64
        )


@dataclass(frozen=True)
class TargetColumn:
    name: str
    task: str
    labels: list[Label | None]  # None where blank or unreadable
    errors: dict[int, str]

    def fit(self, train_rows: Sequence[int]) -> Target:
        known = [label for row in train_rows if (label := self.labels[row]) is not None]
        if not known:
            raise ValueError(f"{self.name!r} has no value in any training row")
        if self.task == "regression":
            values = np.array(known, dtype=np.float64)
            if (extreme := np.abs(values).max()) > _LARGEST_VALUE:
                raise ValueError(f"{self.name!r} reaches {extreme:.3g}; leave unknown values blank, or take logarithms")
            return Target(self.name, None, float(values.mean()), float(values.std()) or 1.0)
        classes = sorted(set(known))
        if len(classes) == 1:
            raise ValueError(f"{self.name!r} is {classes[0]!r} in every training row, so there is nothing to learn")
        if len(classes) > MAX_CLASSES:
            raise ValueError(f"{self.name!r} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
        return Target(self.name, classes)


def read_target(table: Table, name: str, task: str | None, visible: np.ndarray) -> TargetColumn:
    """Read a column as labels. The `visible` rows (a mask without the test rows) decide their form, and the task."""
    if task not in (None, *TASKS):
        raise ValueError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
    cells = [None if row in table.errors else cell for row, cell in enumerate(table.column(name))]
    if table.unit == "file" and task != "regression":
        return TargetColumn(name, "classification", _folder_labels(cells), {})
    for row, cell in enumerate(cells):
        if isinstance(cell, list | tuple | dict | set) or getattr(cell, "ndim", 0) > 0:
            raise ValueError(f"{table.where(row)}: {name!r} holds several values; give each a column of its own")

    numbers = table.numbers(name)
    errors = {row: f"{name} {cause}" for row, cause in numbers.errors.items() if row not in table.errors}
    failed = {row: f"{name} is {cells[row]}" for row in errors if str(cells[row]) in _SHEET_ERRORS}
    words = [row for row in errors if visible[row] and row not in failed]
    values = numbers.values[visible & ~np.isnan(numbers.values)]
    coded = _are_whole(values) and any(_is_code(cell) for cell, seen in zip(cells, visible, strict=True) if seen)
    chosen = task or ("classification" if coded else _infer_task(table, name, values, words))
    if chosen == "regression":
        return TargetColumn(name, chosen, [None if math.isnan(v) else v for v in numbers.values.tolist()], errors)

    cells = [None if row in failed else cell for row, cell in enumerate(cells)]
    if (
        words
        or coded
        or not _numbers_keep_apart(values, [cells[row] for row in np.flatnonzero(visible & ~numbers.blank)])
    ):
        labels = word_labels(cells, visible)
    else:
        labels = [None if math.isnan(v) else int(v) if v.is_integer() else v for v in numbers.values.tolist()]
        for row in errors.keys() - failed.keys():
            labels[row] = str(cells[row])  # a test row's word, which no training row has
    if task is None:
        _check_classes_repeat(table, name, [labels[row] for row in np.flatnonzero(visible) if labels[row] is not None])
    return TargetColumn(name, chosen, labels, failed)


def _folder_labels(names: list[str | None]) -> list[Label | None]:
    """Every folder is a class of its own, whatever its name."""
    numbered = all(name is None or re.fullmatch(r"0|[1-9][0-9]{0,14}", name) for name in names)
    return [int(name) if numbered and name else name for name in names]


def _is_code(cell: Any) -> bool:
    return isinstance(cell, bool | np.bool_) or (isinstance(cell, str) and bool(_CODE.fullmatch(cell)))


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _numbers_keep_apart(values: np.ndarray, cells: list[Any]) -> bool:
    """Return whether reading classes as numbers would merge none: not so for 1.1 and 1.10, or for very long ones."""
    if _are_whole(values):
        return bool((np.abs(values) < 2**53).all())
    return len(np.unique(values)) == len({str(cell).strip() for cell in cells if cell is not None})


def _infer_task(table: Table, name: str, values: np.ndarray, words: list[int]) -> str:
    """Decide from the column's numbers and from the rows that hold something else, or refuse to guess."""
    cells = table.column(name)
    texts = [str(cells[row]) for row in words]
    plain = [text for text in texts if not _MEASUREMENT.fullmatch(text)]
    quantities = len(values) > 0 and not _numbers_name_classes(values, name)
    # A screen may say "inactive" in most rows and give a number in the rest.
    distinct = len(np.unique(values))
    if quantities and distinct > len(set(plain)) and (distinct > _MOST_NUMBERED_CLASSES or not _are_whole(values)):
        return "regression"  # the words are errors of their rows
    if 2 * len(plain) > len(values) + len(texts):
        return "classification"
    if quantities:
        return "regression"
    if not words or (not len(values) and 2 * len(set(texts)) <= min(len(words), 2 * _MOST_NUMBERED_CLASSES)):
        return "classification"  # a few sizes or doses, each repeated, are classes too
    raise ValueError(
        f"{table.where(words[0])}: {name} is {texts[0]!r}, so the column may hold classes or numbers; "
        "write plain numbers, or set task to classification"
    )


def _check_classes_repeat(table: Table, name: str, labels: list[Label | None]) -> None:
    distinct = len(set(labels))
    if distinct > max(_MOST_NUMBERED_CLASSES, 0.8 * len(labels)):
        raise ValueError(
            f"{table.name}: {name} has {distinct:,} different values in {len(labels):,} rows, such as "
            f"{listed(labels[:1])}, so it does not look like classes; set task to classification or regression"
        )


def _numbers_name_classes(values: np.ndarray, name: str) -> bool:
    if not _are_whole(values):
        return False
    distinct = np.unique(values)
    few, repeated = len(distinct) <= _MOST_NUMBERED_CLASSES, len(values) >= 2 * len(distinct)
    if set(distinct) <= {-1, 0, 1} or (_CLASS_NAME.fullmatch(name) and (few or repeated)):
        return True
    counted_off = np.ptp(distinct) < 2 * len(distinct)
    return repeated and (len(distinct) == 2 or (few and counted_off))
