"""A language: its tree-sitter grammar, and its table of rules compiled to bit masks.

A table in `languages/` maps each rule to selectors, which read from left to right:

    call                  a node of that kind; `'+='` is a token, and `*` is any named node but a comment
    call.function         the child in that role
    parameters>identifier a child of that kind
    'as'+identifier       the next sibling, if it is of that kind
"""

import re
import tomllib
from collections import defaultdict
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

_HERE = Path(__file__).parent

# Append-only: a name's place in its file is its id in every trained model.
KINDS = tuple((_HERE / "kinds.txt").read_text().split())
ROLES = tuple((_HERE / "roles.txt").read_text().split())
KIND_IDS = {name: index for index, name in enumerate(KINDS)}
ROLE_IDS = {name: index for index, name in enumerate(ROLES)}

SUFFIXES = {
    "python": (".py", ".pyi", ".pyw"),
    "javascript": (".js", ".mjs", ".cjs", ".jsx"),
    "typescript": (".ts", ".mts", ".cts"),
    "tsx": (".tsx",),
    "java": (".java",),
    "go": (".go",),
    "rust": (".rs",),
    "c": (".c", ".h"),
    "cpp": (".cpp", ".cc", ".cxx", ".c++", ".hpp", ".hh", ".hxx"),
}

RULES = {
    "named": "nodes that are not keywords or punctuation; the grammar says which",
    "comments": "comments",
    "texts": "inner nodes with text of their own between their children",
    # Names
    "names": "leaves that are looked up through scopes",
    "not_names": "exceptions to `names`",
    "apart": "names in a second namespace, such as Java's methods",
    "scopes": "nodes that hold names; functions and classes do too",
    "functions": "functions, methods and lambdas",
    "classes": "bodies of members",
    "closed": "scopes whose names nested scopes do not see",
    "outside": "parts of a scope that are evaluated in the scope around it",
    "titles": "the name of a function or class, declared in the scope around it",
    "binds": "patterns that declare their names",
    "writes": "patterns that assign to names declared elsewhere",
    "updates": "patterns that also read their names",
    "patterns": "parts of a pattern that declare or assign as their parent does",
    "hoisted": "patterns that declare in the nearest function, past any block",
    "ordered": "patterns whose local names exist only from there on",
    "deferred": "patterns whose local names exist only after the declaration ends",
    "globals": "names that send their scope to the file's",
    "nonlocals": "names that send their scope to the one around it",
    # Members, calls and types
    "members": "leaves that declare a member where a pattern would declare a name",
    "accessed": "the member in `receiver.member`",
    "implicit": "names that may be members of their method's type without a receiver",
    "owners": "the type that its parent's members belong to",
    "annotations": "the type of the names that its parent declares",
    "type_names": "leaves that may name a type",
    "values": "the value that its parent gives to a pattern",
    "callees": "what its parent calls",
    "lists": "parameter and argument lists, whose lengths tell overloads apart",
    # Control flow
    "blocks": "nodes whose children are statements, run in order",
    "steps": "statements outside a block",
    "bodies": "where a function starts to run",
    "branches": "statements that run their first inner step or an alternative",
    "alternatives": "`else` and `else if`",
    "loops": "loops",
    "do_loops": "loops that run their body before their test",
    "starts": "the step that a loop runs once, first",
    "advances": "the step that a loop runs after its body",
    "switches": "statements that choose one of their cases",
    "cases": "cases of a switch",
    "falls": "cases that run on into the next",
    "certain": "marks of a switch that always takes a case, or of a loop with no test",
    "tries": "statements with handlers",
    "handlers": "`catch` and `except`",
    "finalizers": "`finally`",
    "exits": "`return` and `throw`",
    "breaks": "`break`",
    "continues": "`continue`",
    "gotos": "`goto`",
    "labels": "the label of a statement or of a jump",
    # Imports
    "imports": "statements that import",
    "modules": "the path of an imported module",
    "imported": "the name in the other file, where an import may rename it",
    "wildcards": "marks of an import that brings in every name",
}
BITS = {rule: 1 << index for index, rule in enumerate(RULES)}

