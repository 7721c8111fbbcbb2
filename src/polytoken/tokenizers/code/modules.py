"""Where each language looks for the file that an import names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from polytoken import files
from polytoken.tokenizers.code.grammar import load_grammar
from polytoken.tokenizers.code.sources import LANGUAGE_OF, Source

Module = tuple[str, ...]  # the parts of an absolute path, without the suffix

_INDEX_FILES = {"python": ("__init__",), "javascript": ("index",), "rust": ("mod", "lib", "main")}
_GO_MODULE = re.compile(r'^\s*module\s+"?([^\s"]+)', re.MULTILINE)


class Modules:
    """The files of a folder by the names under which others import them. Files are indices into `sources`."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.style: list[str] = [load_grammar(source.language).table["import_style"] for source in sources]
        paths = [source.path.parent.resolve() / source.path.name for source in sources if source.path]
        self.folder = [path.parent.parts for path in paths]
        self.module: list[Module] = []
        self.file: dict[tuple[str, Module], int] = {}
        self.package: dict[tuple[str, Module], list[int]] = defaultdict(list)  # the files of one folder
        self._ending: dict[tuple[str, str], set[Module]] = defaultdict(set)  # modules and folders by their last part
        self._crates: set[Module] = set()
        self._go_module = cache(_go_module)
        for file, (path, style, folder) in enumerate(zip(paths, self.style, self.folder, strict=True)):
            name = path.name.removesuffix(".gz")
            name = name if style == "c" else _stem(name)
            module = folder if name in _INDEX_FILES.get(style, ()) else (*folder, name)
            self.module.append(module)
            for key in {module, (*folder, name)}:
                self.file.setdefault((style, key), file)
            self.package[style, folder].append(file)
            for key in (module, folder):
                self._ending[style, key[-1]].add(key)
            if style == "rust" and name in ("lib", "main"):
                self._crates.add(folder)

    def locate(self, importer: int, parts: list[str]) -> tuple[int | None, list[int], list[str]]:
        """Return the file that the longest start of an import's path names, its package's files, and what is left."""
        style = self.style[importer]
        for start, rest, least in getattr(self, f"_{style}")(importer, parts):
            for used in range(len(rest) if style in ("python", "java", "rust") else 0, least - 1, -1):
                module = (*start, *rest[:used])
                if style in ("go", "java") and used == len(rest) and (style, module) in self.package:
                    return None, self.package[style, module], []
                if style != "go" and (style, module) in self.file:
                    return self.file[style, module], [], rest[used:]
        return None, [], []

    # Each style yields (a place to start, the parts that go on from there, how many of them must name a module).

    def _python(self, importer: int, parts: list[str]) -> Iterator[tuple[Module, list[str], int]]:
        folder, dots = self.folder[importer], parts.count(".")
        if dots:
            rest = parts[dots:]
            yield folder[: len(folder) + 1 - dots], rest, max(0, len(rest) - 1)
            return
        # A folder that is not itself a package may be on the import path: the importer's own first.
        starts = [*_ancestors(folder), *sorted(module[:-1] for module in self._packages_named(parts[0]))]
        for start in starts:
            if ("python", (*start, "__init__")) not in self.file:
                yield start, parts, max(1, len(parts) - 1)

    def _packages_named(self, name: str) -> list[Module]:
        return [module for module in self._ending["python", name] if ("python", (*module, "__init__")) in self.file]

    def _javascript(self, importer: int, parts: list[str]) -> Iterator[tuple[Module, list[str], int]]:
        if parts[0].startswith("."):
            *folder, name = _join(self.folder[importer], parts[0])
            yield (*folder, _stem(name)), parts[1:], 0

    def _c(self, importer: int, parts: list[str]) -> Iterator[tuple[Module, list[str], int]]:
        path = parts[0].strip("<>").replace("\\", "/")
        if not parts[0].startswith("<"):
            yield _join(self.folder[importer], path), [], 0
        for module in self._nearest_ending(importer, PurePosixPath(path).parts):
            # `<time.h>` is the system's, whatever the project calls its own headers.
            if not parts[0].startswith("<") or "/" in path or module[-2] == "include":
                yield module, [], 0

    def _java(self, importer: int, parts: list[str]) -> Iterator[tuple[Module, list[str], int]]:
        for used in range(len(parts), 0, -1):
            for module in self._nearest_ending(importer, tuple(parts[:used])):
                yield module, parts[used:], 0

    def _go(self, importer: int, parts: list[str]) -> Iterator[tuple[Module, list[str], int]]:
        path = tuple(parts[0].split("/"))
        declared = self._go_module(self.folder[importer])
        if path[0] in (".", ".."):
            yield _join(self.folder[importer], parts[0]), [], 0
        elif declared:
            folder, name = declared
            if path[: len(name)] == name:
                yield folder + path[len(name) :], [], 0
        else:  # with no go.mod, the end of the path is all there is to go by
            for start in _ancestors(self.folder[importer]):
                yield from ((start + path[skipped:], [], 0) for skipped in range(len(path)))

    def _rust(self, importer: int, parts: list[str]) -> Iterator[tuple[Module, list[str], int]]:
        module, folder = self.module[importer], self.folder[importer]
        crate = next((start for start in _ancestors(folder) if start in self._crates), folder)
        rest = [part for part in parts if part not in ("crate", "self", "super")]
        if parts[0] in ("crate", "self", "super"):
            yield crate if parts[0] == "crate" else module[: len(module) - parts.count("super")], rest, 0
        else:
            yield from ((start, rest, 1) for start in (module, crate))

    def _nearest_ending(self, importer: int, ending: Module) -> list[Module]:
        """Return the modules and folders whose paths end in `ending`, nearest to the importer first."""
        known = self._ending[self.style[importer], ending[-1]] if ending else set()
        near = set(_ancestors(self.folder[importer]))
        found = [module for module in known if module[-len(ending) :] == ending]
        return sorted(found, key=lambda module: (-len(near.intersection(_ancestors(module))), module))


def _ancestors(folder: Module) -> list[Module]:
    return [folder[:length] for length in range(len(folder), 0, -1)]


def _join(folder: Module, path: str) -> Module:
    parts = list(folder)
    for part in PurePosixPath(path).parts:
        parts = parts[: max(1, len(parts) - 1)] if part == ".." else [*parts, part]
    return tuple(parts)


def _stem(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem.removesuffix(".d") if f".{suffix.lower()}" in LANGUAGE_OF else name


def _go_module(folder: Module) -> tuple[Module, Module] | None:
    """Return the folder of the nearest `go.mod`, and the import path that it declares."""
    for start in _ancestors(folder):
        path = Path(*start, "go.mod")
        if path.is_file() and (match := _GO_MODULE.search(files.read_text(path))):
            return start, tuple(match[1].split("/"))
    return None
