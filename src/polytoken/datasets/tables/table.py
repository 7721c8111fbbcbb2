"""A table with the user's own column names, and the way back from a cell to its place in the file."""

import difflib
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from polytoken.datasets.lazy import Lazy
from polytoken.datasets.numbers import Convention, Numbers, find_convention, parse_numbers, shown_marks
from polytoken.datasets.spool import Spool, Store

MAX_TABLE_BYTES = 2**30
MAX_LINES = 5 * 10**7
MAX_CELLS = 10**8
_ROOM_ON_DISK = 64  # times each of these limits


@dataclass(kw_only=True, repr=False)
class Table:
    """Columns of equal length. A row that could not be read keeps its place and has a cause in `errors`.

    The columns of a table that was read with `on_disk` are no lists; they are read in order, or through `parts`.
    """

    name: str
    columns: dict[str, list[Any]]
    folder: Path = field(default_factory=Path)  # where relative file names in cells start
    errors: dict[int, str] = field(default_factory=dict)  # row index -> cause
    structure: str | None = None  # the column that holds the inputs of a file of records, or of a data set
    split_column: str | None = None  # where the source itself names the splits
    places: Sequence[object] | None = None  # each row's number in the source, or its file; None counts from 1
    unit: str = "row"
    separator: str | None = None
    repeated: frozenset[str] = frozenset()  # names that the source gives to several columns
    conventions: dict[str, Convention] = field(default_factory=dict)  # of a whole column, for its parts

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __repr__(self) -> str:
        return f"Table({self.name!r}, {len(self)} rows, columns={list(self.columns)})"

    def where(self, index: int) -> str:
        place = index + 1 if self.places is None else self.places[index]
        return str(place) if isinstance(place, Path) else f"{self.name}, {self.unit} {place}"

    def explain(self, index: int, cause: str) -> str:
        """Return `cause` after the row's place, unless it starts with that already."""
        place = f"{self.where(index)}: "
        return place + cause.removeprefix(place)

    def take(self, rows: Sequence[int]) -> "Table":
        """Return those rows, each still named by its place in the source."""
        return replace(
            self,
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
            errors={index: self.errors[row] for index, row in enumerate(rows) if row in self.errors},
            places=[row + 1 if self.places is None else self.places[row] for row in rows],
        )

    def part(self, start: int, stop: int) -> "Table":
        """Return a run of rows, in memory. It is `take`, made fast for a table on disk."""
        rows = range(len(self))[start:stop]
        return replace(
            self,
            columns={name: list(cells[start:stop]) for name, cells in self.columns.items()},
            errors={row - start: self.errors[row] for row in rows if row in self.errors},
            places=range(rows.start + 1, rows.stop + 1) if self.places is None else self.places[start:stop],
        )

    def parts(self, rows: int) -> Iterator["Table"]:
        return (self.part(start, start + rows) for start in range(0, len(self), rows))

    def select(self, names: Iterable[str], numbers: Iterable[str] = ()) -> "Table":
        """Return only those columns. The whole table settles how `numbers` are written, so every part reads alike."""
        conventions = {self.resolve(name): self._convention(name) for name in numbers}
        return replace(self, columns={self.resolve(name): self.column(name) for name in names}, conventions=conventions)

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def resolve(self, name: str) -> str:
        """Return the table's own spelling of a column name."""
        matches = self._matches(name)
        if not matches:
            keys = {name_key(column): column for column in self.columns}
            close = difflib.get_close_matches(name_key(name), keys, n=1)
            hint = f" (did you mean {keys[close[0]]!r}?)" if close else ""
            raise ValueError(f"{self.name}: no column {name!r}{hint}; its columns are {listed(self.columns)}")
        if len(matches) > 1:
            raise ValueError(f"{self.name}: {name!r} could be any of the columns {listed(matches)}; use its exact name")
        if matches[0] in self.repeated:
            raise ValueError(f"{self.name}: several columns are named {matches[0]!r}; rename all but one")
        return matches[0]

    def column(self, name: str) -> list[Any]:
        return self.columns[self.resolve(name)]

    def numbers(self, name: str) -> Numbers:
        """Read a column as numbers. A row that could not be read is an error here too."""
        numbers = parse_numbers(self._readable(name), self._convention(name))
        numbers.blank[list(self.errors)] = False
        numbers.errors.update(self.errors)
        return numbers

    def _readable(self, name: str) -> Sequence[Any]:
        cells = self.column(name)
        return Lazy(lambda row: None if row in self.errors else cells[row], range(len(cells))) if self.errors else cells

    def _convention(self, name: str) -> Convention:
        return self.conventions.get(self.resolve(name)) or find_convention(
            self._readable(name),
            lambda mark: self._decimal_mark(mark, name),
            lambda index: f"{self.where(index)}, column {name!r}",
        )

    def _matches(self, name: str) -> list[str]:
        if not isinstance(name, str):
            raise ValueError(f"a column name is a string, not {name!r}")
        return [name] if name in self.columns else [own for own in self.columns if name_key(own) == name_key(name)]

    def _decimal_mark(self, mark: str, name: str) -> str | None:
        """Settle values like `1,234` or `1.234`, written with `mark`, from the rest of the table."""
        cells = self.column(name)
        marks = set().union(*(shown_marks(other[:1000]) for other in self.columns.values() if other is not cells))
        shown = marks.pop() if len(marks) == 1 else None
        if self.separator == ";":
            return shown or ("," if mark == "," else None)
        if mark == ".":
            return None if shown == "," and self.separator == "\t" else "."
        # Three decimals beside bare whole numbers, and never one or two, are thousands.
        grouped = self.separator == "," and any(cell and cell.strip().isdigit() for cell in cells)
        return shown or ("." if grouped else None)


def build_table(name: str, names: Iterable[object], columns: Iterable[list[Any]], **fields: Any) -> Table:
    """Make a table, giving a name of its own to each repeated column and each unnamed one that has cells."""
    given = [
        (number, f"column {number}" if is_empty(own) else str(own), cells)
        for number, (own, cells) in enumerate(zip(names, columns, strict=True), 1)
        if not is_empty(own) or not all(map(is_empty, cells))
    ]
    counts = Counter(own for _, own, _ in given)
    named: dict[str, list[Any]] = {}
    for number, own, cells in given:
        unique = own
        while unique in named or (unique != own and unique in counts):
            unique = f"{unique} ({number})"
        named[unique] = cells
    return Table(name=name, columns=named, repeated=frozenset(own for own in counts if counts[own] > 1), **fields)


def limit_in(store: Store, limit: int) -> int:
    return limit * _ROOM_ON_DISK if store is Spool else limit


def check_size(name: str, rows: int, columns: int, store: Store = list) -> None:
    if rows * columns > (limit := limit_in(store, MAX_CELLS)):
        raise ValueError(f"{name}: {rows:,} rows of {columns:,} columns pass the limit of {limit:,} cells")


def name_key(name: object) -> str:
    """Return what is left of a name without letter case, outer spaces and the way its accents are stored."""
    return unicodedata.normalize("NFKC", str(name)).replace("\ufeff", "").replace("\u200b", "").strip().casefold()


def is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def listed(names: Iterable[object], limit: int = 30) -> str:
    short = reprlib.Repr()
    short.maxstring = 80
    every = list(names)
    rest = f" and {len(every) - limit} more" if len(every) > limit else ""
    return ", ".join(map(short.repr, every[:limit])) + rest
