"""How often the code tokenizer puts a Python name in the scope that `symtable` does, over the standard library.

Every variable and parameter that `ast` finds counts, built-in names included: those must get no scope.

    python benchmarks/name_resolution.py [--show 20]
"""

import argparse
import ast
import re
import symtable
import sysconfig
import tokenize
import warnings
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

import polytoken as pt
from polytoken.registry import get_domain

STDLIB = Path(sysconfig.get_path("stdlib"))
TABLE_NAMES = {
    ast.Lambda: "lambda",
    ast.ListComp: "listcomp",
    ast.SetComp: "setcomp",
    ast.DictComp: "dictcomp",
    ast.GeneratorExp: "genexpr",
}
FILE = -1  # other scopes are known by the character at which they start


class Scope:
    def __init__(self, node, table, outer):
        self.node, self.table, self.outer = node, table, outer
        self.private = node.name.lstrip("_") if isinstance(node, ast.ClassDef) else outer.private if outer else ""
        self.tables = defaultdict(list) if table else outer.tables
        for child in _children(table) if table else ():
            self.tables[child.get_name().strip("<>"), child.get_lineno()].append(child)

    def enter(self, node):
        tables = self.tables[TABLE_NAMES.get(type(node)) or node.name, node.lineno]
        return Scope(node, tables.pop(0) if tables else None, self)

    def owner(self, name):
        """Return the scope's node that holds `name` as this one sees it; None for the file."""
        key = f"_{self.private}{name}" if self.private and name.startswith("__") and not name.endswith("__") else name
        scope, is_own = self, True
        while scope.outer:
            if scope.table is None:  # from Python 3.12, most comprehensions have no table
                targets = (n for generator in scope.node.generators for n in ast.walk(generator.target))
                if any(isinstance(n, ast.Name) and n.id == name for n in targets):
                    return scope.node
            elif (is_own or not isinstance(scope.node, ast.ClassDef)) and key in scope.table.get_identifiers():
                symbol = scope.table.lookup(key)
                if symbol.is_local():
                    return scope.node
                if symbol.is_global():
                    return None
            scope, is_own = scope.outer, False
        return None


def _children(table):
    for child in table.get_children():
        yield from [child] if child.get_type() in ("function", "class") else _children(child)


def _parts(node):
    """Return the children of a scope's node that are evaluated around it, and those that are evaluated in it."""
    if isinstance(node, ast.ClassDef):
        return [*node.bases, *node.keywords, *node.decorator_list], node.body
    if hasattr(node, "generators"):
        first, *others = node.generators
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        return [first.iter], [first.target, *first.ifs, *others, *results]
    parameters = [child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)]
    around = [*node.args.defaults, *node.args.kw_defaults, *(parameter.annotation for parameter in parameters)]
    around += [getattr(node, "returns", None), *getattr(node, "decorator_list", ())]
    return filter(None, around), parameters + (node.body if isinstance(node.body, list) else [node.body])


def expected_scopes(text):
    """Return, by the character at which each name starts, the scope that `symtable` gives it, or None."""
    lines = re.findall(r"[^\n]*\n?", text)
    starts = [0, *accumulate(map(len, lines))]

    def start(node):
        return starts[node.lineno - 1] + len(lines[node.lineno - 1].encode()[: node.col_offset].decode())

    module, top = ast.parse(text), symtable.symtable(text, "source", "exec")
    declared, tables = set(), [top]
    for table in tables:
        tables += table.get_children()
        symbols = (symbol for symbol in table.get_symbols() if table is top or symbol.is_declared_global())
        declared |= {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}

    expected, stack = {}, [(module, Scope(module, top, None))]
    while stack:
        node, scope = stack.pop()
        if isinstance(node, ast.Name | ast.arg):
            name = node.id if isinstance(node, ast.Name) else node.arg
            owner = scope.owner(name)
            expected[start(node)] = start(owner) if owner else FILE if name in declared else None
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, *TABLE_NAMES)):
            around, inside = _parts(node)
            inner = scope.enter(node)
            stack += reversed([*((child, scope) for child in around), *((child, inner) for child in inside)])
        else:
            stack += reversed([(child, scope) for child in ast.iter_child_nodes(node)])
    return expected


def found_scopes(text):
    tokens = pt.tokenize("code", text, relations=["scope"])
    names, scopes = tokens.edges[:, tokens.relations == get_domain("code").layout().relations.index("scope")]
    starts = tokens.source[:, 0].clone()
    starts[0] = FILE
    is_name = names > scopes  # the relation runs both ways, and a scope comes before its names
    return dict(zip(starts[names[is_name]].tolist(), starts[scopes[is_name]].tolist(), strict=True))


def compare(paths):
    """Return the number of files that Python accepts, their number of names, and where the two disagree."""
    files, names, disagreements = 0, 0, []
    for path in paths:
        try:
            with tokenize.open(path) as stream, warnings.catch_warnings(action="ignore"):
                text = stream.read()
                expected = expected_scopes(text)
        except (SyntaxError, ValueError):  # the library's own tests hold some files that are broken on purpose
            continue
        found = found_scopes(text)
        files, names = files + 1, names + len(expected)
        for start, scope in expected.items():
            if found.get(start) != scope:
                line = text.count("\n", 0, start) + 1
                disagreements.append(f"{path}:{line}: {text[start : start + 40].splitlines()[0]}")
    return files, names, disagreements


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--show", type=int, default=0, help="print this many disagreements")
    show = parser.parse_args().show
    files, names, disagreements = compare(sorted(p for p in STDLIB.rglob("*.py") if "site-packages" not in p.parts))
    print(
        f"{files:,} files, {names:,} names, {len(disagreements):,} differ: {1 - len(disagreements) / names:.3%} agree"
    )
    for disagreement in disagreements[:show]:
        print(disagreement)


if __name__ == "__main__":
    main()
