"""What each relation joins, in each language. Expected edges are written as `text@line`, lines counted from 1."""

import importlib.util
import random
import re
from pathlib import Path
from textwrap import dedent

import pytest

import polytoken as pt
from polytoken.registry import get_domain
from polytoken.tokenizers.code import RELATIONS
from polytoken.tokenizers.code.data_flow import MAX_WRITES

ROOT = Path(__file__).parents[2]
EDGE_KINDS = get_domain("code").layout().relations


def edges(x, kind, **options):
    """Return the edges of one kind as `query -> key`, each named by its first word, its line and its file."""
    x = dedent(x).lstrip("\n") if isinstance(x, str) else x
    tokens = pt.tokenize("code", x, **options)
    files = {first: (f"{name}:", (x / name).read_text()) for name, first in tokens.info.get("files", {}).items()}
    names, (file, text) = [], ("", x)
    for index, (start, end) in enumerate(tokens.source.tolist()):
        file, text = files.get(index, (file, text))
        word, line = re.search(r"\w+|$", text[start:end])[0], text.count("\n", 0, start) + 1
        is_root = options.get("unit", "node") == "node" and (index == 0 or index in files)
        names.append(f"{file}file" if is_root else f"{file}{word}@{line}")
    return {
        f"{names[q]} -> {names[k]}" for q, k in tokens.edges[:, tokens.relations == EDGE_KINDS.index(kind)].T.tolist()
    }


def listed(text):
    return {edge.strip() for edge in text.split(",")}


def folder(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dedent(text).lstrip("\n"))
    return root


# One project in every language, laid out alike: `main` imports `twice`, makes a `Box` and calls `grow` on it.
LIBRARIES = {
    "python": ("util.py", "def twice(n): return n * 2"),
    "javascript": ("util.js", "export function twice(n) { return n * 2; }"),
    "typescript": ("util.ts", "export function twice(n: number) { return n * 2; }"),
    "java": ("lib/Util.java", "public class Util { public static int twice(int n) { return n * 2; } }"),
    "go": ("util/util.go", "package util; func Twice(n int) int { return n * 2 }"),
    "rust": ("util.rs", "pub fn twice(n: i32) -> i32 { n * 2 }"),
    "c": ("util.h", "static int twice(int n) { return n * 2; }"),
    "cpp": ("util.hpp", "namespace util { inline int twice(int n) { return n * 2; } }"),
}
PROGRAMS = {
    "python": """
        from util import twice
        class Box:
            def grow(self): return 1
        def run(box: Box):
            size = 1
            if size:
                size = box.grow()
            return twice(size)
        """,
    "javascript": """
        import { twice } from "./util.js";
        class Box {
          grow() { return 1; } }
        function run(box = new Box()) {
          let size = 1;
          if (size)
            size = box.grow();
          return twice(size); }
        """,
    "typescript": """
        import { twice } from "./util";
        class Box {
          grow() { return 1; } }
        function run(box: Box) {
          let size = 1;
          if (size)
            size = box.grow();
          return twice(size); }
        """,
    "java": """
        import lib.Util;
        class Box {
          int grow() { return 1; } }
        class Main { int run(Box box) {
          int size = 1;
          if (size > 0)
            size = box.grow();
          return Util.twice(size); } }
        """,
    "go": """
        package main; import "example.org/app/util"
        type Box struct {}
        func (b *Box) grow() int { return 1 }
        func run(box *Box) int {
          size := 1
          if size > 0 {
            size = box.grow() }
          return util.Twice(size) }
        """,
    "rust": """
        mod util; use util::twice;
        struct Box {} impl Box {
          fn grow(&self) -> i32 { 1 } }
        fn run(b: &Box) -> i32 {
          let mut size = 1;
          if size > 0 {
            size = b.grow(); }
          return twice(size); }
        """,
    "c": """
        #include "util.h"
        typedef struct { int n; } Box;
        int grow(Box *b) { return 1; }
        int run(Box *box) {
          int size = 1;
          if (size)
            size = grow(box);
          return twice(size); }
        """,
    "cpp": """
        #include "util.hpp"
        class Box { public: int grow(); };
        int Box::grow() { return 1; }
        int run(Box &box) {
          int size = 1;
          if (size)
            size = box.grow();
          return util::twice(size); }
        """,
}


