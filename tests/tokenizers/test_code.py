import gzip
import pickle
import random
import subprocess
import sys
import zlib
from pathlib import Path
from textwrap import dedent

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import polytoken as pt
from polytoken.registry import get_domain
from polytoken.tokenizers.code import KINDS, RELATIONS, ROLES, data_flow, words
from polytoken.tokenizers.code.grammar import RULES, SUFFIXES, load_grammar, selectors
from polytoken.tokenizers.code.sources import MAX_SOURCE_BYTES
from polytoken.tokenizers.code.units import UNITS
from polytoken.tokenizers.text import load_vocabulary

EDGE_KINDS = get_domain("code").layout().relations
SOURCE = '# café price\ndef total(qty):\n    unit = "€"\n    return qty * 2, unit\n'
SAMPLES = {
    "python": r"""
        from . import a
        class A(B):
          def f(self, x: int = 1):
            for i in x:
              try: x += self.f(f"{i:>3}\n é")
              except E as e: break
            return [y for y in x]  # done
        """,
    "javascript": r"""
        import a, {b} from "./a";
        class A extends B { f(x = 1) { l: for (const i of x) { switch (i) { case 1: x += this.f(`${i}\n é`);
        default: break l; } } return y => <a b="c">d</a>; } } // done
        """,
    "typescript": r"""
        import a from "./a";
        interface I<T> { a: T }
        function f(x: I<1>): `a${1}` { try { x.a = f("\n é") } finally { return /a/g } } // done
        """,
    "tsx": r"""
        const A = (p: {a: string}) => <b>{p.a} é</b>;
        """,
    "java": r"""
        import a.*;
        class A extends B { int n; int f(A x) { do { n += x.f("\n é", 'c'); continue; } while (n > 1);
        return () -> 1; } } /* done */
        """,
    "go": r"""
        package p
        import "a"
        type T struct { n int }
        func (t *T) f(x int) { for i := range x {
        switch { case i > 1: x += t.f("\n é", `r`); goto l } }
        l: return } // done
        """,
    "rust": r"""
        use crate::{a, b::*};
        /// A thing
        struct S { n: u8 }
        impl S { fn f(&self, mut x: u8) { loop { match x { 1 => x += self.f("\n é"), _ => break } } m!(x,
        'c') } } // done
        """,
    "c": r"""
        #include "a.h"
        #define M(a) a + 1
        typedef struct { int n; } T;
        int f(T *x) { for (int i = 0;; i++) { if (i) goto l; else x->n = f("\n é"); } l: return 'c'; } /*
        done */
        """,
    "cpp": r"""
        #include <a/b.h>
        namespace n { template <class T> struct A : B { int f(T &x); }; }
        int n::A::f(T &x) { try { for (auto y : x) x = this->f(R"(é)"); } catch (...) {} return [&] { return
        1; }(); } // done
        """,
}
SAMPLES = {language: dedent(source).lstrip() for language, source in SAMPLES.items()}


def code(x, **options):
    return pt.tokenize("code", x, **options)


def kinds(tokens):
    return [KINDS[kind] for kind in tokens.ids[:, 0].tolist()]


def texts(tokens, source, kind="identifier"):
    return [source[a:b] for (a, b), name in zip(tokens.source.tolist(), kinds(tokens), strict=True) if name == kind]


def spelled(tokens):
    return load_vocabulary().decode(tokens.ids[:, 2:][tokens.ids[:, 2:] > 0] - 1)


def triples(tokens):
    return list(zip(*tokens.edges.tolist(), tokens.relations.tolist(), strict=True))


def test_nodes_come_in_pre_order_with_their_roles_and_text():
    tokens = code("r = a + 1")
    assert tokens.labels == ["module", "expression_statement", "assignment", "r", "=", "binary_operator", "a", "+", "1"]
    assert [ROLES[role] for role in tokens.ids[3:, 1]] == ["left", "none", "right", "left", "operator", "right"]
    assert tokens.positions.tolist() == [[index] for index in range(9)]
    assert tokens.source[5].tolist() == [4, 9]
    assert tokens.info == {"has_error": False, "missing": 0, "language": "python"}


def test_ids_never_change():
    assert code("r = a + 1").ids[:, :2].tolist() == [
        [170, 0],
        [136, 0],
        [97, 0],
        [149, 18],
        [33, 0],
        [101, 26],
        [149, 18],
        [14, 22],
        [155, 26],
    ]
    assert zlib.crc32(" ".join(KINDS[:1097] + ROLES[:118] + EDGE_KINDS).encode()) == 905982331


