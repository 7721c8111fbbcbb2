"""What each name and member stands for, past imports and through the declared type of a receiver."""

from functools import cached_property

import numpy as np

from polytoken.tokenizers.code.arrays import NONE, follow, lookup
from polytoken.tokenizers.code.imports import Imports
from polytoken.tokenizers.code.names import Names

_ROUNDS = 3  # `a.b.c.d` is followed this far
_ANCESTORS = 4  # and a member is sought this many classes up


class Symbols:
    """A symbol is the name that first declares it; a type with no name is its body, and a module its root.

    Arrays named in the plural list nodes; the others are [N + 1], and give NONE for NONE.
    """

    def __init__(self, names: Names, imports: Imports) -> None:
        self.tree = tree = names.tree
        self.names, self.imports = names, imports
        self.symbol = imports.origin[imports.definition]
        self.callees = tree.find("callees")

        self.accesses = (tree.has("accessed") & (tree.word != NONE)).nonzero()[0]
        tokens = tree.is_token.nonzero()[0]
        receivers = tokens.take(tokens.searchsorted(self.accesses) - 2, mode="clip")  # the token before the dot
        self.receiver = tree.scatter(self.accesses, receivers)
        member = tree.scatter(receivers, self.accesses)[:NONE]
        self._last_member = np.append(follow(np.where(member > tree.index, member, tree.index)), NONE)

        # Every declaration and assignment, with what holds it and the type and the value written beside it.
        is_written = (tree.word != NONE) & tree.has("binds titles writes", names.pattern)
        self.writes = (is_written & tree.has("names members accessed")).nonzero()[0]
        patterns = names.pattern[self.writes]
        self.holders = tree.parent[patterns]
        self.annotations = tree.beside("annotations", self.writes, patterns)
        self.values = tree.beside("values", self.writes, patterns)
        self._is_title = tree.has("titles", patterns)
        self._is_class = self._is_title & tree.has("classes", self.holders)
        self._is_qualified = self._is_title & (self.receiver[self.writes] != NONE)  # `int Stack::size() { ... }`

        self._type_names = tree.find("type_names")
        self._first_mention = tree.scatter(tree.word[self._type_names], self._type_names)
        self._bearer, self._owner = self._find_owners()
        self._members, self._member_keys = self._declare_members()
        bases = tree.find("bases")
        self._base = tree.scatter(self._owner[bases], self._named_type(bases))
        self._resolve_implicit_members()
        self._resolve_accesses()

    def name_of(self, expressions: np.ndarray) -> np.ndarray:
        """Return the name that each expression is, or the member that it ends in, or NONE."""
        last = self.tree.end[expressions] - 1
        return np.where((expressions != NONE) & ((last == expressions) | (self.receiver[last] != NONE)), last, NONE)

    @cached_property
    def definitions(self) -> tuple[np.ndarray, np.ndarray]:
        """The names that are given a function or a class, and those functions and classes."""
        given = np.where(self._is_title, self.holders, self.values)
        kept = self._is_class | self.tree.has("functions", given)
        return self.writes[kept], given[kept]

    @cached_property
    def declaration(self) -> np.ndarray:
        """For the symbol of a type, the node that declares it."""
        kept = self._is_class | self.tree.has("aliases", self.holders)
        return self.tree.scatter(self.symbol[self.writes[kept]], self.holders[kept])

    def _find_owners(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the class, `impl` or method around each node that belongs to a type, and that type."""
        tree = self.tree
        classes, owners = tree.find("classes"), tree.find("owners")
        owner = tree.scatter(classes, classes)
        owner[tree.parent[owners]] = self._identity(self._last_member[tree.first(self._type_names, owners)])
        owner[self.holders[self._is_qualified]] = self._identity(self.receiver[self.writes[self._is_qualified]])
        bearer = np.append(tree.enclosing(owner[:NONE] != NONE), NONE)
        return bearer, owner[bearer]

    def _declare_members(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the members of all types with their keys, and make those that share a key one symbol."""
        tree, writes = self.tree, self.writes
        is_declared = tree.has("classes", self.names.home[writes]) | tree.has("members", writes)
        is_declared &= self.receiver[writes] == NONE
        is_added = tree.has("selves", self.receiver[writes]) | self._is_qualified
        # `self.x = 1` comes last, so that it declares only what nothing else does.
        order = np.concatenate([is_declared.nonzero()[0], is_added.nonzero()[0]])
        places = np.where(self._is_class, tree.parent[self.holders], self.holders)
        members = writes[order]
        keys = self.names.key(self._owner[places[order]], members)
        self.symbol[members] = firsts = lookup(keys, members, keys)
        merged = tree.scatter(members, firsts)[self.symbol]
        self.symbol = np.where(merged == NONE, self.symbol, merged)
        return members, keys

    def _find_members(self, types: np.ndarray, names: np.ndarray) -> np.ndarray:
        found, left = np.full(len(names), NONE), np.arange(len(names))
        for _ in range(_ANCESTORS + 1):
            left, types = left[types != NONE], types[types != NONE]
            if not len(left):
                break
            found[left] = hits = lookup(self._member_keys, self._members, self.names.key(types, names[left]))
            types = np.where(hits == NONE, self._base[types], NONE)
        return found

    def _resolve_implicit_members(self) -> None:
        names = self.names.names
        places = names = names[self.tree.has("implicit", names) & (self.symbol[names] == NONE)]
        for _ in range(_ROUNDS if len(names) else 0):
            self.symbol[names] = found = self._find_members(self._owner[places], names)
            names, places = names[found == NONE], self.tree.parent[self._bearer[places[found == NONE]]]

    def _resolve_accesses(self) -> None:
        """Find members by their receivers' types; each round may give the next one's receivers theirs."""
        pending = self.accesses[self.symbol[self.accesses] == NONE]
        for _ in range(_ROUNDS if len(pending) else 0):
            receivers = self.receiver[pending]
            symbols = self.symbol[receivers]
            types = np.where(self.tree.has("selves", receivers), self._owner[receivers], self._types()[symbols])
            found = np.maximum(self._find_members(types, pending), self.imports.members(symbols, pending))
            self.symbol[pending] = found
            if (found == NONE).all() or (found != NONE).all():
                break
            pending = pending[found == NONE]

    def _types(self) -> np.ndarray:
        """Return for each symbol the type in which its members are found, or NONE."""
        tree, symbols = self.tree, self.symbol[self.writes]
        bodies = np.where(self._is_class, self.holders, self.annotations)
        declared = np.where(tree.has("classes", bodies), self._owner[bodies], self._named_type(self.annotations))
        type_of = tree.scatter(symbols[declared != NONE], declared[declared != NONE])
        aliases = symbols[tree.has("aliases", self.holders)]
        aliased = tree.scatter(aliases, type_of[aliases])[type_of]
        type_of = np.where(aliased == NONE, type_of, aliased)

        # With no annotation, a variable has the type that its values build or return, if they agree.
        bare = (type_of[symbols] == NONE) & ~tree.has("iterates", self.names.pattern[self.writes])
        bare &= tree.scatter(self.values, self.writes)[self.values] == self.writes  # `file` in `file, err := open()`
        built = self._built_type(self.values[bare], type_of)
        symbols, built = symbols[bare][built != NONE], built[built != NONE]
        type_of[symbols] = built
        type_of[symbols[type_of[symbols] != built]] = type_of[NONE] = NONE
        return type_of

    def _built_type(self, values: np.ndarray, type_of: np.ndarray) -> np.ndarray:
        """Return the type of each value that is one call or literal, marks such as `&` and `await` aside."""
        tree = self.tree
        makers = tree.find("callees literals")
        makers = lookup(tree.end[tree.parent[makers]], makers, tree.end[values])
        first_words = tree.first((tree.word != NONE).nonzero()[0], values)
        makers = np.where((values <= tree.parent[makers]) & (tree.parent[makers] <= first_words), makers, NONE)
        returned = type_of[self.symbol[self.name_of(makers)]]
        return np.where(tree.has("literals", makers), self._named_type(makers), returned)

    def _named_type(self, nodes: np.ndarray) -> np.ndarray:
        """Return the first type that each of `nodes` names, or NONE."""
        firsts = self.tree.first(self._type_names, nodes)
        return np.where(self.tree.has("selves", firsts), self._owner[firsts], self._identity(self._last_member[firsts]))

    def _identity(self, names: np.ndarray) -> np.ndarray:
        """Return each name's symbol; a type that is declared elsewhere is known by its first mention."""
        mentions = np.where(names == NONE, NONE, self._first_mention[self.tree.word[names]])
        return np.where(self.symbol[names] == NONE, mentions, self.symbol[names])