def supported(language, root):
    """Return the relations that join what they should in this language's project."""
    library, text = LIBRARIES[language]
    main = "main" + {"c": ".c", "cpp": ".cpp"}.get(language, Path(library).suffix)
    folder(root, {library: text, main: PROGRAMS[language]})
    wanted = {
        "syntax": ("parent", [r"size@8 -> size@8"]),
        "sequence": ("next_token", [r"if@6 -> \w*@6"]),
        "scope": ("scope", [r"size@8 -> \w+@[45]"]),
        "definition": ("definition", ["size@6 -> size@5", "size@7 -> size@5", "size@8 -> size@5"]),
        "data_flow": ("data_source", ["size@6 -> size@5", "size@8 -> size@5", "size@8 -> size@7"]),
        "control_flow": ("next_step", ["if@6 -> size@7", "if@6 -> return@8", "size@7 -> return@8"]),
        "calls": ("callee", [r"\w+@7 -> \w+@3", rf"\w+@8 -> {library}:\w+@1"]),
        "types": ("type", [r"Box@4 -> \w+@2"]),
        "imports": ("import", [rf"\w+@1 -> {library}:file"]),
    }
    found = {kind: [edge.replace(f"{main}:", "") for edge in edges(root, kind)] for kind, _ in wanted.values()}
    return [
        relation
        for relation, (kind, patterns) in wanted.items()
        if all(any(re.fullmatch(pattern, edge) for edge in found[kind]) for pattern in patterns)
    ]


@pytest.mark.parametrize("language", PROGRAMS)
def test_the_table_in_the_docs_is_what_the_tokenizer_gives(language, tmp_path):
    table = re.findall(r"^\| `(\w+)` \|((?: (?:yes|no) \|)+)$", (ROOT / "docs/code.md").read_text(), re.MULTILINE)
    documented = [
        name for name, cell in zip(RELATIONS, dict(table)[language].split("|"), strict=False) if "yes" in cell
    ]
    assert supported(language, tmp_path) == documented == list(RELATIONS)


def test_python_names_agree_with_symtable():
    spec = importlib.util.spec_from_file_location("name_resolution", ROOT / "benchmarks/name_resolution.py")
    benchmark = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(benchmark)
    _, names, disagreements = benchmark.compare(sorted(benchmark.STDLIB.glob("*.py"))[::12])
    assert names > 3000 and len(disagreements) <= 0.002 * names


DEFINITIONS = [
    ("python", "x = 1\nclass A:\n x = 2\n def f(a=x):\n  return x", "x@4 -> x@3, x@5 -> x@1"),
    ("python", "x = 1\ndef f():\n x = 2\n def g():\n  global x\n  x = 3", "x@5 -> x@1, x@6 -> x@1"),
    ("python", "def f():\n x = 2\n def g():\n  nonlocal x\n  x = 3", "x@4 -> x@2, x@5 -> x@2"),
    ("python", "x = 1\n[x\n for x in\n x]", "x@2 -> x@3, x@4 -> x@1"),
    ("python", "def f():\n [(y := 1) for _ in ()]\n y", "y@3 -> y@2"),
    ("python", "x = 1\nf(x=2).x", ""),
    ("python", "A = 1\ndef f():\n match 1:\n  case A.B: pass\n  case [c]:\n   c", "A@4 -> A@1, c@6 -> c@5"),
    ("python", "class A:\n def f(s):\n  self.n = 1\n def g(s):\n  self.n", "n@5 -> n@3"),
    ("javascript", "let a;\n{ let a;\na; }\na;", "a@3 -> a@2, a@4 -> a@1"),
    ("javascript", "function f() { v;\n{ var v; } }\nv;", "v@1 -> v@2"),
    ("javascript", "const {a, b: [c], ...d} = o;\n({a, b: c, d});", "a@2 -> a@1, c@2 -> c@1, d@2 -> d@1"),
    ("javascript", "import {a as b} from 'm';\na; b;", "b@2 -> b@1"),
    ("javascript", "let k;\nfor (k in o) {}\nfor (const k of o)\nk;", "k@2 -> k@1, k@4 -> k@3"),
    ("typescript", "type T = 1;\nfunction f<T>(\na: T) {}\nlet b: T;", "T@3 -> T@2, T@4 -> T@1"),
    ("typescript", "class A { constructor(private n: 1) {}\nf() { this.n } }", "n@2 -> n@1"),
    ("tsx", "const A = 1;\n<A b={A} />;", "A@2 -> A@1"),
    (
        "java",
        "class A { int n;\nint n() {\nn();\nn++;\nint n;\nn = this.n; } }",
        "n@3 -> n@2, n@4 -> n@1, n@6 -> n@5, n@6 -> n@1",
    ),
    ("go", "package p; var x = 1\nfunc f() { x :=\nx\ng(x) }", "x@3 -> x@1, x@4 -> x@2"),
    ("go", "package p; func f() { if v := 1; true {\ng(v) }\ng(v) }", "v@2 -> v@1"),
    ("rust", "fn f(x: u8) {\nlet x =\nx;\nif let Some(x) =\nx {\nx } }", "x@3 -> x@1, x@5 -> x@2, x@6 -> x@4"),
    ("rust", "fn f(x: u8) { match 1 {\nSome(x) =>\nx,\nNone => x } }", "x@3 -> x@2, x@4 -> x@1"),
    ("c", "int g(int a);\nint f(void) { a;\nint *a[2];\nreturn a; }", "a@4 -> a@3"),
    ("c", "struct s { int n; };\nint f(struct s *s) {\nreturn s->n; }", "s@2 -> s@1, s@3 -> s@2, n@3 -> n@1"),
    ("cpp", "struct A { int n; int f(); };\nint A::f() {\nreturn n; }", "A@2 -> A@1, f@2 -> f@1, n@3 -> n@1"),
    ("cpp", "int f(int a) {\nreturn [](int a) {\nreturn a; }(\na); }", "a@3 -> a@2, a@4 -> a@1"),
]


