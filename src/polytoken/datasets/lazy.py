"""A sequence whose items are made when they are asked for, so that a data set need not fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Lazy(Sequence[_Item]):
    make: Callable[[Any], _Item]
    keys: Sequence[Any]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return Lazy(self.make, self.keys[index]) if isinstance(index, slice) else self.make(self.keys[index])

    def __iter__(self) -> Iterator[_Item]:
        return map(self.make, self.keys)


def joined(parts: Sequence[Sequence[_Item]]) -> Sequence[_Item]:
    if len(parts) == 1:
        return parts[0]
    places = [(part, index) for part in parts for index in range(len(part))]
    return Lazy(lambda place: place[0][place[1]], places)
