"""Name resolution: which declaration each name refers to."""

from functools import cached_property

import numpy as np

from polytoken.tokenizers.code.arrays import NONE, follow, lookup
from polytoken.tokenizers.code.tree import Tree

MAX_SCOPE_DEPTH = 500


class Names:
    """The scopes of a tree and the names in them.

    Arrays named in the plural list nodes; the others are [N], or [N + 1] for `home` and `definition`.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.pattern = tree.enclosing(~tree.has("patterns"))  # the whole pattern that a node is part of
        self.names = (tree.has("names") & ~tree.has("not_names accessed") & (tree.word != NONE)).nonzero()[0]
        self.spelling = 2 * tree.word + tree.has("apart")  # equal for names that are the same

        is_scope, outside = tree.has("scopes functions classes"), tree.find("outside")
        above = tree.parent.copy()
        if len(outside):
            above[outside] = tree.parent[tree.enclosing(is_scope)[tree.parent[outside]]]
        self.scope = follow(np.where(is_scope, tree.index, above))
        self.outer = self.scope[above]  # for a scope, the one around it

    @cached_property
    def frame(self) -> np.ndarray:
        """For a scope, the function or file whose code it is."""
        return self._nearest(self.tree.has("functions"))

    @cached_property
    def home(self) -> np.ndarray:
        """For a name that declares, the scope that it declares in; NONE for any other node."""
        tree, names = self.tree, self.names
        bound = names[tree.has("binds titles", self.pattern[names])]
        pattern = self.pattern[bound]
        home = self.scope[tree.parent[pattern]]
        home = np.where(tree.has("titles", pattern), self.outer[home], home)
        hoisted = tree.has("hoisted", pattern)
        if hoisted.any():
            home[hoisted] = self.frame[home[hoisted]]
        sent = tree.find("globals nonlocals")
        if len(sent):
            by = lookup(self.key(self.scope[sent], sent), sent, self.key(home, bound))
            home = np.where(by == NONE, home, np.where(tree.has("globals", by), self._root(bound), NONE))
        return tree.scatter(bound, home)

    @cached_property
    def definition(self) -> np.ndarray:
        """For a name, the name that first declares it in this file, or NONE."""
        tree, names = self.tree, self.names
        bound = names[self.home[names] != NONE]
        home, pattern = self.home[bound], self.pattern[bound]
        is_local = ~tree.is_root[home] & ~tree.has("classes", home)
        since = bound * (is_local & tree.has("ordered", pattern))
        since = np.where(tree.has("deferred", pattern), tree.end[tree.parent[pattern]], since)

        # A `global` statement is entered too, so that it hides the scopes between its own and the file's.
        sent = tree.find("globals")
        sent = sent[~tree.is_root[self.scope[sent]]]
        scopes = np.concatenate([home, self.scope[sent]])
        entries = np.concatenate([bound, sent])
        table = _Table(self.key(scopes, entries), np.append(since, 0 * sent), entries, len(tree))
        is_open = np.zeros(len(tree), bool)
        is_open[scopes] = True
        around = self._nearest(is_open & ~tree.has("closed"))

        is_declared = np.zeros(2 * len(tree.words), bool)
        is_declared[self.spelling[bound]] = True
        pending = names[is_declared[self.spelling[names]]]
        scope = np.where(self.home[pending] != NONE, self.home[pending], self.scope[pending])
        definition = tree.scatter(bound, bound)
        place = tree.index.copy()
        place[bound] = since
        for _ in range(MAX_SCOPE_DEPTH):
            found = definition[pending] = table.find(self.key(scope, pending), place[pending])
            is_sent = tree.has("globals", found)
            goes_on = (found == NONE) & ~tree.is_root[scope] | is_sent
            if not goes_on.any():
                return definition
            pending, scope = pending[goes_on], around[self.outer[scope[goes_on]]]
            if len(sent):
                scope = np.where(is_sent[goes_on], self._root(pending), scope)
        raise ValueError(f"scopes are nested deeper than the limit of {MAX_SCOPE_DEPTH}")

    def _nearest(self, marked: np.ndarray) -> np.ndarray:
        """For a scope, the nearest marked one: itself, one around it, or the file."""
        return follow(np.where(marked, self.tree.index, self.outer))

    def key(self, scopes: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Return one number for each pair of a scope, or a type, and a name's spelling."""
        return scopes * (2 * len(self.tree.words)) + self.spelling[names]

    def _root(self, nodes: np.ndarray) -> np.ndarray:
        return self.tree.roots[self.tree.file(nodes)]


class _Table:
    """Declarations by key, each in force from a place in the source until the next one of its key."""

    def __init__(self, keys: np.ndarray, since: np.ndarray, nodes: np.ndarray, count: int) -> None:
        self.keys, slot = np.unique(np.append(NONE, keys), return_inverse=True)
        self.stride = count + 1
        self.entries, first = np.unique(slot * self.stride + np.append(0, since), return_index=True)
        self.nodes, self.entry_keys = np.append(NONE, nodes)[first], self.keys[slot[first]]

    def find(self, keys: np.ndarray, places: np.ndarray) -> np.ndarray:
        slot = self.keys.searchsorted(keys, "right") - 1
        entry = self.entries.searchsorted(slot * self.stride + places, "right") - 1
        return np.where(self.entry_keys[entry] == keys, self.nodes[entry], NONE)