@pytest.mark.parametrize(("language", "source", "expected"), DEFINITIONS)
def test_names_lead_to_their_definitions(language, source, expected):
    assert edges(source, "definition", language=language) == listed(expected) - {""}


CALLS = [
    ("python", "class A:\n def f(s): 1\nclass B(A):\n def g(s):\n  self.f()\n  other.f()", "self@5 -> def@2"),
    ("python", "class A:\n def f(s): 1\nclass B:\n def f(s): 1\nb = B()\nb.f()", "B@5 -> class@3, b@6 -> def@4"),
    ("python", "class A:\n def f(s): 1\nclass B:\n a: A\n def g(s):\n  self.a.f()", "self@6 -> def@2"),
    ("python", "class A:\n def f(s): 1\nclass B: 1\nb = A()\nb = B()\nb.f()", "A@4 -> class@1, B@5 -> class@3"),
    ("python", "def f(): 1\ndef g(f):\n f()", ""),
    ("javascript", "f();\nconst f = a => 1;\nconst o = { g() {},\nh() { this.g(); } };", "f@1 -> a@2, this@4 -> g@3"),
    ("java", "class A { void f() {}\nint f(int a) {\nf(1);\nf(); } }", "f@3 -> int@2, f@4 -> void@1"),
    ("java", "class A { A() {}\nA(int a) {\nnew A(1);\nnew A(); } }", "new@3 -> A@2, new@4 -> A@1"),
    ("go", "package p; func (t T) f() {}\nfunc (u U) f() {}\nfunc g() { u := &U{}\nu.f() }", "u@4 -> func@2"),
    (
        "rust",
        "struct S; impl S {\nfn new() -> Self { S }\nfn f(&self) {} }\nfn g() { let s = S::new();\ns.f(); }",
        "S@4 -> fn@2, s@5 -> fn@3",
    ),
    ("c", "int f(void);\nint g(void) { return f(); }\nchar *h(void);\nint f(void) { return 1; }", "f@2 -> int@4"),
    (
        "cpp",
        "namespace n { int f(); }\nint g() { return n::f(); }\nnamespace n {\nint f() { return 1; } }",
        "n@2 -> int@4",
    ),
]


@pytest.mark.parametrize(("language", "source", "expected"), CALLS)
def test_calls_lead_to_what_they_call(language, source, expected):
    assert edges(source, "callee", language=language) == listed(expected) - {""}


def test_a_declaration_and_its_uses_lead_to_the_annotation():
    assert edges("def f(a: int,\n b):\n return a + b", "type") == listed(
        "a@1 -> int@1, a@3 -> int@1, int@1 -> a@1, int@1 -> a@3"
    )


