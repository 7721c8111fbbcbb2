"""Syntax trees as arrays over their nodes in pre-order, so that relations are NumPy and nothing recurses."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from polytoken.tokenizers.code.grammar import BITS, load_grammar
from polytoken.tokenizers.code.sources import Source

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_NODES = 4_000_000
NONE = -1

_COMMENT_ORNAMENT = "#/*-= \t\n"


@dataclass(frozen=True, kw_only=True)
class Tree:
    """The trees of one or more files, one after another. Every array is [N]."""

    sources: list[Source]
    roots: np.ndarray  # [files]
    kind: np.ndarray
    role: np.ndarray
    parent: np.ndarray  # a root is its own
    end: np.ndarray  # the first node after this one's subtree
    tags: np.ndarray  # the bits of the rules that select the node
    word: np.ndarray  # an index into `words`, or NONE
    words: list[str]  # the distinct names, literals and comments
    has_error: bool
    missing: int  # tokens that the parser made up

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

    def has(self, rules: str, nodes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return whether any of the space-separated `rules` selects each of `nodes`."""
        return self.tags[nodes] & sum(map(BITS.__getitem__, rules.split())) != 0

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

    def scatter(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return `values` at `nodes` and NONE elsewhere, [N + 1]: looking up NONE gives NONE."""
        table = np.full(len(self) + 1, NONE)
        table[nodes] = values
        table[NONE] = NONE
        return table

    def file(self, nodes: np.ndarray) -> np.ndarray:
        return self.roots.searchsorted(nodes, "right") - 1


def follow(pointer: np.ndarray) -> np.ndarray:
    """Follow each pointer to one that points at itself, doubling the stride each time."""
    while not np.array_equal(further := pointer[pointer], pointer):
        pointer = further[further]
    return pointer


def parse(sources: Sequence[Source]) -> Tree:
    lexicon: dict[bytes, int] = defaultdict(count().__next__)
    parsed, roots, columns, has_error, missing, offset = [], [], [], False, 0, 0
    for source in sources:
        data = source.encoded()
        source, root = _parse(source, data)
        if offset + root.descendant_count > MAX_NODES:
            raise ValueError(f"the code has more syntax nodes than the limit of {MAX_NODES:,}")
        grammar = load_grammar(source.language)
        nodes, roles = _walk(root)
        kind = np.minimum(_array([node.kind_id for node in nodes]), len(grammar.kinds) - 1)  # ERROR is 65535
        size, role = _array([node.descendant_count for node in nodes]), _array(roles)
        end = np.arange(len(nodes)) + size
        parent = _parents(end)
        tags = grammar.tag(kind, role, parent, end)
        word = _read_words(data, nodes, size, tags, lexicon)
        columns.append((grammar.kind_ids[kind], grammar.role_ids[role], parent + offset, end + offset, tags, word))
        parsed.append(source)
        roots.append(offset)
        offset += len(nodes)
        if root.has_error:
            has_error = True
            missing += sum(node.is_missing for node in nodes)
    kind, role, parent, end, tags, word = map(np.concatenate, zip(*columns, strict=True))
    return Tree(
        sources=parsed,
        roots=np.array(roots),
        kind=kind,
        role=role,
        parent=parent,
        end=end,
        tags=tags,
        word=word,
        words=[text.decode() for text in lexicon],
        has_error=has_error,
        missing=missing,
    )


def spans(sources: Sequence[Source]) -> np.ndarray:
    """Return each node's characters in its file, [N, 2]. Few callers ask, so the files are parsed again."""
    found = []
    for source in sources:
        nodes, _ = _walk(_parse(source, source.encoded())[1])
        found.append(source.characters(np.column_stack([[n.start_byte for n in nodes], [n.end_byte for n in nodes]])))
    return np.concatenate(found)


def _parse(source: Source, data: bytes) -> tuple[Source, "Node"]:
    from tree_sitter import Parser

    root = Parser(load_grammar(source.language).language).parse(data).root_node
    return source, root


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
    data: bytes, nodes: list["Node"], size: np.ndarray, tags: np.ndarray, lexicon: dict[bytes, int]
) -> np.ndarray:
    """Return each node's number in `lexicon`, which grows, or NONE where the kind says all."""
    word = np.full(len(nodes), NONE)
    is_comment = tags & BITS["comments"] != 0
    leaves = ((size == 1) & (tags & BITS["named"] != 0) & ~is_comment).nonzero()[0]
    leaves = leaves[leaves > 0]
    word[leaves] = [lexicon[data[node.start_byte : node.end_byte]] for node in map(nodes.__getitem__, leaves.tolist())]
    others = (is_comment | (size > 1) & (tags & BITS["texts"] != 0)).nonzero()[0]
    for index, comment in zip(others.tolist(), is_comment[others].tolist(), strict=True):
        text = _own_text(data, nodes[index])
        if comment or nodes[index].is_error:
            text = text.strip(_COMMENT_ORNAMENT.encode() if comment else None)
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