@pytest.mark.parametrize("language", SUFFIXES)
def test_a_table_names_only_what_its_grammar_has(language):
    grammar = load_grammar(language)
    assert set(grammar.kinds) <= set(KINDS) and set(grammar.roles) <= set(ROLES)
    assert set(grammar.table) <= {*RULES, "grammar", "extends", "import_style"}
    family = [load_grammar(name) for name in SUFFIXES]
    family = [other for other in family if other.table["import_style"] == grammar.table["import_style"]]
    for rule in RULES:
        for text, selector in zip(grammar.table[rule].split(), selectors(grammar.table, rule), strict=True):
            assert "".join(way + "|".join(names) for way, names in selector) == text
            for way, names in selector:
                known = {name for other in family for name in (other.roles if way == "." else other.kinds)}
                assert way == "=" or set(names) <= known | {"*"}, text


@pytest.mark.parametrize(
    ("name", "count", "named"),
    [
        ("non_ascii.py", 28, 20),
        ("latin1.py", 17, 14),
        ("latin1_as_utf8.py", 17, 14),
        ("bad_indent.py", 13, 8),
        ("long_sum.py", 4503, 3003),
        ("nested_lists.js", 3607, 1204),
        ("minified.js", 10401, 6001),
        ("long_file.py", 3001, 2401),
        ("empty.py", 1, 1),
        ("comment_only.py", 2, 2),
    ],
)
def test_awkward_files_keep_every_node(shared, name, count, named):
    tokens = code(shared / "awkward/code" / name)
    assert (len(tokens), sum(kind[0] != "'" for kind in kinds(tokens))) == (count, named)
    assert not tokens.info["has_error"] and tokens.edges.shape[1] <= 10 * (count - 1)