DATA_FLOW = [
    ("x = 1\nx = 2\nx", "x@3 -> x@2"),
    ("x = 1\nx = (\nx)\nx", "x@3 -> x@1, x@4 -> x@2, x@2 -> x@3"),
    ("x = 1\nwhile c:\n x\n x = 2", "x@3 -> x@1, x@3 -> x@4"),
    ("x = 1\nx += 1\nx", "x@2 -> x@1, x@3 -> x@2"),
    ("x = 1\nfor x in c:\n x\nx", "x@3 -> x@2, x@4 -> x@1, x@4 -> x@2"),
    ("def f(x):\n if c:\n  x = 1\n  return\n x", "x@5 -> x@1"),
    ("x = 1\ndef f():\n x\nx = 2", "x@3 -> x@1, x@3 -> x@4"),
    ("x = 1\ntry:\n x = 2\n x = 3\nexcept E:\n x", "x@6 -> x@1, x@6 -> x@3, x@6 -> x@4"),
]


@pytest.mark.parametrize(("source", "expected"), DATA_FLOW)
def test_reads_lead_to_the_writes_that_reach_them(source, expected):
    found = {edge for edge in edges(source, "data_source") if re.fullmatch(r"x@(\d) -> x@(?!\1)\d", edge)}
    assert found == listed(expected)


def test_a_variable_leads_to_what_it_is_computed_from():
    assert listed("c@3 -> a@3, c@3 -> b@3") <= edges("a = 1\nb = 2\nc = f(a) + b", "data_source")


@pytest.mark.parametrize("read", ["x\n", "lambda: x\n"])
def test_a_read_keeps_all_its_writes_or_says_so(read):
    found = edges("if c: x = 1\n" * 40 + read, "data_source")
    assert {edge for edge in found if edge.startswith("x@41")} == {f"x@41 -> x@{n}" for n in range(1, 41)}
    with pytest.warns(UserWarning, match="last 16 writes"):
        found = edges("if c: x = 1\n" * 400 + read * 400, "data_source")
    assert {edge for edge in found if edge.startswith("x@401")} == {f"x@401 -> x@{400 - n}" for n in range(MAX_WRITES)}


CONTROL_FLOW = [
    (
        "python",
        "if a:\n b\nelif c:\n d\nelse:\n e\nf",
        "if@1 -> b@2, if@1 -> elif@3, elif@3 -> d@4, elif@3 -> e@6, b@2 -> f@7, d@4 -> f@7, e@6 -> f@7",
    ),
    ("python", "for a in b:\n break\nelse:\n c\nd", "for@1 -> break@2, for@1 -> c@4, break@2 -> d@5, c@4 -> d@5"),
    (
        "python",
        "match a:\n case 1: b\n case _: c\nd",
        "match@1 -> case@2, match@1 -> case@3, case@2 -> b@2, case@3 -> c@3, b@2 -> d@4, c@3 -> d@4",
    ),
    (
        "python",
        "try:\n return\nfinally:\n b",
        "try@1 -> return@2, try@1 -> finally@3, return@2 -> finally@3, finally@3 -> b@4",
    ),
    (
        "javascript",
        "switch (a) {\ncase 1: b;\ncase 2: break; }\nc;",
        "switch@1 -> case@2, switch@1 -> case@3, switch@1 -> c@4, case@2 -> b@2,"
        "b@2 -> case@3, case@3 -> break@3, break@3 -> c@4",
    ),
    ("javascript", "a;\nfor (b;;\nc)\nd;", "a@1 -> b@2, b@2 -> for@2, for@2 -> d@4, d@4 -> c@3, c@3 -> for@2"),
    (
        "javascript",
        "l: while (a)\nwhile (b)\ncontinue l;",
        "l@1 -> while@1, while@1 -> while@2, while@2 -> continue@3, while@2 -> while@1, continue@3 -> while@1",
    ),
    (
        "c",
        "void f() { a;\ndo b; while (c);\ngoto l;\nd;\nl: e; }",
        "a@1 -> b@2, b@2 -> do@2, do@2 -> b@2, do@2 -> goto@3, goto@3 -> l@5, d@4 -> l@5, l@5 -> e@5",
    ),
    (
        "go",
        "package p; func f() { switch {\ncase a: b()\ndefault: c() }\nd() }",
        "switch@1 -> case@2, switch@1 -> default@3, case@2 -> b@2, default@3 -> c@3, b@2 -> d@4, c@3 -> d@4",
    ),
    ("rust", "fn f() { 'l: loop {\nloop {\nbreak 'l } }\na }", "l@1 -> loop@2, loop@2 -> break@3, break@3 -> a@4"),
]


