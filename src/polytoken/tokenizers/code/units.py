"""What a token is: a syntax-tree node, a token of the source, or a function."""

from typing import NamedTuple

import numpy as np

from polytoken.tokenizers.arrays import ranges
from polytoken.tokenizers.code.arrays import NONE, follow
from polytoken.tokenizers.code.grammar import KIND_IDS, KINDS
from polytoken.tokenizers.code.relations import Analysis, Pairs
from polytoken.tokenizers.code.spelling import PIECES, Spelling

UNITS = ("node", "token", "function")
BAG = 512  # the width of a function's features: half for node kinds, half for pieces

CONTINUATION = KIND_IDS["continuation"]


class Tokens(NamedTuple):
    nodes: np.ndarray  # [tokens] the node that each stands for
    ids: np.ndarray  # [tokens, 2 + PIECES]
    pairs: list[Pairs]
    features: np.ndarray | None = None


def make_tokens(analysis: Analysis, spelling: Spelling, unit: str, relations: list[str]) -> Tokens:
    if unit == "function":
        return _functions(analysis, spelling, relations)
    tree = analysis.tree
    height = spelling.height[tree.word]  # a long word goes on in continuation tokens
    if unit == "token":
        height *= tree.is_token
    nodes, first = tree.index.repeat(height), height.cumsum() - height
    ids = _ids(analysis, nodes, spelling.rows.take(ranges(spelling.top[tree.word], height), 0))
    continuations = (nodes[1:] == nodes[:-1]).nonzero()[0] + 1
    ids[continuations, :2] = CONTINUATION, 0
    pairs = analysis.pairs(relations)
    if unit == "token":
        pairs = _merged(pairs, first[_heads(analysis)])
    elif len(continuations):
        pairs = [pair._replace(queries=first[pair.queries], keys=first[pair.keys]) for pair in pairs]
    if "syntax" in relations:
        pairs.append(Pairs("parent", "child", continuations, first[nodes[continuations]]))
    return Tokens(nodes, ids, pairs)


def _ids(analysis: Analysis, nodes: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    ids = np.empty((len(nodes), 2 + PIECES), pieces.dtype)
    ids[:, 0], ids[:, 1], ids[:, 2:] = analysis.tree.kind[nodes], analysis.tree.role[nodes], pieces
    return ids


def _heads(analysis: Analysis) -> np.ndarray:
    """Return the source token that stands for each node: its own keyword or operator, else its first child's."""
    tree = analysis.tree
    is_word = np.array([kind.strip("'") not in ("(", ")", "[", "]", "{", "}", ",", ";") for kind in KINDS])
    marks = tree.is_token & (tree.word == NONE) & is_word[tree.kind] & ~tree.is_root & ~tree.has("comments")
    head = tree.child(marks.nonzero()[0])[:-1]
    head = np.where(head == NONE, tree.child((~tree.is_root & ~tree.has("comments")).nonzero()[0])[:-1], head)
    return follow(np.where(tree.is_token, tree.index, np.where(head == NONE, tree.index + 1, head)))


def _functions(analysis: Analysis, spelling: Spelling, relations: list[str]) -> Tokens:
    """Return a token for each function, and one for the code outside them in each file that has any."""
    tree = analysis.tree
    titles, bodies = analysis.symbols.definitions
    title = tree.scatter(bodies, titles)[:-1]
    is_unit = tree.has("functions") & (title != NONE)
    home = tree.enclosing(is_unit)
    is_unit[home[tree.is_token]] = True
    nodes = is_unit.nonzero()[0]
    token = nodes.searchsorted(home)  # a root with nothing of its own goes to its first function

    word = np.where(title[nodes] == NONE, NONE, tree.word[title[nodes]])
    ids = _ids(analysis, nodes, spelling.rows[spelling.top[word]])
    lengths = spelling.length[tree.word]
    pieces = spelling.rows.ravel()[ranges(spelling.top[tree.word] * PIECES, lengths)]
    half = BAG // 2
    cells = np.concatenate([token * BAG + tree.kind % half, token.repeat(lengths) * BAG + half + pieces % half])
    cells, counts = np.unique(cells, return_counts=True)
    features = np.zeros((len(nodes), BAG), np.float32)
    features.ravel()[cells] = np.log1p(counts)

    pairs = _merged(analysis.pairs([name for name in relations if name != "sequence"]), token)
    if "sequence" in relations:
        before = (np.diff(tree.file(nodes)) == 0).nonzero()[0]
        pairs.append(Pairs("next_token", "previous_token", before, before + 1))
    return Tokens(nodes, ids, pairs, features)


def _merged(pairs: list[Pairs], token: np.ndarray) -> list[Pairs]:
    """Move each pair to the tokens that stand for its nodes, once each and never from a token to itself."""
    merged = []
    for kinds in dict.fromkeys((pair.kind, pair.reverse) for pair in pairs):
        alike = [pair for pair in pairs if pair.kind == kinds[0]]
        queries = token[np.concatenate([pair.queries for pair in alike])]
        keys = token[np.concatenate([pair.keys for pair in alike])]
        if kinds[0] == kinds[1]:
            queries, keys = np.minimum(queries, keys), np.maximum(queries, keys)
        merged.append(Pairs(*kinds, *np.divmod(np.unique((queries * 2**32 + keys)[queries != keys]), 2**32)))
    return merged
