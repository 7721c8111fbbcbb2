"""Syntax trees as arrays over their nodes in pre-order, so that relations are NumPy and nothing recurses."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from polytoken.tokenizers.code.grammar import BITS, Grammar, Nodes, load_grammar
from polytoken.tokenizers.code.sources import Source

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_NODES = 4_000_000
NONE = -1

_COMMENT_ORNAMENT = b"#/*-= \t\n"
# C++ that the C grammar takes, with no error, for a function that returns a `class` or a `namespace`.
_CPP = re.compile(rb"^[ \t]*(?:class|namespace) \w+\s*\{", re.MULTILINE)


class Tree:
    """The trees of one or more files, one after another. An array named in the singular is [N]."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources: list[Source] = []
        self.has_error = False
        self.missing = 0  # tokens that the parser made up
        self._lexicon: dict[bytes, int] = defaultdict(count().__next__)
        self._files: list[tuple[Grammar, Nodes]] = []
        starts = [0]
        for source in sources:
            starts.append(starts[-1] + self._add(source, MAX_NODES - starts[-1]))
        self.roots = np.array(starts[:-1])
        files = list(zip(starts, self._files, strict=False))
        self.kind = np.concatenate([grammar.kind_ids[nodes.kind] for grammar, nodes in self._files])
        self.role = np.concatenate([grammar.role_ids[nodes.role] for grammar, nodes in self._files])
        self.parent = np.concatenate([nodes.parent + start for start, (_, nodes) in files])  # a root is its own
        self.end = np.concatenate([nodes.end + start for start, (_, nodes) in files])  # the node after the subtree
        self.word = np.concatenate([nodes.word for _, nodes in self._files])  # an index into `words`, or NONE
        self.words = [text.decode() for text in self._lexicon]  # the distinct names, literals and comments

    def _add(self, source: Source, room: int) -> int:
        data = source.encoded()
        root = _parse(data, source.language)
        if source.guessed and (root.has_error or _CPP.search(data)):
            other = _parse(data, "cpp")
            if not root.has_error or _count_errors(other) < _count_errors(root):
                source, root = replace(source, language="cpp", guessed=False), other
        if root.descendant_count > room:
            raise ValueError(f"the code has more syntax nodes than the limit of {MAX_NODES:,}")
        grammar = load_grammar(source.language)
        nodes, roles = _walk(root)
        kind = np.minimum(_array([node.kind_id for node in nodes]), len(grammar.kinds) - 1)  # ERROR is 65535
        size = _array([node.descendant_count for node in nodes])
        end = np.arange(len(nodes)) + size
        word = _read_words(data, nodes, kind, size, grammar, self._lexicon)
        self._files.append((grammar, Nodes(kind, _array(roles), _parents(end), end, word)))
        self.sources.append(source)
        if root.has_error:
            self.has_error = True
            self.missing += sum(node.is_missing for node in nodes)
        return len(nodes)

    @cached_property
    def tags(self) -> np.ndarray:
        """The bits of the rules that select each node, then none for NONE: [N + 1]."""
        return np.concatenate([*(grammar.tag(nodes, self._lexicon) for grammar, nodes in self._files), [0]])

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

    def has(self, rules: str, nodes: np.ndarray | slice = slice(NONE)) -> np.ndarray:
        """Return whether any of the space-separated `rules` selects each of `nodes`."""
        return self.tags[nodes] & bits(rules) != 0

    def find(self, rules: str) -> np.ndarray:
        return self.has(rules).nonzero()[0]

    def enclosing(self, marked: np.ndarray) -> np.ndarray:
        """Return each node's nearest marked ancestor: itself if it is marked, and its root if none is."""
        return follow(np.where(marked, self.index, self.parent))

    def child(self, children: np.ndarray) -> np.ndarray:
        """Return each node's first child among the sorted `children`, or NONE."""
        return self.scatter(self.parent[children][::-1], children[::-1])

    def first(self, candidates: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return the first of the sorted `candidates` in the subtree of each of `nodes`, or NONE."""
        found = np.append(candidates, len(self))[candidates.searchsorted(nodes)]
        return np.where((found < self.end[nodes]) & (nodes != NONE), found, NONE)

    def sibling(self, rule: str, nodes: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """Return the node of `rule` that goes with each declared name: beside it, in its pattern or beside that."""
        child = self.child(self.find(rule))
        found = child[self.parent[nodes]]
        for holder in (patterns, self.parent[patterns]):
            found = np.where(found == NONE, child[holder], found)
        return found

    def scatter(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return `values` at `nodes` and NONE elsewhere, [N + 1]: looking up NONE gives NONE."""
        table = np.full(len(self) + 1, NONE)
        table[nodes] = values
        table[NONE] = NONE
        return table

    def file(self, nodes: np.ndarray) -> np.ndarray:
        return self.roots.searchsorted(nodes, "right") - 1


@cache
def bits(rules: str) -> int:
    return sum(BITS[rule] for rule in rules.split())


def follow(pointer: np.ndarray) -> np.ndarray:
    """Follow each pointer to one that points at itself, doubling the stride each time."""
    while not np.array_equal(further := pointer[pointer], pointer):
        pointer = further[further]
    return pointer


def spans(sources: Sequence[Source]) -> np.ndarray:
    """Return each node's characters in its file, [N, 2]. Few callers ask, so the files are parsed again."""
    found = []
    for source in sources:
        nodes, _ = _walk(_parse(source.encoded(), source.language))
        found.append(source.characters(np.column_stack([[n.start_byte for n in nodes], [n.end_byte for n in nodes]])))
    return np.concatenate(found)


def _parse(data: bytes, language: str) -> "Node":
    from tree_sitter import Parser

    return Parser(load_grammar(language).language).parse(data).root_node


def _count_errors(root: "Node") -> int:
    return sum(node.is_error or node.is_missing for node in _walk(root)[0]) if root.has_error else 0


def _walk(root: "Node") -> tuple[list["Node"], list[int]]:
    cursor = root.walk()
    nodes: list = []
    roles: list[int] = []
    for _ in map(cursor.goto_descendant, range(root.descendant_count)):
        nodes.append(cursor.node)
        roles.append(cursor.field_id or 0)
    return nodes, roles


def _array(values: list[int]) -> np.ndarray:
    return np.fromiter(values, np.intp, len(values))


def _parents(end: np.ndarray) -> np.ndarray:
    index = np.arange(len(end))
    depth = index - np.bincount(end).cumsum()[:-1]
    # Level by level, siblings are neighbours, and the first of them comes straight after its parent.
    order = depth.astype(np.min_scalar_type(depth.max())).argsort(kind="stable")
    is_first = depth[order - 1] < depth[order]
    parent = np.empty_like(index)
    parent[order] = order[np.maximum.accumulate(index * is_first)] - 1
    parent[0] = 0
    return parent


def _read_words(
    data: bytes, nodes: list["Node"], kind: np.ndarray, size: np.ndarray, grammar: Grammar, lexicon: dict[bytes, int]
) -> np.ndarray:
    """Return each node's number in `lexicon`, which grows, or NONE where the kind says all."""
    word = np.full(len(nodes), NONE)
    is_comment = grammar.is_comment[kind]
    leaves = ((size == 1) & grammar.is_named[kind]).nonzero()[0]
    leaves = leaves[leaves > 0]
    word[leaves] = [lexicon[data[node.start_byte : node.end_byte]] for node in map(nodes.__getitem__, leaves.tolist())]
    others = (is_comment | (size > 1) & grammar.has_text[kind]).nonzero()[0]
    for index, comment in zip(others.tolist(), is_comment[others].tolist(), strict=True):
        text = _own_text(data, nodes[index])
        if comment or nodes[index].is_error:
            text = text.strip(_COMMENT_ORNAMENT if comment else None)
        if text:
            word[index] = lexicon[text]
    return word


def _own_text(data: bytes, node: "Node") -> bytes:
    """Return the text between a node's children, with a line feed in the place of each."""
    start, parts = node.start_byte, []
    for child in node.children:
        parts.append(data[start : child.start_byte])
        start = child.end_byte
    parts.append(data[start : node.end_byte])
    return b"\n".join(parts) if any(parts) else b""