@pytest.mark.parametrize(("language", "source", "expected"), CONTROL_FLOW)
def test_statements_lead_to_what_may_run_next(language, source, expected):
    found = edges(source, "next_step", language=language)
    assert {edge for edge in found if not re.fullmatch(r"file .*|(.+) -> \1", edge)} == listed(expected)


def random_program(rng, depth=0, in_loop=False):
    """Return lines of (depth, what, variable)."""
    lines = []
    for _ in range(rng.randint(1, 4)):
        what = rng.choice(["write", "write", "read", "read"] + ["if", "while"] * (depth < 3))
        lines.append((depth, what, rng.choice("xy")))
        if what in ("if", "while"):
            lines += random_program(rng, depth + 1, in_loop or what == "while")
        if what == "if" and rng.random() < 0.5:
            lines += [(depth, "else", ""), *random_program(rng, depth + 1, in_loop)]
    if depth and rng.random() < 0.3:
        lines.append((depth, rng.choice(["return"] + ["break", "continue"] * in_loop), ""))
    return lines


def render(lines, language):
    """Write a program with one statement to a line, so that line numbers are the same in every language."""
    if language == "python":
        forms = {"write": "{} = here()", "read": "use({})", "if": "if c():", "while": "while c():", "else": "else:"}
        return "\n".join(["def f(x, y):"] + [" " * (d + 1) + forms.get(what, what).format(v) for d, what, v in lines])
    header = {
        "javascript": "function f(x, y) {",
        "typescript": "function f(x: 1, y: 1) {",
        "java": "class A { void f(int x, int y) {",
        "go": "package p; func f(x, y int) {",
        "rust": "fn f(mut x: u8, mut y: u8) {",
    }.get(language, "void f(int x, int y) {")
    loop = "for" if language == "go" else "while"
    forms = {
        "write": "{} = here();",
        "read": "use_({});",
        "if": "if (c()) {{",
        "while": loop + " (c()) {{",
        "else": "else {{",
    }
    text, last = [header], 0
    for depth, what, variable in lines:
        closing = "}" * (last - depth) + (";" if language == "go" and last > depth and what != "else" else "")
        text.append(closing + forms.get(what, what + ";").format(variable))
        last = depth
    return "\n".join([*text, "}" * (last + header.count("{"))])


def reaching(source, language):
    found = (
        re.fullmatch(r"([xy])@(\d+) -> \1@(\d+)", edge) for edge in edges(source, "data_source", language=language)
    )
    return {(int(match[2]), int(match[3])) for match in found if match}


@pytest.mark.parametrize("seed", range(25))
def test_data_flow_holds_every_run_and_is_the_same_in_every_language(seed):
    rng = random.Random(seed)
    lines = [*random_program(rng), (0, "read", "x"), (0, "read", "y")]
    source, seen = render(lines, "python"), set()
    numbered = [
        line.replace("here()", str(n)).replace("use(", f"use({n}, ") for n, line in enumerate(source.split("\n"), 1)
    ]
    scope = {"c": lambda: rng.random() < 0.5, "use": lambda read, written: seen.add((read, written))}
    exec("\n".join(numbered), scope)
    for _ in range(300):
        scope["f"](1, 1)
    found = reaching(source, "python")
    assert seen <= found
    if len(lines) < 12:  # few enough paths that the runs took them all
        assert {pair for pair in found if pair[0] in dict(seen)} == seen
    for language in PROGRAMS:
        assert reaching(render(lines, language), language) == found, language


