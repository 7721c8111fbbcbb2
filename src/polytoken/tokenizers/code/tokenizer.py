"""Source code as syntax-tree nodes, source tokens or functions, with the relations between them."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from polytoken.registry import register
from polytoken.tokenizers.code.arrays import NONE
from polytoken.tokenizers.code.grammar import KINDS
from polytoken.tokenizers.code.parsing import read_spans
from polytoken.tokenizers.code.relations import NEARNESS, RELATIONS, Analysis, Pairs
from polytoken.tokenizers.code.sources import LANGUAGE_OF, Source, read_sources
from polytoken.tokenizers.code.spelling import PIECES, Spelling
from polytoken.tokenizers.code.tree import Tree
from polytoken.tokenizers.code.units import BAG, CONTINUATION, UNITS, make_tokens
from polytoken.tokenizers.options import choice
from polytoken.tokenizers.text import Vocabulary, load_vocabulary
from polytoken.tokenizers.text.loading import VocabularyLike
from polytoken.tokens import TokenSet

_KIND_SLOTS, _ROLE_SLOTS = 2048, 256  # with room for more languages
_EDGE_KINDS = {name: index for index, name in enumerate(NEARNESS)}


def node_tokens(tokens: TokenSet) -> np.ndarray:
    """Return the index of each token that is no continuation. Their count is the same under every vocabulary."""
    return np.flatnonzero(np.asarray(tokens.ids)[:, 0] != CONTINUATION)


@register(
    "code",
    suffixes=tuple(LANGUAGE_OF),
    id_sizes=lambda options: (_KIND_SLOTS, _ROLE_SLOTS) + (load_vocabulary(options["vocab"]).size + 1,) * PIECES,
    pieces=PIECES,
    feature_shape=lambda options: (BAG,) if options["unit"] == "function" else None,
    axes=1,
    elements=lambda x, tokens: node_tokens(tokens),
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
    unit, relations = choice("unit", unit, UNITS), _checked(relations)
    vocabulary = load_vocabulary(vocab)
    tree = Tree(read_sources(x, language))
    nodes, ids, pairs, features = make_tokens(Analysis(tree), Spelling(tree.words, vocabulary), unit, relations)
    edges, kinds = _edges(pairs)
    sources = [file.source for file in tree.files]
    info: dict[str, Any] = {
        "has_error": any(file.has_error for file in tree.files),
        "missing": sum(file.missing for file in tree.files),
    }
    if isinstance(x, PurePath) and sources[0].path != x:
        paths = [source.path.relative_to(x).as_posix() for source in sources if source.path]
        info["files"] = dict(zip(paths, nodes.searchsorted(tree.roots).tolist(), strict=True))
    else:
        info["language"] = sources[0].language
    return TokenSet(
        domain="code",
        ids=torch.from_numpy(ids),
        features=None if features is None else torch.from_numpy(features),
        positions=torch.from_numpy(np.arange(len(ids), dtype=np.int32)[:, None]),
        edges=torch.from_numpy(edges),
        relations=torch.from_numpy(kinds),
        source=partial(_spans, sources, nodes.astype(np.int32)),
        labels=partial(_labels, ids, vocabulary),
        info=info,
        original=[source.text for source in sources],
    )


def words(x: str | PurePath, language: str | None = None) -> list[str]:
    """Return the names, literals and comments of `x` in order, as the vocabulary is given them."""
    tree = Tree(read_sources(x, language))
    return [tree.words[word] for word in tree.word[tree.word != NONE].tolist()]


def _checked(relations: object) -> list[str]:
    names = [relations] if isinstance(relations, str) else relations
    if not isinstance(names, list | tuple | set | frozenset) or not all(
        isinstance(name, str) and name in RELATIONS for name in names
    ):
        raise ValueError(f"relations must be a list of some of {', '.join(RELATIONS)}, not {relations!r}")
    return list(names)


def _edges(pairs: list[Pairs]) -> tuple[np.ndarray, np.ndarray]:
    queries, keys = [pair.queries for pair in pairs], [pair.keys for pair in pairs]
    edges = np.concatenate([*queries, *keys, *keys, *queries, np.empty(0, np.int32)], dtype=np.int32)
    kinds = [_EDGE_KINDS[pair.kind] for pair in pairs] + [_EDGE_KINDS[pair.reverse] for pair in pairs]
    return edges.reshape(2, -1), np.array(kinds, np.uint8).repeat([len(nodes) for nodes in queries] * 2)


def _spans(sources: list[Source], nodes: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.concatenate([read_spans(source) for source in sources])[nodes])


def _labels(ids: np.ndarray, vocabulary: Vocabulary) -> list[str]:
    """Return the text that each token spells, or else its keyword, its operator or the name of its kind."""

    @cache
    def label(kind: int, *pieces: int) -> str:
        if pieces[0]:
            return vocabulary.decode([piece - 1 for piece in pieces if piece])
        return KINDS[kind][1:-1] if KINDS[kind][0] == "'" else KINDS[kind]

    return [label(*row) for row in np.delete(ids, 1, axis=1).tolist()]
