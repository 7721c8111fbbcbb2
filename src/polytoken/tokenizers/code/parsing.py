"""The one place that calls tree-sitter's parser: from a file's text to arrays over its nodes."""

import re
import struct
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from polytoken.tokenizers.code.arrays import NONE
from polytoken.tokenizers.code.grammar import ERROR_KIND, Grammar, Nodes, load_grammar
from polytoken.tokenizers.code.sources import Source

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_NODES = 2_000_000
MAX_TOKENS = 1_500_000  # counted roughly before parsing, since the parser aborts the process when memory runs out
MAX_COMMENT_WORK = 4 * 10**9  # lines times bytes, summed over Python's runs of comment lines

# White space, and marks that stand apart or form a rule. Those of `-1`, `*args`, `i--` and `C#` belong to the text.
_ORNAMENT = re.compile(rb"(?:\s++|[#/*=-]++(?!\S)|[#/*=-]{3,}+)*+")
_TOKEN = rb"""%s|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[\w\x80-\xff]++|\S"""
_COMMENT_RUN = re.compile(rb"#[^\n]*+(?:\s*+#[^\n]*+)*+")
# C++ that the C grammar takes, with no error, for a function that returns a `class` or a `namespace`.
_CPP = re.compile(rb"^[ \t]*(?:class|namespace) \w+\s*\{", re.MULTILINE)


class File(NamedTuple):
    source: Source
    grammar: Grammar
    nodes: Nodes
    has_error: bool
    missing: int  # tokens that the parser made up


def read_file(source: Source, lexicon: dict[bytes, int], room: int) -> File:
    """Parse `source`, which may have `room` nodes, numbering its words in `lexicon`, which grows."""
    data = source.encoded()
    root = _parse(data, source.language)
    if source.guessed and (root.has_error or _CPP.search(data)):
        other = _parse(data, "cpp")
        if not root.has_error or len(_errors(other)) < len(_errors(root)):
            source, root = replace(source, language="cpp"), other
    if root.descendant_count > room:
        raise ValueError(f"the code has more syntax nodes than the limit of {MAX_NODES:,}")
    grammar = load_grammar(source.language)
    kind, role, size, kept = _walk(root, *grammar.spelled)
    kind = np.minimum(kind, len(grammar.kinds) - 1)
    end = np.arange(len(kind)) + size

    is_comment, is_inner = grammar.is_comment[kind], size > 1
    spelled = (is_comment | np.where(is_inner, grammar.has_text[kind], grammar.is_named[kind])).nonzero()[0]
    is_plain = ~(is_comment | is_inner)[spelled] & (spelled > 0)
    word = np.full(len(kind), NONE)
    plain = map(kept.__getitem__, is_plain.nonzero()[0].tolist())
    word[spelled[is_plain]] = [lexicon[data[node.start_byte : node.end_byte]] for node in plain]
    for at, index in zip((~is_plain).nonzero()[0].tolist(), spelled[~is_plain].tolist(), strict=True):
        text = _own_text(data, kept[at])
        if is_comment[index]:
            text = _without_ornament(text)
        elif index == 0 or kept[at].is_error:
            text = text.strip()
        if text:
            word[index] = lexicon[text]
    missing = sum(node.is_missing for node in _errors(root))
    return File(source, grammar, Nodes(kind, role, _parents(end), end, word), root.has_error, missing)


def read_spans(source: Source) -> np.ndarray:
    """Return each node's characters, [N, 2]. Few callers ask, so the file is parsed again."""
    every = [True] * (ERROR_KIND + 1)
    nodes = _walk(_parse(source.encoded(), source.language), every, every)[-1]
    return source.characters(np.column_stack([[n.start_byte for n in nodes], [n.end_byte for n in nodes]]))


def _parse(data: bytes, language: str) -> "Node":
    from tree_sitter import Parser

    if len(data) > MAX_TOKENS:
        _check_size(data, language)
    # At each comment, Python's grammar scans on to the next line of code.
    if language == "python" and data.count(b"#") * len(data) > MAX_COMMENT_WORK:
        work = sum(run.count(b"\n") * len(run) for run in _COMMENT_RUN.findall(data))
        if work > MAX_COMMENT_WORK:
            raise ValueError("more comment lines in a row than the limit (about 9,000 of usual length)")
    return Parser(load_grammar(language).language).parse(data).root_node


def _check_size(data: bytes, language: str) -> None:
    comment = rb"#.*" if language == "python" else rb"//.*|/\*(?s:.*?)(?:\*/|\Z)"
    room = max(0, MAX_TOKENS - data.count(b"\\"))  # an escape in a string is a token too
    if next(islice(re.finditer(_TOKEN % comment, data), room, None), None):
        raise ValueError(f"the file has more tokens than the limit of {MAX_TOKENS:,}")


def _walk(
    root: "Node", leaves: list[bool], inner: list[bool]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list["Node"]]:
    """Return each node's kind, role and number of nodes, and the `leaves` and `inner` nodes of the given kinds.

    This loop is half of the time that is not the parser's. `goto_descendant` would be shorter, but is quadratic
    in a run of comments.
    """
    cursor: Any = root.walk()
    kinds, roles, sizes, kept = [], [], [], []
    while True:
        node = cursor.node
        kinds.append(kind := node.kind_id)
        roles.append(cursor.field_id or 0)
        sizes.append(size := node.descendant_count)
        if size > 1:
            if inner[kind]:
                kept.append(node)
            cursor.goto_first_child()
            continue
        if leaves[kind]:
            kept.append(node)
        while not cursor.goto_next_sibling():
            if not cursor.goto_parent():
                return _array(kinds), _array(roles), _array(sizes), kept


def _array(values: list[int]) -> np.ndarray:
    return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)  # twice as fast as `fromiter`


def _errors(root: "Node") -> list["Node"]:
    faulty = [root] if root.has_error else []
    for node in faulty:
        faulty += [child for child in node.children if child.has_error]
    return [node for node in faulty if node.is_error or node.is_missing]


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


def _without_ornament(comment: bytes) -> bytes:
    if comment.startswith(b"/*"):
        text = comment.removesuffix(b"*/")[2:].lstrip(b"*")
    else:
        text = comment.lstrip(b"#" if comment.startswith(b"#") else b"/")
    from_the_end = _ORNAMENT.sub(b"", text[::-1], count=1)
    return _ORNAMENT.sub(b"", from_the_end[::-1], count=1)


def _own_text(data: bytes, node: "Node") -> bytes:
    """Return the text between a node's children, with a line feed in the place of each."""
    start, parts = node.start_byte, []
    for child in node.children:
        parts.append(data[start : child.start_byte])
        start = child.end_byte
    parts.append(data[start : node.end_byte])
    return b"\n".join(parts) if any(parts) else b""
