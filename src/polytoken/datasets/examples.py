"""From a table's rows to token sets, the same way in training and in prediction."""

import datetime
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, tee
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from polytoken.batch import Batch, pack
from polytoken.datasets.lists import as_words
from polytoken.datasets.tables.table import Table, is_empty
from polytoken.files import describe, suffix
from polytoken.registry import Options, get_domain, try_tokenize
from polytoken.tokens import TokenSet

# Starting a worker takes about as long as importing torch, so workers are used only for longer jobs.
_TRIAL_SECONDS, _WORTH_WORKERS_SECONDS = 2.0, 10.0
_CELLS_JUDGED = 1000
_ROWS_AT_ONCE, _TRIED_AT_ONCE = 1024, 64


@dataclass(frozen=True)
class Example:
    sets: Sequence[TokenSet]
    values: Any = ()  # one for each target, see `Target.encode`
    hidden: np.ndarray | None = None  # [tokens] those whose content the model must guess
    answer: np.ndarray | None = None  # the ids of the text to write, between its marks

    def __len__(self) -> int:
        return sum(map(len, self.sets)) + (0 if self.answer is None else len(self.answer))


def pack_examples(examples: Sequence[Example], shared_frame: bool = False) -> Batch:
    batch = pack([example.sets for example in examples], shared_frame=shared_frame)
    if all(example.hidden is None for example in examples):
        return batch
    hidden = [np.zeros(len(example), bool) if example.hidden is None else example.hidden for example in examples]
    return replace(batch, hidden=np.concatenate(hidden))


@dataclass(frozen=True)
class Input:
    column: str
    domain: str
    files: bool  # whether a text cell names a file, from the table's own folder

    def cells(self, table: Table) -> list[Any]:
        """Return what to tokenize for each row; None where the cell is empty."""
        if self.domain == "number":  # a cell that is no number stays as it is, for the tokenizer to refuse
            numbers, cells = table.numbers(self.column), table.column(self.column)
            values = [None if math.isnan(value) else value for value in numbers.values.tolist()]
            return [str(cells[row]) if row in numbers.errors else value for row, value in enumerate(values)]
        return [self._content(cell, table.folder) for cell in table.column(self.column)]

    def _content(self, cell: Any, folder: Path) -> Any:
        if is_empty(cell):
            return None
        if self.domain == "text" and (words := as_words(cell)) is not None:  # as tagged corpora give them
            return " ".join("_".join(word.split()) or "_" for word in words)
        if isinstance(cell, str):
            return folder / cell.strip().replace("\\", "/") if self.files else cell
        if self.domain == "text" and isinstance(cell, int | float | datetime.date | datetime.time):
            return str(cell)  # a spreadsheet types a cell that holds only "2024"
        return cell


class Verbatim(Input):
    """A column of text to write. A string stays as it is, even if it spells a list of words."""

    def _content(self, cell: Any, folder: Path) -> Any:
        if isinstance(cell, float) and cell.is_integer():  # pandas' whole number beside a blank
            return str(int(cell))
        return cell if isinstance(cell, str) and not is_empty(cell) else super()._content(cell, folder)


class Field(NamedTuple):
    """What becomes one token set of each sample."""

    name: str
    domain: str
    cells: list[Any]  # by row; None where there is nothing to read


def fields_of(table: Table, inputs: Sequence[Input]) -> list[Field]:
    """Return a field for each input, except that all columns of numbers make one, the last."""
    return [_field(table, group, alone=len(group) == len(inputs)) for group in _grouped(inputs)]


def _grouped(inputs: Sequence[Input]) -> list[list[Input]]:
    numbers = [spec for spec in inputs if spec.domain == "number"]
    return [[spec] for spec in inputs if spec.domain != "number"] + [numbers] * bool(numbers)


def _field(table: Table, group: Sequence[Input], alone: bool) -> Field:
    if group[0].domain != "number":
        return Field(group[0].column, group[0].domain, group[0].cells(table))
    numbers = {spec.column: spec.cells(table) for spec in group}
    rows = (dict(zip(numbers, row, strict=True)) for row in zip(*numbers.values(), strict=True))
    blank = dict.fromkeys(numbers) if alone else None  # beside another input, numbers may all be unknown
    return Field("", "number", [None if row == blank else row for row in rows])


@dataclass(frozen=True)
class Habit:
    """What a domain's training inputs held. A model has learnt to read that and nothing else."""

    coords: bool | None  # None if only some had them
    feature_shape: Sequence[int] | None  # of one token; None if none had features

    @classmethod
    def of(cls, sets: Iterable[TokenSet]) -> "Habit":
        placed, shapes = set(), Counter[tuple[int, ...]]()
        for tokens in sets:
            placed.add(tokens.coords is not None)
            if tokens.features is not None:
                shapes[tuple(tokens.features.shape[1:])] += 1
        return cls(placed.pop() if len(placed) == 1 else None, max(shapes, key=shapes.__getitem__, default=None))

    def conform(self, tokens: TokenSet) -> TokenSet:
        """Leave out what training never had, so that a 3D file gets its SMILES' answer from a model of SMILES."""
        if self.coords and tokens.coords is None:
            raise ValueError("has no 3D coordinates, and every training input had them")
        if self.coords is False and tokens.coords is not None:
            tokens = tokens.replace(coords=None, origin=None)
        if tokens.features is None:
            return tokens
        if self.feature_shape is None:
            return tokens.replace(features=None)
        if (shape := list(tokens.features.shape[1:])) != list(self.feature_shape):
            raise ValueError(f"has features of shape {shape}, and the training inputs had {list(self.feature_shape)}")
        if tokens.features.is_floating_point() and not np.isfinite(tokens.features.numpy()).all():
            raise ValueError("has features that are not finite numbers")
        return tokens


