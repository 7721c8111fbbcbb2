"""A language: its tree-sitter grammar, and its table of rules compiled to bit masks.

A table in `languages/` maps each rule to selectors, which read from left to right:

    call                    a node of that kind; `'+='` is a token, `*` any named node but a comment, `a|b` either
    call.function           its child in that role
    parameters>identifier   its children of that kind
    true<while_statement    its parent, if it is of that kind
    'as'+identifier         its next sibling, if it is of that kind
    identifier=self         itself, if that is its text
    !case_statement.value   takes the rule back from what the other selectors gave it to
"""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_HERE = Path(__file__).parent

# Append-only: a name's place in its file is its id in every trained model.
KINDS = tuple((_HERE / "kinds.txt").read_text().split())
ROLES = tuple((_HERE / "roles.txt").read_text().split())
KIND_IDS = {name: index for index, name in enumerate(KINDS)}
ROLE_IDS = {name: index for index, name in enumerate(ROLES)}
ERROR_KIND = 65535  # in every grammar; here it is renumbered to follow the others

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
    "selves": "names for the object or type that a method belongs to",
    "implicit": "names that may be members of their method's type without a receiver",
    "owners": "the type that its parent's members belong to",
    "bases": "the type that its parent inherits members from",
    "aliases": "declarations of another name for a type",
    "annotations": "the type of the names that its parent declares",
    "type_names": "leaves that may name a type",
    "values": "the value that its parent gives to a pattern",
    "callees": "what its parent calls",
    "literals": "the type that its parent builds a value of without a call",
    "lists": "parameter and argument lists, whose lengths tell overloads apart",
    # Control flow
    "blocks": "steps that only group others",
    "steps": "statements",
    "bodies": "where a function starts to run",
    "branches": "statements that run their first inner step or an alternative",
    "alternatives": "`else` and `else if`",
    "loops": "loops",
    "do_loops": "loops that run their body before their test",
    "iterates": "patterns that a loop assigns to only when it enters its body",
    "starts": "the step that a loop runs once, first",
    "advances": "the step that a loop runs after its body",
    "switches": "statements that choose one of their cases",
    "breakable": "switches that `break` leaves",
    "cases": "cases of a switch",
    "falls": "cases that run on into the next",
    "certain": "switches that always take a case, and loops with no test",
    "tries": "statements with handlers",
    "handlers": "`catch` and `except`",
    "finalizers": "`finally`",
    "exits": "`return` and `throw`",
    "breaks": "`break`",
    "continues": "`continue`",
    "gotos": "`goto`",
    "labels": "the label of a statement or of a jump",
    # Imports
    "imports": "imports, and their items, whose paths go on from that of the import around them",
    "modules": "the path of an import",
    "upward": "the dots of a relative path",
    "wildcards": "imports that bring in every name",
    "defaults": "a default export, and a name that imports one",
}
BITS = {rule: 1 << index for index, rule in enumerate(RULES)}

Selector = list[tuple[str, list[str]]]  # (how to get there from the last node, the kinds, roles or texts it may have)
_NAME = r"'.+?'|\w+|\*"
_STEP = re.compile(rf"([.><+=!]?)((?:{_NAME})(?:\|(?:{_NAME}))*)")


class Nodes(NamedTuple):
    """One file's nodes in pre-order, each field [N], with kinds and roles as the grammar numbers them."""

    kind: np.ndarray
    role: np.ndarray
    parent: np.ndarray
    end: np.ndarray
    word: np.ndarray


