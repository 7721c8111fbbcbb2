"""Imports between the files of a folder: which file an import names, and which declaration each of its names is."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from polytoken.tokenizers.code.arrays import NONE
from polytoken.tokenizers.code.modules import Modules
from polytoken.tokenizers.code.names import Names

_DEFAULT = -2  # stands in for the spelling of a default export
_PACKAGE_STYLES = ("go", "java")  # the files of one folder see each other's names


class _Item(NamedTuple):
    """One imported thing: `b as c` in `from a import b as c, d`."""

    statement: int
    path: list[int]  # leaves
    binding: int  # the name that it declares, or NONE
    wildcard: bool


class Imports:
    def __init__(self, names: Names) -> None:
        self.names, self.tree = names, names.tree
        self.definition = names.definition  # also of the names that a wildcard or a package brings in
        self.origin = np.append(self.tree.index, NONE)  # for an imported name, the declaration or file behind it
        self.links: set[tuple[int, int]] = set()  # (an import or an imported name, what it imports)
        self._inside: dict[tuple[int, int], int] = {}  # the files of packages that have no file of their own
        self._roots: list[int] = self.tree.roots.tolist()
        if len(self._roots) > 1:
            self._link()

    def members(self, receivers: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Return the symbol of each member whose receiver is a module, and NONE for the others."""
        found = np.full(len(members), NONE)
        if len(self._roots) > 1:
            for at in np.isin(receivers, [package for package, _ in self._inside]).nonzero()[0].tolist():
                found[at] = self._inside.get((receivers[at], self.tree.word[members[at]]), NONE)
            for at in ((receivers != NONE) & self.tree.is_root[receivers]).nonzero()[0].tolist():
                file, member = self._file(receivers[at]), members[at]
                found[at] = self._export(file, self.names.spelling[member])
                if found[at] == NONE:
                    module = (*self._modules.module[file], self.tree.words[self.tree.word[member]])
                    if (inner := self._modules.file.get((self._modules.style[file], module))) is not None:
                        found[at] = self._roots[inner]
        return self.origin[found]

    def _link(self) -> None:
        tree, names = self.tree, self.names
        self._modules = modules = Modules([file.source for file in tree.files])
        self._opened: list[set[int]] = [set() for _ in self._roots]  # the files whose names each file sees
        self._visible = cache(self._reach)
        self._exporters: dict[int, dict[int, int]] = defaultdict(dict)  # spelling -> file -> declaration
        bound = names.names[names.home[names.names] != NONE]
        exported = bound[tree.is_root[names.home[bound]] & ~tree.has("deferred", names.pattern[bound])]
        for node, file in zip(exported.tolist(), tree.file(exported).tolist(), strict=True):
            self._exporters[names.spelling[node]].setdefault(file, node)
        for node in tree.find("defaults").tolist():
            if not tree.has("imports", node) and names.definition[node] != NONE:
                self._exporters[_DEFAULT][self._file(node)] = names.definition[node]

        unnamed: dict[tuple[int, str], int] = {}  # modules in use under a name that nothing declares
        located = []
        for item in self._items(bound):
            importer, parts = self._file(item.statement), self._parts(item)
            file, package, rest = modules.locate(importer, parts)
            for imported in package if file is None else [file]:
                if imported != importer:
                    self.links.add((item.statement, self._roots[imported]))
                    if item.wildcard:
                        self._opened[importer].add(imported)
            if package and item.binding == NONE:
                unnamed[importer, parts[-1].rpartition("/")[2]] = self._roots[package[0]]
            if item.binding in item.path[:-1]:  # `import a.b` declares `a`
                if file is not None and len(parts) == 2 and not rest:
                    self._inside[names.definition[item.binding], tree.word[item.path[1]]] = self._roots[file]
                file, package, rest = modules.locate(importer, parts[: item.path.index(item.binding) + 1])
            if item.binding != NONE and (package or file is not None):
                located.append((item, package[0] if file is None else file, rest))
        for item, file, rest in located:
            self._bind(item, file, rest)
        self._find_free_names(unnamed)

        for node, file in zip(exported.tolist(), tree.file(exported).tolist(), strict=True):
            if modules.style[file] == "c":  # what a file defines is what its headers declare
                self.origin[node] = self._declared_first(file, names.spelling[node])
        for _ in range(8):  # chains of re-exports; a bound, since imports may run in a circle
            self.origin = self.origin[self.origin]
        self.links |= {(item.binding, self.origin[item.binding]) for item, _, _ in located}

    def _items(self, bound: np.ndarray) -> Iterator[_Item]:
        tree = self.tree
        is_import = tree.has("imports")
        within = tree.enclosing(is_import)
        in_path = tree.has("modules", tree.enclosing(tree.has("modules imports")))
        path, binding = defaultdict(list), {}
        for leaf in (
            (in_path & ((tree.word != NONE) | tree.has("upward")) & ~tree.has("comments")).nonzero()[0].tolist()
        ):
            path[within[leaf]].append(leaf)
        for name in bound[is_import[within[bound]]].tolist():
            binding[within[name]] = name
        imports = is_import.nonzero()[0].tolist()
        statement: dict[int, int] = {}
        for node, following in zip(imports, [*imports[1:], len(tree)], strict=False):
            outer = within[tree.parent[node]]
            statement[node] = statement.get(outer, node)
            path[node] = path[outer] + path[node] if outer in statement else path[node]
            if following >= tree.end[node] and path[node]:
                yield _Item(statement[node], path[node], binding.get(node, NONE), bool(tree.has("wildcards", node)))

    def _parts(self, item: _Item) -> list[str]:
        parts = ["." if word == NONE else self.tree.words[word] for word in self.tree.word[item.path].tolist()]
        if parts[0] == "super" and self.tree.has("classes", self.names.scope[item.statement]):
            parts[0] = "self"  # a Rust module written inside the file
        return parts

    def _bind(self, item: _Item, file: int, rest: list[str]) -> None:
        found = self._roots[file]
        if self.tree.has("defaults", item.binding):
            found = self._exporters[_DEFAULT].get(file, found)
        elif len(rest) == 1 or (not rest and self._modules.style[file] == "java"):
            found = self._export(file, 2 * self.tree.word[item.path[-1]])
        elif rest:
            return
        if found != NONE:
            self.origin[item.binding] = found

    def _find_free_names(self, unnamed: dict[tuple[int, str], int]) -> None:
        tree, names = self.tree, self.names
        for file, style in enumerate(self._modules.style):
            for keyword in ("crate", "super") if style == "rust" else ():
                if (target := self._modules.locate(file, [keyword])[0]) is not None:
                    unnamed[file, keyword] = self._roots[target]

        @cache
        def find(file: int, spelling: int) -> int:
            return unnamed.get((file, tree.words[spelling // 2]), self._export(file, spelling))

        free = names.names[names.definition[names.names] == NONE]
        self.definition = names.definition.copy()
        self.definition[free] = list(map(find, tree.file(free).tolist(), names.spelling[free].tolist()))

    def _export(self, file: int, spelling: int) -> int:
        """Return the declaration that a name has at the top of `file`, or NONE."""
        exporters = self._exporters.get(spelling, {})
        if file in exporters:
            return exporters[file]
        return next((node for other, node in exporters.items() if other in self._visible(file)), NONE)

    def _declared_first(self, file: int, spelling: int) -> int:
        exporters = self._exporters[spelling]
        return exporters[min(self._visible(file) & exporters.keys(), default=file)]

    def _reach(self, file: int) -> set[int]:
        style = self._modules.style[file]
        if style in _PACKAGE_STYLES:
            return self._opened[file].union(self._modules.package[style, self._modules.folder[file]])
        reached, last = set(), self._opened[file]
        while last:
            reached |= last
            last = set().union(*(self._opened[other] for other in last)) - reached
        return reached

    def _file(self, node: int) -> int:
        return int(self.tree.file(np.array(node)))