IMPORTS = {
    "python packages": (
        {
            "src/app/__init__.py": "from .core import run",
            "src/app/core.py": "import json\nfrom . import json as own\ndef run(): own.load()",
            "src/app/json.py": "def load(): 1",
            "tests/check.py": "import app.core\nfrom app import run as go\ngo()\napp.core.run()",
        },
        "src/app/core.py:own@3 -> src/app/json.py:def@1, tests/check.py:go@3 -> src/app/core.py:def@3,"
        "tests/check.py:app@4 -> src/app/core.py:def@3",
    ),
    "python namespace package and wildcard": (
        {"a.py": "import lib.b\nfrom c import *\nlib.b.f()\ng()", "lib/b.py": "def f(): 1", "c.py": "def g(): 1"},
        "a.py:lib@3 -> lib/b.py:def@1, a.py:g@4 -> c.py:def@1",
    ),
    "python circle": ({"a.py": "from b import f\nf()", "b.py": "from c import f", "c.py": "from a import f"}, ""),
    "javascript": (
        {
            "a.js": "import d, {f as g} from './lib';\nconst {h} = require('./lib/b'), b = require('./lib/b.js');\n"
            "d();\ng();\nh();\nb.f();",
            "lib/index.ts": "export * from './b';\nexport default function main() {}",
            "lib/b.js": "export function f() {}\nfunction h() {}",
        },
        "a.js:d@3 -> lib/index.ts:function@2, a.js:g@4 -> lib/b.js:function@1, a.js:h@5 -> lib/b.js:function@2,"
        "a.js:b@6 -> lib/b.js:function@1",
    ),
    "java": (
        {
            "main/p/A.java": "import q.*;\nclass A { void f(B b, C c) {\nb.g();\nc.h(); } }",
            "main/p/B.java": "package p; class B { void g() {} }",
            "other/q/C.java": "package q; public class C { static void h() {} }",
        },
        "main/p/A.java:b@3 -> main/p/B.java:void@1, main/p/A.java:c@4 -> other/q/C.java:static@1",
    ),
    "go": (
        {
            "go.mod": "module example.org/app",
            "a.go": 'package main; import ("errors"; e "example.org/app/errors")\n'
            "func f() { g()\nerrors.New()\ne.New() }",
            "b.go": "package main; func g() {}",
            "errors/a.go": "package errors",
            "errors/b.go": "package errors; func New() {}",
        },
        "a.go:g@2 -> b.go:func@1, a.go:e@4 -> errors/b.go:func@1",
    ),
    "rust": (
        {
            "src/lib.rs": "mod a;\nfn top() {}",
            "src/a/mod.rs": "mod b; use self::b::{f as g, S};\nfn run() { g();\nS::new();\ncrate::a::b::f(); }",
            "src/a/b.rs": "use super::super::*;\npub fn f() { top() }\npub struct S; impl S { fn new() {} }",
        },
        "src/a/mod.rs:g@2 -> src/a/b.rs:pub@2, src/a/mod.rs:S@3 -> src/a/b.rs:fn@3,"
        "src/a/mod.rs:crate@4 -> src/a/b.rs:pub@2, src/a/b.rs:top@2 -> src/lib.rs:fn@2",
    ),
    "c": (
        {
            "main.c": '#include "all.h"\nint main() { return f(); }',
            "include/all.h": '#include "f.h"',
            "include/f.h": "int f(void);",
            "f.c": '#include "include/f.h"\nint f(void) { return 1; }',
            "unrelated.c": "static int f(void) { return 2; }",
        },
        "main.c:f@2 -> f.c:int@2",
    ),
    "cpp": (
        {
            "a.h": "namespace n {\nclass A { public: int f(); }; }",
            "a.cc": '#include "a.h"\nnamespace n {\nint A::f() { return 1; } }',
            "main.cc": '#include "a.h"\nint main() { n::A a; return a.f(); }',
        },
        "main.cc:a@2 -> a.cc:int@3",
    ),
}


@pytest.mark.parametrize("case", IMPORTS)
def test_calls_cross_the_files_of_a_folder(case, tmp_path):
    files, expected = IMPORTS[case]
    assert edges(folder(tmp_path, files), "callee") == listed(expected) - {""}


def test_imports_join_files_and_names_both_ways(tmp_path):
    folder(tmp_path, {"a.py": "import os\nfrom b import f", "b.py": "x = 1\ndef f(): 1"})
    expected = "a.py:from@2 -> b.py:file, b.py:file -> a.py:from@2, a.py:f@2 -> b.py:f@2, b.py:f@2 -> a.py:f@2"
    assert edges(tmp_path, "import") == listed(expected)


def test_functions_as_tokens_give_the_call_graph():
    source = "def a():\n b()\n b()\ndef b():\n c()\ndef c(): pass"
    assert edges(source, "callee", unit="function") == listed("def@1 -> def@4, def@4 -> def@6")


def test_source_tokens_hang_from_their_operator():
    assert edges("x = a + b", "parent", unit="token") >= listed("x@1 -> @1, a@1 -> @1, b@1 -> @1")
    assert edges("x = 1\nx", "definition", unit="token") == {"x@2 -> x@1"}
