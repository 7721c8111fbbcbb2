"""A list that keeps its items in a temporary file, so that code written for lists can read what memory cannot hold."""

import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from polytoken.datasets.lazy import Lazy
from polytoken.files import temporary_file, writing_to

BLOCK = 256  # items that are written and read together
_BLOCKS_KEPT = 3

_Item = TypeVar("_Item")


class Spool(Sequence[_Item]):
    """Items can only be added at the end. Reading in order is fast, and a slice is a list."""

    def __init__(self, items: Iterable[_Item] = (), folder: Path | None = None) -> None:
        closing = ExitStack()
        self._folder, self._file = folder, closing.enter_context(temporary_file(folder))
        weakref.finalize(self, closing.close)
        self._blocks: list[tuple[int, int] | list[_Item]] = []  # each one's offset and size in the file
        self._tail: list[_Item] = []
        self._recent: dict[int, list[_Item]] = {}
        self.extend(items)

    def append(self, item: _Item) -> None:
        self._tail.append(item)
        if len(self._tail) == BLOCK:
            self._write()

    def extend(self, items: Iterable[_Item]) -> None:
        remaining = iter(items)
        while more := list(islice(remaining, BLOCK - len(self._tail))):
            self._tail += more
            if len(self._tail) == BLOCK:
                self._write()

    def __len__(self) -> int:
        return len(self._blocks) * BLOCK + len(self._tail)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            number, place = divmod(index if index >= 0 else range(len(self))[index], BLOCK)
            return (self._recent.get(number) or self._block(number))[place]
        start, stop, step = index.indices(len(self))
        if step != 1:
            return [self[place] for place in range(start, stop, step)]
        items: list[_Item] = []
        for first in range(start - start % BLOCK, stop, BLOCK):
            items += self._block(first // BLOCK)[max(start - first, 0) : stop - first]
        return items

    def __iter__(self) -> Iterator[_Item]:
        return chain.from_iterable(map(self._block, range(len(self._blocks) + 1)))

    def _write(self) -> None:
        block, self._tail = self._tail, []
        try:
            content = pickle.dumps(block, pickle.HIGHEST_PROTOCOL)
        except RecursionError:  # JSON may be nested deeper than pickle goes
            self._blocks.append(block)
            return
        with writing_to(self._folder):
            self._blocks.append((self._file.seek(0, 2), self._file.write(content)))
            self._file.flush()

    def _block(self, number: int) -> list[_Item]:
        stored = self._tail if number == len(self._blocks) else self._blocks[number]
        if isinstance(stored, list):
            return stored
        if number not in self._recent:
            if len(self._recent) == _BLOCKS_KEPT:
                del self._recent[next(iter(self._recent))]
            self._file.seek(stored[0])
            self._recent[number] = pickle.loads(self._file.read(stored[1]))  # what `_write` put in a nameless file
        return self._recent[number]


Store = Callable[..., Any]  # `list` or `Spool`


def store_of(items: Sequence[Any]) -> Store:
    """Return where to keep what is made from `items`."""
    return Spool if isinstance(items, Spool | Lazy) else list


def mapped(function: Callable[[Any], _Item], items: Sequence[Any]) -> Any:
    """Return `function` of each item: as a list if they are in memory, and otherwise made whenever they are read."""
    return Lazy(function, items) if isinstance(items, Spool | Lazy) else list(map(function, items))
