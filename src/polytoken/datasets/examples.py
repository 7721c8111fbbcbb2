"""From a table's rows to token sets, the same way in training and in prediction."""

import datetime
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from polytoken.datasets.tables.table import Table, is_empty
from polytoken.files import describe, suffix
from polytoken.registry import Options, get_domain, try_tokenize
from polytoken.tokens import TokenSet

# Starting a worker takes about as long as importing torch, so workers are used only for longer jobs.
_TRIAL_SECONDS, _WORTH_WORKERS_SECONDS = 2.0, 10.0
_CELLS_JUDGED = 1000


@dataclass(frozen=True)
class Example:
    sets: Sequence[TokenSet]
    values: np.ndarray = field(default_factory=lambda: np.empty(0))  # [targets], see `Target.encode`

    def __len__(self) -> int:
        return sum(map(len, self.sets))


@dataclass(frozen=True)
class Input:
    column: str
    domain: str
    files: bool  # whether a text cell names a file, from the table's own folder

    def cells(self, table: Table) -> list[Any]:
        """Return what to tokenize for each row; None where the cell is empty."""
        return [self._content(cell, table.folder) for cell in table.column(self.column)]

    def _content(self, cell: Any, folder: Path) -> Any:
        if is_empty(cell):
            return None
        if isinstance(cell, str):
            return folder / cell.strip().replace("\\", "/") if self.files else cell
        if self.domain == "text" and isinstance(cell, int | float | datetime.date | datetime.time):
            return str(cell)  # a spreadsheet types a cell that holds only "2024"
        return cell


@dataclass(frozen=True)
class Habit:
    """What a domain's training inputs held. A model has learnt to read that and nothing else."""

    coords: bool | None  # None if only some had them
    feature_shape: Sequence[int] | None  # of one token; None if none had features

    @classmethod
    def of(cls, sets: Sequence[TokenSet]) -> "Habit":
        placed = {tokens.coords is not None for tokens in sets}
        shapes = Counter(tuple(tokens.features.shape[1:]) for tokens in sets if tokens.features is not None)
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
        columns = [self._read_column(spec, spec.cells(table), workers) for spec in self.inputs]
        for row, results in enumerate(zip(*columns, strict=True)):
            causes = [result for result in results if isinstance(result, str)]
            yield table.errors.get(row) or "; ".join(causes) or self.conform(results)

    def fitted(self, train: Sequence[Sequence[TokenSet]]) -> "Reader":
        sets = [tokens for sample in train for tokens in sample]
        return replace(self, habits={name: Habit.of([t for t in sets if t.domain == name]) for name in self.options})

    def conform(self, sample: Sequence[TokenSet]) -> list[TokenSet] | str:
        try:
            return [self.habits[tokens.domain].conform(tokens) if self.habits else tokens for tokens in sample]
        except ValueError as error:
            return str(error)

    def _read_column(self, spec: Input, cells: list[Any], workers: int | None) -> Iterator[TokenSet | str]:
        results = _tokenize_all(spec.domain, [x for x in cells if x is not None], self.options[spec.domain], workers)
        id_sizes = get_domain(spec.domain).layout(self.options[spec.domain]).id_sizes
        for cell in cells:
            if cell is None:
                yield f"{spec.column}: is empty"
                continue
            result = next(results)
            cause = _undeclared_ids(result, id_sizes) if isinstance(result, TokenSet) else describe(result)
            if isinstance(result, TokenSet) and not cause:
                yield result
            else:
                yield f"{spec.column}: {cause}" if len(self.inputs) > 1 else cause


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
    domain: str, inputs: list[Any], options: Options, workers: int | None
) -> Iterator[TokenSet | Exception]:
    """Tokenize in `workers` processes. For None, start in this one and call in all cores if the job proves long."""
    done, spent = 0, 0.0
    if workers is None:
        from joblib import cpu_count

        workers, serial = cpu_count(), try_tokenize(domain, inputs, options)
        while done < len(inputs) and (spent < _TRIAL_SECONDS or spent * len(inputs) < _WORTH_WORKERS_SECONDS * done):
            start = time.perf_counter()
            result = next(serial)
            spent += time.perf_counter() - start if done else 0  # the first one imports the domain's library
            done += 1
            yield result
    if done < len(inputs):
        yield from try_tokenize(domain, inputs[done:], options, workers)
