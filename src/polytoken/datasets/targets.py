"""What a target column asks for, classes or values, and its cells as numbers that a loss can use."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polytoken.datasets.label_sets import IndexedError, choose_separator, find_separator, label_sets
from polytoken.datasets.labels import Label, word_labels
from polytoken.datasets.lists import as_list
from polytoken.datasets.tables.table import Table, is_empty, listed
from polytoken.datasets.token_labels import Tally, are_element_labels

TASKS = ("classification", "regression", "multilabel", "tokens")
UNSEEN_CLASS = -1
MAX_CLASSES = 100_000
_MOST_NUMBERED_CLASSES = 20  # beyond it, whole numbers are taken for a quantity unless the column's name says otherwise
_CLASS_NAME = re.compile(r"(.*[ _])?(label|class|category|intent)(e?s|[ _]?id)?", re.IGNORECASE)
_NUMBER = r"[-+]?\d[\d.,]*+(?:[eE][-+]?\d+)?"
# >10, 12%, 5 mg, 1.2 ± 0.1, 3-4 h
_MEASUREMENT = re.compile(rf"\s*+[<>≤≥~$€£¥]?=?\s*+{_NUMBER}(?:\s*+(?:±|\+/-|[-–])\s*+{_NUMBER})?\s*+[^\d\s]{{0,8}}\s*")
_SHEET_ERRORS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"})
_CLASSES_SHOWN = 8
_IMBALANCE = 4  # from this ratio of the commonest class to the rarest, accuracy alone misleads
_LARGEST_VALUE = 1e150  # its square must be finite
_CODE = re.compile(r"\s*0\d+\s*")  # "007" is a name, not seven


@dataclass(frozen=True)
class Target:
    name: str
    classes: Sequence[Label] | None  # in ascending order; None for regression
    mean: float = 0.0  # a regression head learns (value - mean) / spread
    spread: float = 1.0
    references: Sequence[float] = ()  # what each term of a sample adds to that mean
    shares: Sequence[float] = ()  # how often each class trained; by default all alike
    separator: str | None = None  # between the labels of one row, where it may have several
    per_token: bool = False  # each word, atom, point or pixel of the first input has its own class or value
    balanced: bool = False  # probabilities are as if all classes were equally common

    def __post_init__(self) -> None:
        if self.classes is not None and not self.shares:
            vars(self)["shares"] = [1 / len(self.classes)] * len(self.classes)

    @property
    def outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    @property
    def multilabel(self) -> bool:
        return self.separator is not None

    @property
    def imbalanced(self) -> bool:
        return self.classes is not None and max(self.shares) >= _IMBALANCE * min(self.shares)

    def describe(self) -> str:
        each = " for each element" * self.per_token
        if self.classes is None:
            return f"regression{each}"
        kind, noun = ("multilabel", "labels") if self.multilabel else ("classification", "classes")
        return f"{kind}{each}, {len(self.classes)} {noun} ({listed(self.classes, _CLASSES_SHOWN)})"

    def encode(self, labels: Sequence[Any]) -> Sequence[Any]:
        """Return what a loss uses of each row's label. A class that did not train has the number `UNSEEN_CLASS`.

        That is a value or a class number, NaN for a blank; for a set of labels, an array of their numbers, or NaN;
        and for a `Tally`, the rows [token, value or class number, count].
        """
        number = self._numbering()
        if self.per_token:
            return [
                np.empty((0, 3)) if row is None else np.column_stack([row.tokens, number(_elements(row)), row.counts])
                for row in labels
            ]
        if self.multilabel:
            return [math.nan if row is None else number(row).astype(np.int64) for row in labels]
        return number(labels).tolist()

    def _numbering(self) -> Callable[[Sequence[Any]], np.ndarray]:
        if self.classes is None:
            return lambda labels: np.array(labels, np.float64)
        exact: dict[Label | None, float] = {None: math.nan} | {label: i for i, label in enumerate(self.classes)}
        # Another file may have other letter case, or numbers where training had their digits among words.
        spellings = Counter(str(label).casefold() for label in self.classes)
        loose = {key: i for i, label in enumerate(self.classes) if spellings[key := str(label).casefold()] == 1}
        return lambda labels: np.array(
            [exact[x] if x in exact else loose.get(str(x).casefold(), UNSEEN_CLASS) for x in labels], np.float64
        )


@dataclass(frozen=True)
class TargetColumn:
    name: str
    task: str | None  # None for elements, until they are read
    labels: list[Any]  # None where blank or unreadable. For elements, the cells and later their `Tally`
    errors: dict[int, str]
    separator: str | None = None
    per_token: bool = False

    def fit(self, train_rows: Sequence[int], balanced: bool = False) -> Target:
        known = [label for row in train_rows if (label := self.labels[row]) is not None]
        if not known:
            raise ValueError(f"{self.name!r} has no value in any training row")
        rows, task, weights = len(known), self.task, np.ones(len(known))
        if self.per_token:
            known, weights = [x for row in known for x in _elements(row)], np.concatenate([r.counts for r in known])
            words = any(isinstance(label, str) for label in known)
            task = task or ("regression" if float in map(type, known) and not words else "classification")
            known = list(map(str, known)) if words else known
        elif self.separator:
            known = [label for labels in known for label in labels]
            weights = np.ones(len(known))
        if task == "regression":
            return self._fit_values(np.array(known, np.float64), weights)
        counts: dict[Label, float] = defaultdict(float)
        for label, weight in zip(known, weights.tolist(), strict=True):
            counts[label] += weight
        classes, total = sorted(counts), rows if self.separator else float(weights.sum())
        if len(classes) < (1 if self.separator else 2):
            what = repr(classes[0]) if classes else "empty"
            raise ValueError(f"{self.name!r} is {what} in every training row, so there is nothing to learn")
        if len(classes) > MAX_CLASSES:
            raise ValueError(f"{self.name!r} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
        shares = [counts[label] / total for label in classes]
        return Target(
            self.name, classes, shares=shares, separator=self.separator, per_token=self.per_token, balanced=balanced
        )

    def _fit_values(self, values: np.ndarray, weights: np.ndarray) -> Target:
        if not (extreme := np.abs(values).max()) <= _LARGEST_VALUE:
            raise ValueError(f"{self.name!r} reaches {extreme:.3g}; leave unknown values blank, or take logarithms")
        mean = float(np.average(values, weights=weights))
        spread = math.sqrt(np.average((values - mean) ** 2, weights=weights))
        return Target(self.name, None, mean, spread or 1.0, per_token=self.per_token)


def _elements(row: Tally) -> list[Label]:
    return [int(x) if isinstance(x, float) and x.is_integer() else x for x in row.labels.tolist()]


def read_target(
    table: Table,
    name: str,
    task: str | None,
    visible: np.ndarray,
    count_elements: Callable[[int], int] | None = None,
    usual_separator: str | None = None,
) -> TargetColumn:
    """Read a column as labels. The `visible` rows (a mask without the test rows) decide their form, and the task.

    `count_elements(row)` tells how many words, atoms, points or pixels a row's input has.
    """
    if task not in (None, *TASKS):
        raise ValueError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
    cells = [None if row in table.errors else cell for row, cell in enumerate(table.column(name))]
    if table.unit == "file" and task in (None, "classification"):
        return TargetColumn(name, "classification", _folder_labels(cells), {})
    shown = [cell if seen else None for cell, seen in zip(cells, visible, strict=True)]
    if task == "tokens" or (
        task != "multilabel"
        and count_elements is not None
        and are_element_labels(shown, table.folder, count_elements, lists_only=task == "classification")
    ):
        filled = [None if is_empty(cell) else cell for cell in cells]
        return TargetColumn(name, None if task == "tokens" else task, filled, {}, per_token=True)
    try:
        separator = find_separator(name, shown) if task is None else None
        if task == "multilabel" and (separator := choose_separator(shown, usual_separator)) is None:
            task = "classification"
        if separator:
            return TargetColumn(name, "multilabel", label_sets(cells, separator, visible), {}, separator)
        for row, cell in enumerate(cells):
            if isinstance(cell, dict) or not (isinstance(cell, str) or as_list(cell) is None):
                raise IndexedError(row, "holds several values; give each a column of its own")
    except IndexedError as error:
        raise ValueError(f"{table.where(error.args[0])}: {name!r} {error.args[1]}") from None
    return _read_single(table, name, task, cells, visible)


def reread_target(table: Table, target: Target) -> TargetColumn:
    """Read another table's column as a trained target's was read."""
    task = "regression" if target.classes is None else "multilabel" if target.multilabel else "classification"
    column = read_target(
        table, target.name, "tokens" if target.per_token else task, np.ones(len(table), bool), None, target.separator
    )
    return replace(column, task=task)


def _read_single(table: Table, name: str, task: str | None, cells: list[Any], visible: np.ndarray) -> TargetColumn:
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
