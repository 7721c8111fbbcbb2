"""What each name and member stands for, past imports and through the declared type of a receiver."""

from functools import cached_property

import numpy as np

from polytoken.tokenizers.code.imports import Imports
from polytoken.tokenizers.code.names import Names, lookup
from polytoken.tokenizers.code.tree import NONE, follow

_ROUNDS = 3  # `a.b.c.d` is followed this far
_ANCESTORS = 4  # and a member is sought in this many classes up


class Symbols:
    """A symbol is the name that first declares it; a type with no name is its body, and a module its root."""

    def __init__(self, names: Names, imports: Imports) -> None:
        self.tree = tree = names.tree
        self.names, self.imports = names, imports
        self.accessed = (tree.has("accessed") & (tree.word != NONE)).nonzero()[0]
        tokens = tree.is_token.nonzero()[0]
        receivers = tokens.take(tokens.searchsorted(self.accessed) - 2, mode="clip")  # before the dot
        self.receiver = tree.scatter(self.accessed, receivers)
        self._type_names = tree.find("type_names")
        self._last = follow(np.where((after := tree.scatter(receivers, self.accessed)[:-1]) == NONE, tree.index, after))
        self.symbol = imports.origin[imports.definition]

        # Every declaration and assignment, with the type and the value written beside it.
        written = (tree.word != NONE) & tree.has("binds titles writes", names.pattern)
        self.written = (written & tree.has("names members accessed")).nonzero()[0]
        patterns = names.pattern[self.written]
        self.holders = tree.parent[patterns]
        self.is_title = tree.has("titles", patterns)
        self.annotations = tree.sibling("annotations", self.written, patterns)
        self.values = tree.sibling("values", self.written, patterns)

        self.callees = tree.find("callees")
        self._find_members()

    def name_of(self, expressions: np.ndarray) -> np.ndarray:
        """Return the name that each expression is, or the member that it ends in, or NONE."""
        last = self.tree.end[expressions] - 1
        return np.where((last == expressions) | (self.receiver[last] != NONE), last, NONE)

    @cached_property
    def definitions(self) -> tuple[np.ndarray, np.ndarray]:
        """The names that are given a function or a class, and those functions and classes."""
        tree = self.tree
        given = np.where(self.is_title, self.holders, self.values)
        kept = np.where(self.is_title, tree.has("functions classes", given), tree.has("functions", given))
        return self.written[kept], given[kept]

    @cached_property
    def declaration(self) -> np.ndarray:
        """For the symbol of a type, the node that declares it."""
        kept = self.tree.has("aliases", self.holders) | self.is_title & self.tree.has("classes", self.holders)
        return self.tree.scatter(self.symbol[self.written[kept]][::-1], self.holders[kept][::-1])

    def _find_members(self) -> None:
        tree, symbol, written = self.tree, self.symbol, self.written
        owner = self._owners()

        # Declarations come before assignments such as `self.x = 1`, which declare only what nothing else does.
        is_member = tree.has("classes", self.names.home[written]) | tree.has("members", written)
        is_member &= self.receiver[written] == NONE
        is_nested = self.is_title & tree.has("classes", self.holders)
        places = np.where(is_nested, tree.parent[self.holders], self.holders)
        is_added = tree.has("selves", self.receiver[written]) | self.is_title & (self.receiver[written] != NONE)
        members = np.concatenate([written[is_member], written[is_added]])
        keys = self._key(owner[np.concatenate([places[is_member], self.holders[is_added]])], members)
        symbol[members] = lookup(keys, members, keys)
        renamed = tree.scatter(members, symbol[members])[symbol]
        np.copyto(symbol, renamed, where=renamed != NONE)

        def find(types: np.ndarray, wanted: np.ndarray, base: np.ndarray) -> np.ndarray:
            found, left = np.full(len(wanted), NONE), np.arange(len(wanted))
            for _ in range(_ANCESTORS + 1):
                left, types = left[types != NONE], types[types != NONE]
                if not len(left):
                    break
                found[left] = hits = lookup(keys, members, self._key(types, wanted[left]))
                types = np.where(hits == NONE, base[types], NONE)
            return found

        bases = tree.find("bases")
        base = tree.scatter(owner[bases], self._named_type(bases))
        free = self.names.names[tree.has("implicit", self.names.names)]
        place = free = free[symbol[free] == NONE]
        for _ in range(_ROUNDS if len(free) else 0):
            symbol[free] = find(owner[place], free, base)
            free, place = free[symbol[free] == NONE], tree.parent[self._bearer[place[symbol[free] == NONE]]]

        pending = self.accessed[symbol[self.accessed] == NONE]
        for _ in range(_ROUNDS):
            receivers = self.receiver[pending]
            type_of = self._types(owner)
            types = np.where(tree.has("selves", receivers), owner[receivers], type_of[symbol[receivers]])
            found = np.maximum(find(types, pending, base), self.imports.members(symbol[receivers], pending))
            symbol[pending] = found
            if (found == NONE).all() or (found != NONE).all():
                break
            pending = pending[found == NONE]

    def _owners(self) -> np.ndarray:
        """Return the type whose members are declared around each node, or NONE."""
        tree = self.tree
        classes, owners = tree.find("classes"), tree.find("owners")
        owner = tree.scatter(classes, classes)
        owner[tree.parent[owners]] = self._named_type(owners)
        # C++ names the class of a method in its title: `int Stack::size() { ... }`.
        qualified = self.is_title & (self.receiver[self.written] != NONE)
        owner[self.holders[qualified]] = self._identity(self.receiver[self.written[qualified]])
        self._bearer = tree.enclosing(owner[:-1] != NONE)
        return np.append(owner[self._bearer], NONE)

    def _types(self, owner: np.ndarray) -> np.ndarray:
        """Return for each symbol the type in which its members are found, or NONE."""
        tree, symbols = self.tree, self.symbol[self.written]
        declared = np.where(tree.has("classes", self.annotations), owner[self.annotations], NONE)
        declared = np.where(declared == NONE, self._named_type(self.annotations, owner), declared)
        declared = np.where(self.is_title & tree.has("classes", self.holders), owner[self.holders], declared)
        known = declared != NONE
        type_of = tree.scatter(symbols[known][::-1], declared[known][::-1])
        is_alias = tree.scatter(symbols[tree.has("aliases", self.holders)], np.array(0)) != NONE
        typed = symbols[known]
        type_of[typed] = np.where(is_alias[type_of[typed]], type_of[type_of[typed]], type_of[typed])
        type_of[NONE] = NONE

        # With no annotation, a variable has the type that its first value builds or returns.
        makers = tree.find("callees literals")
        made = (type_of[symbols] == NONE) & (self.values != NONE)
        values = self.values[made]
        maker = lookup(tree.end[tree.parent[makers]][::-1], makers[::-1], tree.end[values])
        whole = (maker != NONE) & (tree.parent[maker] >= values) & (tree.parent[maker] <= values + 3)
        built = type_of[self.symbol[np.where(whole, self.name_of(maker), NONE)]]
        type_of[symbols[made][built != NONE][::-1]] = built[built != NONE][::-1]
        type_of[NONE] = NONE
        return type_of

    def _named_type(self, nodes: np.ndarray, owner: np.ndarray | None = None) -> np.ndarray:
        """Return the first type that each of `nodes` names, or NONE."""
        first = self.tree.first(self._type_names, nodes)
        types = self._identity(np.where(first == NONE, NONE, self._last[first]))
        return types if owner is None else np.where(self.tree.has("selves", first), owner[first], types)

    def _identity(self, names: np.ndarray) -> np.ndarray:
        """Return each name's symbol; a type declared in some other file is known by its first mention."""
        unknown = np.where(names == NONE, NONE, self._first_mention[self.tree.word[names]])
        return np.where(self.symbol[names] == NONE, unknown, self.symbol[names])

    @cached_property
    def _first_mention(self) -> np.ndarray:
        mentions = self._type_names[::-1]
        return self.tree.scatter(self.tree.word[mentions], mentions)

    def _key(self, types: np.ndarray, members: np.ndarray) -> np.ndarray:
        return types * (2 * len(self.tree.words)) + self.names.spelling[members]
