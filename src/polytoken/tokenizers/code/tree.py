"""Syntax trees as arrays over their nodes in pre-order, so that relations are NumPy and nothing recurses."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import count

import numpy as np

from polytoken.tokenizers.code.arrays import NONE, follow
from polytoken.tokenizers.code.grammar import BITS
from polytoken.tokenizers.code.parsing import MAX_NODES, read_file
from polytoken.tokenizers.code.sources import Source


class Tree:
    """The trees of one or more files, one after another. An array named in the singular is [N]."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._lexicon: dict[bytes, int] = defaultdict(count().__next__)
        self.files, starts = [], [0]
        for source in sources:
            try:
                self.files.append(read_file(source, self._lexicon, MAX_NODES - starts[-1]))
            except ValueError as error:
                raise ValueError(f"{source.path}: {error}" if source.path else str(error)) from error
            starts.append(starts[-1] + len(self.files[-1].nodes.kind))
        self.roots = np.array(starts[:-1])
        columns = [
            (grammar.kind_ids[nodes.kind], grammar.role_ids[nodes.role], nodes.parent + at, nodes.end + at, nodes.word)
            for (_, grammar, nodes, *_), at in zip(self.files, starts, strict=False)
        ]
        # A root is its own `parent`; `end` is the node after the subtree; `word` indexes `words`, or is NONE.
        self.kind, self.role, self.parent, self.end, self.word = map(np.concatenate, zip(*columns, strict=True))
        self.words = [text.decode() for text in self._lexicon]  # the distinct names, literals and comments

    @cached_property
    def tags(self) -> np.ndarray:
        """The bits of the rules that select each node, then none for NONE: [N + 1]."""
        return np.concatenate([*(file.grammar.tag(file.nodes, self._lexicon) for file in self.files), [0]])

    def __len__(self) -> int:
        return len(self.kind)

    @cached_property
    def index(self) -> np.ndarray:
        return np.arange(len(self))

    @cached_property
    def is_root(self) -> np.ndarray:
        return self.parent == self.index

    @cached_property
    def is_token(self) -> np.ndarray:
        """Whether a node stands for source text: a leaf, or a node with text between its children."""
        return (self.end == self.index + 1) | (self.word != NONE)

    def has(self, rules: str, nodes: np.ndarray | int | slice = slice(NONE)) -> np.ndarray:
        """Return whether any of the space-separated `rules` selects each of `nodes`."""
        return self.tags[nodes] & bits(rules) != 0

    def find(self, rules: str) -> np.ndarray:
        return self.has(rules).nonzero()[0]

    def enclosing(self, marked: np.ndarray) -> np.ndarray:
        """Return each node's nearest marked ancestor: itself if it is marked, and its root if none is."""
        return follow(np.where(marked, self.index, self.parent))

    def child(self, children: np.ndarray) -> np.ndarray:
        """Return each node's first child among the sorted `children`, or NONE."""
        return self.scatter(self.parent[children], children)

    def first(self, candidates: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return the first of the sorted `candidates` in the subtree of each of `nodes`, or NONE."""
        found = np.append(candidates, len(self))[candidates.searchsorted(nodes)]
        return np.where((found < self.end[nodes]) & (nodes != NONE), found, NONE)

    def beside(self, rule: str, nodes: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """Return the node of `rule` that goes with each declared name: beside it, in its pattern or beside that."""
        child = self.child(self.find(rule))
        found = child[self.parent[nodes]]
        for holder in (patterns, self.parent[patterns]):
            found = np.where(found == NONE, child[holder], found)
        return found

    def scatter(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the first of `values` at each of `nodes` and NONE elsewhere, [N + 1]: NONE gives NONE."""
        table = np.full(len(self) + 1, NONE)
        table[nodes[::-1]] = values[::-1]
        table[NONE] = NONE
        return table

    def file(self, nodes: np.ndarray) -> np.ndarray:
        return self.roots.searchsorted(nodes, "right") - 1


@cache
def bits(rules: str) -> int:
    return sum(BITS[rule] for rule in rules.split())