Selector = list[tuple[str, str]]  # (how to get there from the last node, a kind or role)
_STEP = re.compile(r"([.>+]?)('.+?'|\w+|\*)")


class Grammar:
    """Kinds and roles are numbered here as the grammar numbers them; `kind_ids` and `role_ids` give ours."""

    def __init__(self, name: str) -> None:
        from tree_sitter import Language

        self.table = read_table(name)
        module, _, function = self.table["grammar"].partition(":")
        self.language = language = Language(getattr(import_module(module), function)())
        self.kinds = [_kind_name(language, kind) for kind in range(language.node_kind_count)] + ["ERROR"]
        self.roles = ["none", *(language.field_name_for_id(role + 1) for role in range(language.field_count))]
        self.kind_ids = np.array([KIND_IDS.get(kind, KIND_IDS["unknown"]) for kind in self.kinds], np.int16)
        self.role_ids = np.array([ROLE_IDS.get(role or "", ROLE_IDS["unknown"]) for role in self.roles], np.int16)

        kinds = np.array(self.kinds)
        named = ~np.char.startswith(kinds, "'")
        self._is = defaultdict(lambda: np.zeros(len(kinds), bool), {kind: kinds == kind for kind in self.kinds})
        self._is["*"] = named & ~np.isin(kinds, self.table["comments"].split())
        self._by_kind = np.zeros((len(kinds), len(kinds)), np.int64)  # [parent's kind, kind]
        self._by_role = np.zeros((len(kinds), len(self.roles)), np.int64)  # [parent's kind, role]
        self._alone = np.where(named, BITS["named"], 0)
        self._chains: list[tuple[int, Selector]] = []
        for rule, bit in BITS.items():
            for selector in selectors(self.table, rule):
                self._compile(selector, bit)

    def _compile(self, selector: Selector, bit: int) -> None:
        match selector:
            case [(_, kind)]:
                self._alone[self._is[kind]] |= bit
            case [(_, parent), (">", kind)]:
                self._by_kind[np.ix_(self._is[parent], self._is[kind])] |= bit
            case [(_, parent), (".", role)]:
                self._by_role[np.ix_(self._is[parent], np.array(self.roles) == role)] |= bit
            case _:
                self._chains.append((bit, selector))

    def tag(self, kind: np.ndarray, role: np.ndarray, parent: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Return the bits of the rules that select each node of one file, [N]."""
        above = kind[parent]
        tags = self._by_kind.take(above * len(self.kinds) + kind) | self._by_role.take(above * len(self.roles) + role)
        tags[0] = 0
        tags |= self._alone[kind]
        for bit, (first, *rest) in self._chains:
            found = self._is[first[1]][kind]
            for way, name in rest:
                if way == "+":
                    before = found.nonzero()[0]
                    found = np.zeros_like(found)
                    found[end[before[end[before] < end[parent[before]]]]] = True
                else:
                    found = found[parent]
                found &= role == self._role(name) if way == "." else self._is[name][kind]
            tags[found] |= bit
        return tags

    def _role(self, name: str) -> int:
        return self.language.field_id_for_name(name) or -1


@cache
def load_grammar(name: str) -> Grammar:
    return Grammar(name)


def read_table(name: str) -> dict[str, Any]:
    """Return a language's table; its selectors add to those of the language that it extends."""
    table = tomllib.loads((_HERE / "languages" / f"{name}.toml").read_text())
    base = read_table(table["extends"]) if "extends" in table else {}
    return base | table | {rule: f"{base.get(rule, '')} {table.get(rule, '')}" for rule in RULES}


def selectors(table: dict[str, Any], rule: str) -> list[Selector]:
    return [_STEP.findall(selector) for selector in table[rule].split()]


def _kind_name(language: Any, kind: int) -> str:
    name = language.node_kind_for_id(kind)
    if language.node_kind_is_named(kind):
        return name
    return "'" + name.encode("unicode_escape").decode().replace(" ", "_") + "'"