def test_awkward_files(shared):
    folder = shared / "awkward/code"
    for name in ("bom.py", "crlf.py", "cr_only.py"):
        assert code(folder / name) == code(folder / "non_ascii.py")
    with pytest.raises(ValueError, match=r"utf16\.py.*encoding"):
        code(folder / "utf16.py")
    assert words(folder / "latin1.py")[1:] == words(folder / "latin1_as_utf8.py")[1:]
    assert "first line\nsecond line" in spelled(code(folder / "string_escapes.py"))
    assert code(folder / "operators_a.py") != code(folder / "operators_b.py")
    broken = code(folder / "syntax_error.py")
    assert broken.info["has_error"] and {"good", "broken", "after"} <= set(broken.labels)
    assert code(folder / "missing_semicolon.c").info == {"has_error": True, "missing": 1, "language": "c"}
    assert triples(code(folder / "comment_only.py")) == [(1, 0, 0), (0, 1, 1)]
    assert len(code(folder / "minified.js", unit="function")) == 400


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_line_endings_and_marks_change_only_the_spans(tmp_path, ending, encoding):
    text = SOURCE.replace("\n", ending)
    (tmp_path / "a.py").write_bytes(text.encode(encoding))
    tokens = code(tmp_path / "a.py")
    assert tokens == code(SOURCE) == code("\ufeff" + text)
    assert texts(tokens, text) == ["total", "qty", "unit", "qty", "unit"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_other_languages_are_read_in_the_usual_encodings(tmp_path, encoding):
    text = '// Größe in Metern\nconst size = "größer als fünf";\n'
    (tmp_path / "A.JS.gz").write_bytes(gzip.compress(text.encode(encoding)))
    assert code(tmp_path / "A.JS.gz") == code(text, language="javascript")


def test_python_is_read_in_the_encoding_that_it_declares(tmp_path):
    (tmp_path / "a.py").write_bytes("# coding: koi8-r\rимя = 1\r".encode("koi8-r"))
    assert words(tmp_path / "a.py") == ["coding: koi8-r", "имя", "1"]


def test_a_header_is_c_or_cpp_by_its_content(tmp_path):
    for text, language in [("int f(int new);", "c"), ("template <class T> T f(T &a);", "cpp"), ("class A {};", "cpp")]:
        (tmp_path / "a.h").write_text(text)
        tokens = code(tmp_path / "a.h")
        assert tokens == code(text, language=language) and tokens.source.max() == len(text)


def test_long_words_go_on_in_continuation_tokens():
    prose = " ".join(f"word{n}" for n in range(200))
    tokens = code(f'"""{prose}"""')
    assert prose in spelled(tokens)
    leaf, rest = kinds(tokens).index("string_content"), kinds(tokens).count("continuation")
    assert rest > 20 and {(leaf + 1 + n, leaf, 0) for n in range(rest)} <= set(triples(tokens))
    for unit in UNITS:
        assert code(f"def {'long_name_' * 9}a(): 1", unit=unit) != code(f"def {'long_name_' * 9}b(): 1", unit=unit)


@pytest.mark.parametrize("language", SAMPLES)
def test_all_of_the_source_reaches_the_tokens(language):
    source = SAMPLES[language]
    tokens = code(source, language=language, unit="token")
    assert not tokens.info["has_error"]
    assert not {c for c in set(source) if source.count(c) > "".join(tokens.labels).count(c)} - set(" \n#/*")


def test_units():
    source = "import os\ndef a(x):\n    def b(): return x\n    return lambda: b()\n"
    assert code("f(a + 1)  # why", unit="token").labels == ["f", "(", "a", "+", "1", ")", "why"]
    functions = code(source, unit="function")
    assert (
        functions.labels == ["module", "a", "b"]
        and texts(functions, source, "function_definition")[1] == "def b(): return x"
    )
    assert functions != code(source.replace("return x", "return -x"), unit="function")


def test_choosing_relations_changes_nothing_else():
    whole, parts = code(SAMPLES["python"]), [code(SAMPLES["python"], relations=[name]) for name in RELATIONS]
    assert sorted(edge for part in parts for edge in triples(part)) == sorted(triples(whole))
    assert all(torch.equal(part.ids, whole.ids) for part in parts)
    assert code("x", relations=[]).edges.shape == (2, 0)


def test_a_vocabulary_trained_on_words():
    vocab = pt.train_vocabulary(words(SOURCE) * 5, size=280)
    assert code(SOURCE, vocab=vocab).ids[:, 2:].max() < get_domain("code").layout({"vocab": vocab}).id_sizes[-1] < 300


def test_a_folder_is_its_source_files_in_order(tmp_path):
    ignored = [".git/a.py", ".a.py", "__MACOSX/a.py", "node_modules/a.js", "env/a.py", "env/pyvenv.cfg", "README.md"]
    for name in ["b.py", "a/z.go", *ignored]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("package z" if name.endswith(".go") else "x = 1")
    tokens = code(tmp_path)
    assert tokens.info["files"] == {"a/z.go": 0, "b.py": 4}
    assert torch.equal(tokens.ids[4:], code("x = 1").ids) and torch.equal(tokens.source[4:], code("x = 1").source)
    assert list(code(tmp_path, language="python").info["files"]) == ["b.py"]
    (tmp_path / "c.py").write_bytes(b"\xff\xfe\x00")
    with pytest.warns(UserWarning, match=r"c\.py"):
        assert code(tmp_path) == tokens


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (None, {}, "NoneType"),
        (b"x", {}, "bytes"),
        ("\ud800", {}, "surrogate"),
        ("x", {"language": "cobol"}, "unknown language"),
        ("x", {"language": ["c"]}, "unknown language"),
        ("x", {"unit": "line"}, "unit"),
        ("x", {"relations": ["parents"]}, "relations"),
        ("x", {"relations": None}, "relations"),
        ("x", {"vocab": 3}, "vocab"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        code(x, **options)


def test_bad_files_are_named(tmp_path):
    with pytest.raises(ValueError, match="no readable source"):
        code(tmp_path)
    with pytest.raises(OSError, match=r"gone\.py"):
        code(tmp_path / "gone.py")
    for name, data in [
        ("notes.txt", b"x"),
        ("a.py", b"a\0b\0"),
        ("b.py", b"# coding: rot13\n"),
        ("a.c", b"\x7fELF\2\1\0\0\0"),
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(ValueError, match=name):
            code(tmp_path / name)


def test_limits(monkeypatch):
    with pytest.raises(ValueError, match="10 MiB"):
        code(" " * (MAX_SOURCE_BYTES + 1))
    with pytest.raises(ValueError, match="more tokens"):
        code("1+" * 2**20)
    with pytest.raises(ValueError, match="comment lines in a row"):
        code("x = 1\n" + "# a comment\n" * 50_000)
    with pytest.raises(ValueError, match="scopes are nested"):
        code("let a;" + "{ let b;" * 600 + "a" + "}" * 600, language="js")
    with pytest.raises(ValueError, match="nested loops"):
        code("let a;" + "while (a) { a = a + 1;" * 1000 + "}" * 1000, language="js")
    monkeypatch.setattr(data_flow, "MAX_STATE_BITS", 1000)
    with pytest.raises(ValueError, match="branches and assignments"):
        code("if c: x = 1\n" * 100 + "x")
    monkeypatch.setattr("polytoken.tokenizers.code.tree.MAX_NODES", 10)
    with pytest.raises(ValueError, match="syntax nodes"):
        code(SOURCE)


def test_depth_has_no_limit():
    assert len(code("{" * 20_000 + "}" * 20_000, language="javascript")) == 60_001


def test_tokens_survive_pickling():
    tokens = pickle.loads(pickle.dumps(code(SOURCE)))
    assert tokens == code(SOURCE) and tokens.labels == code(SOURCE).labels


def test_the_layout_needs_no_parser():
    script = "import sys; sys.modules.update(tree_sitter=None, tokenizers=None); import polytoken.registry as r; "
    subprocess.run([sys.executable, "-c", script + "r.get_domain('code').layout()"], check=True)


REVERSE = {"parent": "child", "next_token": "previous_token", "definition": "use", "data_source": "data_sink"}
REVERSE |= {"next_step": "previous_step", "callee": "caller"}
REVERSE |= {value: key for key, value in REVERSE.items()}


def check(x, **options):
    tokens, layout = code(x, **options), get_domain("code").layout(options)
    assert (tokens.ids >= 0).all() and (tokens.ids < torch.tensor(layout.id_sizes)).all()
    assert layout.feature_shape == (None if tokens.features is None else tokens.features.shape[1:])
    found = {(query, key, EDGE_KINDS[kind]) for query, key, kind in triples(tokens)}
    assert all(0 <= query < len(tokens) and query != key for query, key, _ in found)
    assert found == {(key, query, REVERSE.get(kind, kind)) for query, key, kind in found}
    assert (
        len(tokens.labels) == len(tokens.source) == len(tokens) and (tokens.source[:, 0] <= tokens.source[:, 1]).all()
    )
    assert isinstance(x, Path) or tokens.source.max() <= len(x)
    return tokens


@given(st.text(max_size=60), st.sampled_from(list(SUFFIXES)), st.sampled_from(UNITS))
def test_any_text_gives_a_sound_token_set(text, language, unit):
    assert check(text, language=language, unit=unit) == code(text, language=language, unit=unit)


@given(st.text(st.characters(codec="utf-8", exclude_characters='\\"\r\0'), min_size=1, max_size=80))
def test_a_string_is_spelled_exactly(text):
    assert spelled(code(f'"""{text}"""')) == f'"""{text}"""'


def damaged(source, rng):
    for _ in range(rng.randint(0, 3)):
        a, b = rng.randrange(len(source) + 1), rng.randrange(len(source) + 1)
        source = source[:a] + source[b : b + rng.randrange(20)] + source[a + rng.randrange(20) :]
    return source


@pytest.mark.parametrize("language", SAMPLES)
def test_damaged_programs_still_tokenize(language, tmp_path):
    rng = random.Random(0)
    for _ in range(15):
        for name in "ab":
            (tmp_path / f"{name}{SUFFIXES[language][0]}").write_bytes(damaged(SAMPLES[language], rng).encode())
        check(tmp_path, unit=rng.choice(UNITS))
        check(damaged(SAMPLES[language], rng), language=language, unit=rng.choice(UNITS))


@pytest.mark.parametrize("text", ["-1 means none", "*args", "then i--", "see /usr/lib/", "ported from C#", "--flag="])
@pytest.mark.parametrize(
    ("language", "frame"),
    [
        ("python", "# {}"),
        ("python", "## ---- {} ---- ##"),
        ("c", "/* {} */"),
        ("java", "/**\n * {}\n */"),
        ("go", "// {}"),
        ("rust", "/// {}\n"),
    ],
)
def test_a_comment_loses_its_frame_and_none_of_its_text(language, frame, text):
    assert [word.strip() for word in words(frame.format(text), language)] == [text]


@pytest.mark.parametrize(("text", "language"), [("class A {};", "cpp"), ("int class;", "c")])
def test_an_upper_case_c_file_may_be_either_language(tmp_path, text, language):
    (tmp_path / "MAIN.C").write_text(text)
    assert code(tmp_path / "MAIN.C").info["language"] == language
