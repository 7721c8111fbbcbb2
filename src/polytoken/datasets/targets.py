"""What a target column asks for, classes or values, and its cells as numbers that a loss can use."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from polytoken.datasets.numbers import Numbers
    from polytoken.datasets.tables import Table

Label = str | int | float | bool

TASKS = ("classification", "regression")
UNSEEN_CLASS = -1
MAX_CLASSES = 100_000
_MOST_NUMBERED_CLASSES = 20  # beyond it, whole numbers are taken for a quantity unless the column's name says otherwise
_CLASS_NAME = re.compile(r"(.*[ _])?(label|class|category|intent)(e?s|[ _]?id)?", re.IGNORECASE)
_MEASUREMENT = re.compile(r"\s*[<>≤≥~$€£¥]?=?\s*[-+]?\d[\d.,]*\s*[^\d\s]{0,8}\s*")  # ">10", "12%", "5 mg"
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
        return "regression" if self.classes is None else f"classification, {len(self.classes)} classes"

    def encode(self, labels: Sequence[Label | None]) -> np.ndarray:
        """Return values or class numbers as float64: NaN for a blank, `UNSEEN_CLASS` for a class not trained on."""
        if self.classes is None:
            return np.array(labels, dtype=np.float64)
        number: dict[Label | None, float] = {None: math.nan} | {label: i for i, label in enumerate(self.classes)}
        return np.array([number.get(label, UNSEEN_CLASS) for label in labels], dtype=np.float64)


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
            return Target(self.name, None, float(values.mean()), float(values.std()) or 1.0)
        classes = sorted(set(known))
        if len(classes) == 1:
            raise ValueError(f"{self.name!r} is {classes[0]!r} in every training row, so there is nothing to learn")
        if len(classes) > MAX_CLASSES:
            raise ValueError(f"{self.name!r} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
        return Target(self.name, classes)


def read_target(table: "Table", name: str, task: str | None, visible: np.ndarray) -> TargetColumn:
    """Read a column as labels. With no `task`, the `visible` rows (a mask without the test rows) decide it."""
    if task not in (None, *TASKS):
        raise ValueError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
    cells = [None if row in table.errors else cell for row, cell in enumerate(table.column(name))]
    for row, cell in enumerate(cells):
        if isinstance(cell, list | tuple | dict | set) or getattr(cell, "ndim", 0):
            raise ValueError(f"{table.where(row)}: {name!r} holds several values; give each a column of its own")
    numbers = table.numbers(name)
    words = [row for row in numbers.errors if row not in table.errors]
    coded = any(map(_is_code, cells))
    if task is None:
        task = (
            "classification"
            if coded
            else _infer_task(table, name, numbers.values[visible], [r for r in words if visible[r]])
        )
    if task == "regression":
        errors = {row: f"{name} {numbers.errors[row]}" for row in words}
        return TargetColumn(name, task, [None if math.isnan(v) else v for v in numbers.values.tolist()], errors)
    return TargetColumn(name, task, _word_labels(cells) if words or coded else _number_labels(numbers), {})


def _is_code(cell: Any) -> bool:
    return isinstance(cell, bool | np.bool_) or (isinstance(cell, str) and bool(_CODE.fullmatch(cell)))


def _infer_task(table: "Table", name: str, values: np.ndarray, words: list[int]) -> str:
    """Decide from the column's numbers and from the rows that hold something else, or refuse to guess."""
    cells, values = table.column(name), values[~np.isnan(values)]
    measured = [row for row in words if _MEASUREMENT.fullmatch(str(cells[row]))]
    if len(words) - len(measured) > len(values) + len(measured):
        return "classification"
    if len(values) and not _numbers_name_classes(values, name):
        return "regression"  # the words are errors of their rows
    if not words or (
        not len(values) and 2 * len({cells[row] for row in words}) <= min(len(words), 2 * _MOST_NUMBERED_CLASSES)
    ):
        return "classification"  # a few sizes or doses, each repeated, are classes too
    raise ValueError(
        f"{table.where(words[0])}: {name} is {cells[words[0]]!r}, so the column may hold classes or numbers; "
        "write plain numbers, or set task to classification"
    )


def _numbers_name_classes(values: np.ndarray, name: str) -> bool:
    if not len(values) or (values != values.round()).any():
        return False
    distinct = np.unique(values)
    if _CLASS_NAME.fullmatch(name) or set(distinct) <= {-1, 0, 1}:
        return True
    repeated = len(values) >= 2 * len(distinct)
    counted_off = np.ptp(distinct) < 2 * len(distinct)
    return repeated and (len(distinct) == 2 or (len(distinct) <= _MOST_NUMBERED_CLASSES and counted_off))


def _number_labels(numbers: "Numbers") -> list[Label | None]:
    return [None if math.isnan(v) else int(v) if v.is_integer() else v for v in numbers.values.tolist()]


def _word_labels(cells: list[Any]) -> list[Label | None]:
    """Return each cell's class, in its commonest spelling among those that differ in case or spaces."""
    filled = [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
    if all(cell is None or isinstance(cell, bool | np.bool_) for cell in filled):
        return [None if cell is None else bool(cell) for cell in filled]
    texts = ["" if cell is None else unicodedata.normalize("NFC", str(cell)).strip() for cell in filled]

    def key(text: str) -> str:
        return text.casefold() if len(text) > 2 else text  # `a` and `A`, or `Co` and `CO`, are different things

    spelling: dict[str, str] = {}
    for text, _ in Counter(texts).most_common():
        spelling.setdefault(key(text), text)
    return [spelling[key(text)] or None for text in texts]