@dataclass(frozen=True)
class Reader:
    inputs: tuple[Input, ...]
    options: Mapping[str, Options]  # by domain, every default filled in
    habits: Mapping[str, Habit] = field(default_factory=dict)  # by domain; none before training

    def read(self, table: Table, workers: int | None = None) -> Iterator[list[TokenSet] | str]:
        """Yield each row's token sets, or why it has none."""
        columns = [self._read_field(table, group, workers) for group in _grouped(self.inputs)]
        for row, results in enumerate(zip(*columns, strict=True)):
            causes = [result for result in results if isinstance(result, str)]
            yield table.errors.get(row) or "; ".join(causes) or self.conform(results)

    def own_columns(self, table: Table) -> Table:
        """Return the columns that are read, as a table whose parts each read as they do in the whole."""
        return _columns_of(table, self.inputs)

    def for_values(self) -> "Reader":
        """Return the reader of Python values, where a `str` is content if its domain has a written form."""
        return replace(self, inputs=tuple(replace(spec, files=False) for spec in self.inputs))

    def fitted(self, train: Sequence[Sequence[TokenSet] | str]) -> "Reader":
        def sets(domain: str) -> Iterator[TokenSet]:
            return (t for sample in train if not isinstance(sample, str) for t in sample if t.domain == domain)

        return replace(self, habits={domain: Habit.of(sets(domain)) for domain in self.options})

    def conform(self, sample: Sequence[TokenSet] | str) -> list[TokenSet] | str:
        if isinstance(sample, str):
            return sample
        try:
            return [self.habits[tokens.domain].conform(tokens) if self.habits else tokens for tokens in sample]
        except ValueError as error:
            return str(error)

    def _read_field(self, table: Table, group: Sequence[Input], workers: int | None) -> Iterator[TokenSet | str]:
        domain, parts = group[0].domain, _columns_of(table, group).parts(_ROWS_AT_ONCE)
        name, alone = "" if domain == "number" else group[0].column, len(group) == len(self.inputs)
        cells, ahead = tee(chain.from_iterable(_field(part, group, alone).cells for part in parts))
        filled = (x for x in ahead if x is not None)
        results = _tokenize_all(domain, filled, len(table), self.options[domain], workers)
        id_sizes = get_domain(domain).layout(self.options[domain]).id_sizes
        for cell in cells:
            if cell is None:
                yield f"{name}: is empty" if name else "every number is blank"
                continue
            result = next(results)
            cause = _undeclared_ids(result, id_sizes) if isinstance(result, TokenSet) else describe(result)
            if isinstance(result, TokenSet) and not cause:
                yield result
            else:
                yield f"{name}: {cause}" if name and len(self.inputs) > 1 else cause


def _columns_of(table: Table, inputs: Sequence[Input]) -> Table:
    return table.select([spec.column for spec in inputs], [spec.column for spec in inputs if spec.domain == "number"])


def _undeclared_ids(tokens: TokenSet, sizes: Sequence[int]) -> str:
    """Return why a model could not look the ids up, as for a category that no one foresaw; empty if it could."""
    if tokens.ids is None:
        return ""
    ids = tokens.ids.numpy()
    if ids.shape[1] == len(sizes) and ids.min() >= 0 and (ids < sizes).all():
        return ""
    return f"has ids from {ids.min()} to {ids.max(0).tolist()}, and {tokens.domain} declares id_sizes={tuple(sizes)}"


def name_files(cells: Sequence[Any], domain: str, share: float = 1.0) -> bool:
    """Return whether that `share` of the filled cells is spelt as names of the domain's files."""
    suffixes = get_domain(domain).suffixes
    filled = list(islice((cell for cell in cells if not is_empty(cell)), _CELLS_JUDGED))
    names = [cell.strip() for cell in filled if isinstance(cell, str) and "\n" not in cell]
    return bool(filled) and sum(suffix(PurePath(name)) in suffixes for name in names) >= share * len(filled)


def _tokenize_all(
    domain: str, inputs: Iterator[Any], count: int, options: Options, workers: int | None
) -> Iterator[TokenSet | Exception]:
    """Tokenize in `workers` processes. For None, start in this one and call in all cores if `count` proves long."""
    done, spent = 0, 0.0
    if workers is None:
        from joblib import cpu_count

        workers = cpu_count()
        while spent < _TRIAL_SECONDS or spent * count < _WORTH_WORKERS_SECONDS * done:
            if not (some := list(islice(inputs, min(done // 4 + 1, _TRIED_AT_ONCE)))):
                return
            start = time.perf_counter()
            results = list(try_tokenize(domain, some, options))
            spent += time.perf_counter() - start if done else 0  # the first one imports the domain's library
            done += len(some)
            yield from results
    yield from try_tokenize(domain, inputs, options, workers)