class Grammar:
    """`kinds` and `roles` are in the order of the grammar, which may change; `kind_ids` and `role_ids` give ours."""

    def __init__(self, name: str) -> None:
        from tree_sitter import Language

        self.table = read_table(name)
        module, _, function = self.table["grammar"].partition(":")
        self.language = language = Language(getattr(import_module(module), function)())
        self.kinds = [_kind_name(language, kind) for kind in range(language.node_kind_count)] + ["ERROR"]
        self.roles = ["none", *(language.field_name_for_id(role + 1) or "" for role in range(language.field_count))]
        self.kind_ids = np.array([KIND_IDS.get(kind, KIND_IDS["unknown"]) for kind in self.kinds], np.int16)
        self.role_ids = np.array([ROLE_IDS.get(role, ROLE_IDS["unknown"]) for role in self.roles], np.int16)

        self.is_comment, self.has_text = (self._kinds(self.table[rule].split()) for rule in ("comments", "texts"))
        self.is_named = self._kinds(["*"])
        # For the walk, as lists by the parser's own numbers: the leaves, and the inner nodes, that have a word.
        padding = (0, ERROR_KIND + 1 - len(self.kinds))
        self.spelled = [np.pad(k | self.is_comment, padding, "edge").tolist() for k in (self.is_named, self.has_text)]

        # Most selectors look only at a node and its parent, so that all of them together are two look-ups.
        self._by_kind = np.zeros((len(self.kinds), len(self.kinds)), np.int64)  # [parent's kind, kind]
        self._by_role = np.zeros((len(self.kinds), len(self.roles)), np.int64)  # [parent's kind, role]
        self._alone = np.zeros(len(self.kinds), np.int64)
        self._chains: list[tuple[int, list[tuple[str, Any]]]] = []
        for rule, bit in BITS.items():
            for selector in selectors(self.table, rule):
                self._compile(selector, bit)

    def _kinds(self, names: list[str]) -> np.ndarray:
        comments = self.table["comments"].split()
        return np.array([k in names or ("*" in names and k[0] != "'" and k not in comments) for k in self.kinds])

    def _compile(self, selector: Selector, bit: int) -> None:
        steps: list[tuple[str, Any]] = [
            (way, names if way == "=" else np.isin(np.array(self.roles), names) if way == "." else self._kinds(names))
            for way, names in selector
        ]
        match steps:
            case [("", kinds)]:
                self._alone[kinds] |= bit
            case [("", parents), (">", kinds)]:
                self._by_kind[np.ix_(parents, kinds)] |= bit
            case [("", parents), (".", roles)]:
                self._by_role[np.ix_(parents, roles)] |= bit
            case _:
                self._chains.append((bit, steps))

    def tag(self, nodes: Nodes, lexicon: Mapping[bytes, int]) -> np.ndarray:
        """Return the bits of the rules that select each node of one file, [N]."""
        kind, role, parent, end, word = nodes
        above = kind[parent]
        tags = self._by_kind.take(above * len(self.kinds) + kind) | self._by_role.take(above * len(self.roles) + role)
        tags[0] = 0
        tags |= self._alone[kind]
        for bit, ((sign, kinds), *steps) in self._chains:
            found = kinds.take(kind).nonzero()[0]
            for way, allowed in steps:
                if not len(found):
                    break
                if way == "=":
                    found = np.concatenate([found[word[found] == lexicon.get(text.encode(), -2)] for text in allowed])
                    continue
                if way == "<":
                    found = parent[found]
                elif way == "+":
                    found = end[found[end[found] < end[parent[found]]]]
                else:
                    is_found = np.zeros(len(kind), bool)
                    is_found[found] = True
                    found = is_found.take(parent).nonzero()[0]
                found = found[allowed[(role if way == "." else kind)[found]]]
            if len(found):
                tags[found] = tags[found] & ~bit if sign == "!" else tags[found] | bit
        return tags


@cache
def load_grammar(name: str) -> Grammar:
    return Grammar(name)


def read_table(name: str) -> dict[str, Any]:
    """Return a language's table; its selectors add to those of the language that it extends."""
    table = tomllib.loads((_HERE / "languages" / f"{name}.toml").read_text())
    base = read_table(table["extends"]) if "extends" in table else {}
    return base | table | {rule: f"{base.get(rule, '')} {table.get(rule, '')}" for rule in RULES}


def selectors(table: dict[str, Any], rule: str) -> list[Selector]:
    return [
        [(way, re.findall(_NAME, names)) for way, names in _STEP.findall(selector)] for selector in table[rule].split()
    ]


def _kind_name(language: Any, kind: int) -> str:
    if not language.node_kind_is_visible(kind):
        return "unknown"
    name = language.node_kind_for_id(kind)
    if language.node_kind_is_named(kind):
        return name
    return "'" + name.encode("unicode_escape").decode().replace(" ", "_") + "'"
