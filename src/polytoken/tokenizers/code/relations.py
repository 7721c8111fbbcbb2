"""The relations between nodes, each a list of pairs that gives edges both ways."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polytoken.tokenizers.code.arrays import NONE, lookup
from polytoken.tokenizers.code.control_flow import ControlFlow
from polytoken.tokenizers.code.data_flow import reaching_writes
from polytoken.tokenizers.code.imports import Imports
from polytoken.tokenizers.code.names import Names
from polytoken.tokenizers.code.symbols import Symbols
from polytoken.tokenizers.code.tree import Tree

RELATIONS = ("syntax", "sequence", "scope", "definition", "data_flow", "control_flow", "calls", "types", "imports")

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
    """Each of `keys` is the `kind` of its query, which is the `reverse` of it."""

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

    @cached_property
    def links(self) -> Imports:
        return Imports(self.names)

    @cached_property
    def symbols(self) -> Symbols:
        return Symbols(self.names, self.links)

    @cached_property
    def flow(self) -> ControlFlow:
        return ControlFlow(self.tree)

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
        # A use of an imported name leads to the import, and "imports" leads on from there.
        definition = np.where(self.links.definition == NONE, self.symbols.symbol, self.links.definition)
        uses = (definition != NONE).nonzero()[0]
        yield _known("definition", "use", uses, definition[uses])

    def data_flow(self) -> Iterator[Pairs]:
        tree, symbols = self.tree, self.symbols
        yield _known("data_source", "data_sink", *reaching_writes(symbols, self.flow))
        yield _known("data_source", "data_sink", symbols.writes, symbols.values)
        target = tree.scatter(symbols.values, symbols.writes)
        operands = np.concatenate([self.names.names, symbols.accesses])
        operands = operands[symbols.symbol[operands] != NONE]
        value = tree.enclosing(tree.has("values functions"))[operands]
        inside = (value != operands) & ~tree.has("functions", value)
        yield _known("data_source", "data_sink", target[value[inside]], operands[inside])

    def control_flow(self) -> Iterator[Pairs]:
        yield _known("next_step", "previous_step", *self.flow.pairs())

    def calls(self) -> Iterator[Pairs]:
        tree, symbols = self.tree, self.symbols
        titles, bodies = symbols.definitions
        called = symbols.name_of(symbols.callees)
        known = symbols.symbol[called] != NONE
        called, calls = called[known], tree.parent[symbols.callees[known]]

        # Overloads are told apart by the number of items in the list that follows the name.
        lists, size = np.append(tree.find("lists"), len(tree)), np.bincount(tree.parent, minlength=len(tree) + 1)
        keys = [symbols.symbol[n] * len(tree) + size[lists[lists.searchsorted(n)]] for n in (titles, called)]
        exact = lookup(keys[0], bodies, keys[1])
        first = lookup(symbols.symbol[titles], bodies, symbols.symbol[called])
        yield _known("callee", "caller", calls, np.where(exact == NONE, first, exact))

    def types(self) -> Iterator[Pairs]:
        tree, symbols = self.tree, self.symbols
        annotated = symbols.annotations != NONE
        names, annotations = symbols.writes[annotated], symbols.annotations[annotated]
        uses = (symbols.symbol != NONE).nonzero()[0]
        annotation = tree.scatter(symbols.symbol[names], annotations)[symbols.symbol]
        annotation[names] = annotations
        typed = (annotation != NONE).nonzero()[0]
        yield _known("type", "type", typed, annotation[typed])
        yield _known("type", "type", uses, symbols.declaration[symbols.symbol[uses]])

    def imports(self) -> Iterator[Pairs]:
        yield _known("import", "import", *np.array(sorted(self.links.links), np.intp).reshape(-1, 2).T)

    def pairs(self, relations: Sequence[str]) -> list[Pairs]:
        return [pairs for name in RELATIONS if name in relations for pairs in getattr(self, name)()]


def _known(kind: str, reverse: str, queries: np.ndarray, keys: np.ndarray) -> Pairs:
    kept = (queries != NONE) & (keys != NONE) & (queries != keys)
    return Pairs(kind, reverse, queries[kept], keys[kept])
