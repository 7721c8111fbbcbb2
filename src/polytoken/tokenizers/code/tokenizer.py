"""Source code as syntax-tree nodes, source tokens or functions, with the relations between them."""

from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

import numpy as np
import torch

from polytoken.registry import register
from polytoken.tokenizers.code.grammar import KIND_IDS, KINDS
from polytoken.tokenizers.code.relations import NEARNESS, RELATIONS, Analysis, Pairs, relate
from polytoken.tokenizers.code.sources import LANGUAGE_OF, Source, read_sources
from polytoken.tokenizers.code.spelling import PIECES, Spelling, ranges
from polytoken.tokenizers.code.tree import NONE, parse, spans
from polytoken.tokenizers.text import load_vocabulary
from polytoken.tokenizers.text.loading import VocabularyLike
from polytoken.tokens import TokenSet

_KIND_SLOTS, _ROLE_SLOTS = 2048, 256  # with room for more languages
_EDGE_KINDS = {name: index for index, name in enumerate(NEARNESS)}


@register(
    "code",
    suffixes=tuple(LANGUAGE_OF),
    id_sizes=lambda options: (_KIND_SLOTS, _ROLE_SLOTS) + (load_vocabulary(options["vocab"]).size + 1,) * PIECES,
    pieces=PIECES,
    axes=1,
    relations=tuple(NEARNESS),
    nearness=tuple(NEARNESS.values()),
)
def code(
    x: str | PurePath,
    *,
    language: str | None = None,
    unit: str = "node",
    relations: Sequence[str] = RELATIONS,
    vocab: VocabularyLike = None,
) -> TokenSet:
    """Tokenize source text, a file, or the source files of a folder."""
    vocabulary = load_vocabulary(vocab)
    tree = parse(read_sources(x, language))
    pairs = relate(Analysis(tree), relations)
    spelling = Spelling(tree.words, vocabulary)

    height = spelling.height[tree.word]
    node = tree.index.repeat(height)
    first = height.cumsum() - height
    ids = np.empty((len(node), 2 + PIECES), spelling.rows.dtype)
    ids[:, 0], ids[:, 1] = tree.kind[node], tree.role[node]
    ids[:, 2:] = spelling.rows.take(ranges(spelling.top[tree.word], height), 0)
    extra = (node[1:] == node[:-1]).nonzero()[0] + 1
    ids[extra, :2] = KIND_IDS["continuation"], 0
    pairs = [pair._replace(queries=first[pair.queries], keys=first[pair.keys]) for pair in pairs]
    if "syntax" in relations:
        pairs.append(Pairs("parent", "child", extra, first[node[extra]]))
    edges, kinds = _edges(pairs)
    return TokenSet(
        domain="code",
        ids=torch.from_numpy(ids),
        positions=torch.arange(len(ids), dtype=torch.int32),
        edges=torch.from_numpy(edges),
        relations=torch.from_numpy(kinds),
        source=partial(_spans, tree.sources, node.astype(np.int32)),
        labels=lambda: [KINDS[kind] for kind in ids[:, 0].tolist()],
        info={"has_error": tree.has_error},
    )


def words(x: str | PurePath, language: str | None = None) -> list[str]:
    """Return the names, literals and comments of `x` in order, as the vocabulary is given them."""
    tree = parse(read_sources(x, language))
    return [tree.words[word] for word in tree.word[tree.word != NONE].tolist()]


def _edges(pairs: list[Pairs]) -> tuple[np.ndarray, np.ndarray]:
    queries, keys = [pair.queries for pair in pairs], [pair.keys for pair in pairs]
    edges = np.concatenate([*queries, *keys, *keys, *queries, np.empty(0, np.int32)], dtype=np.int32)
    kinds = [_EDGE_KINDS[pair.kind] for pair in pairs] + [_EDGE_KINDS[pair.reverse] for pair in pairs]
    return edges.reshape(2, -1), np.array(kinds, np.uint8).repeat([len(nodes) for nodes in queries] * 2)


def _spans(sources: list[Source], nodes: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(spans(sources)[nodes])
