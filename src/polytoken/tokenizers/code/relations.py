"""The relations between nodes, each a list of pairs that gives edges both ways."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polytoken.tokenizers.code.names import Names
from polytoken.tokenizers.code.tree import NONE, Tree

# The edge kinds, in their fixed order, with their starting biases. A name says what the key is to the query.
NEARNESS = {
    "parent": 1.0,
    "child": 1.0,
    "sibling": 0.5,
    "next_token": 0.5,
    "previous_token": 0.5,
    "scope": 0.25,
    "definition": 0.75,
    "use": 0.5,
    "data_source": 0.75,
    "data_sink": 0.5,
    "next_step": 0.5,
    "previous_step": 0.5,
    "callee": 0.75,
    "caller": 0.5,
    "type": 0.5,
    "import": 0.5,
}


class Pairs(NamedTuple):
    """Each of `keys` is the `kind` of its query, which is the `reverse` of it. Pairs with NONE do not count."""

    kind: str
    reverse: str
    queries: np.ndarray
    keys: np.ndarray


class Analysis:
    """Finds the pairs of each relation, sharing the work that several need."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @cached_property
    def names(self) -> Names:
        return Names(self.tree)

    def syntax(self) -> Iterator[Pairs]:
        tree = self.tree
        children = (~tree.is_root).nonzero()[0]
        yield Pairs("parent", "child", children, tree.parent[children])
        elder = (tree.end < tree.end[tree.parent]).nonzero()[0]
        yield Pairs("sibling", "sibling", elder, tree.end[elder])

    def sequence(self) -> Iterator[Pairs]:
        tokens = self.tree.is_token.nonzero()[0]
        for run in np.split(tokens, tokens.searchsorted(self.tree.roots[1:])):
            yield Pairs("next_token", "previous_token", run[:-1], run[1:])

    def scope(self) -> Iterator[Pairs]:
        names = self.names
        yield _known("scope", "scope", names.names, names.home[names.definition[names.names]])

    def definition(self) -> Iterator[Pairs]:
        names = self.names
        yield _known("definition", "use", names.names, names.definition[names.names])


RELATIONS = ("syntax", "sequence", "scope", "definition", "data_flow", "control_flow", "calls", "types", "imports")


def relate(analysis: Analysis, relations: Sequence[str]) -> list[Pairs]:
    finders: list[Callable[[], Iterator[Pairs]]] = [
        getattr(analysis, name) for name in RELATIONS if name in relations and hasattr(analysis, name)
    ]
    return [pairs for find in finders for pairs in find()]


def _known(kind: str, reverse: str, queries: np.ndarray, keys: np.ndarray) -> Pairs:
    kept = (queries != NONE) & (keys != NONE) & (queries != keys)
    return Pairs(kind, reverse, queries[kept], keys[kept])
