import sys
import warnings
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polytoken.run.checks import get_check
from polytoken.tokenizers.cad import solid

PROGRAMS = {
    "python": "def f(x):\n    return (x + 1)\n",
    "javascript": "function f(x) { return (x + 1); }",
    "typescript": "function f(x: number): number { return (x + 1); }",
    "tsx": "const f = (x: number) => <b>{x}</b>;",
    "java": "class A { int f(int x) { return x + 1; } }",
    "go": "package a\nfunc f(x int) int { return x + 1 }",
    "rust": "fn f(x: i32) -> i32 { x + 1 }",
    "c": "int f(int x) { return x + 1; }",
    "cpp": "template <class T> T f(T x) { return x + 1; }",
}
ROD = "sketch 0 0 0\noutline\ncircle 0 0 10\nnew 1 0 50\n"
NAMES = ["smiles", *["cad"] * bool(find_spec("OCP")), "code", *PROGRAMS]


def test_a_callable_gives_the_truth_of_its_result_and_keeps_its_errors():
    assert get_check(str.split)("a b") is True and get_check(str.split)(" ") is False
    with pytest.raises(ValueError, match="invalid literal"):
        get_check(int)("x")


@pytest.mark.parametrize("verify", ["smile", "", None, True, ["smiles"]])
def test_anything_else_is_refused_with_the_choices(verify):
    with pytest.raises(ValueError, match=r"smiles.*python.*rust"):
        get_check(verify)


@pytest.mark.parametrize("text", ["CCO", " c1ccccc1\n", "[Na+].[Cl-]", "C[C@H](N)C(=O)O"])
def test_a_molecule_passes(text):
    assert get_check("smiles")(text) is True


@pytest.mark.parametrize(
    "text",
    ["C1CC", "C(C", "c1cccc1", "C(C)(C)(C)(C)C", "CCO ethanol", "CC\nO", "CC\tO", "CCé", "CC\0O", "InChI=1S/CH4/h1H4"],
)
def test_only_a_whole_valid_smiles_passes(text):
    assert get_check("smiles")(text) is False


@pytest.mark.parametrize("language", PROGRAMS)
def test_code_must_parse_and_hold_more_than_comments(language):
    check, program = get_check(language), PROGRAMS[language]
    comment = "# note\n" if language == "python" else "/// note\n/* more */\n"
    assert check(program) is True and check(comment + program) is True
    assert not check(program.replace(")", "", 1)) and not check(comment)


def test_code_means_python_with_its_indentation():
    assert get_check("code")("if x:\n    y\n")
    assert not any(map(get_check("code"), ["if x:\ny\n", "x\n  y\n", "if x:\n    y\n  z\n", PROGRAMS["c"]]))


def test_code_is_not_run_and_its_warnings_are_not_shown(tmp_path):
    with warnings.catch_warnings(action="error"):
        assert get_check("python")(f"open({str(tmp_path / 'made')!r}, 'w'); '\\d'; 1if x else 2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["(" * 9999 + ")" * 9999, "-" * 99_999 + "1", "a" + ".b" * 99_999], ids=len)
def test_python_too_deep_for_its_parser_fails(text):
    assert get_check("python")(text) is False


@pytest.mark.parametrize("name", NAMES)
def test_garbage_fails_quietly(name, capfd):
    assert not any(map(get_check(name), ["", " \n", "\ud800", "([{" * 300, "C(" * 2000, "\0)"]))
    assert capfd.readouterr() == ("", "")


@given(st.text() | st.text("CNOc12()[]=#@+-/\\%.:*H{};'\"\n "))
def test_any_text_gets_an_answer(text):
    assert all(get_check(name)(text) in (True, False) for name in NAMES)


needs_kernel = pytest.mark.skipif("cad" not in NAMES, reason="needs OpenCascade")


@needs_kernel
def test_cad_must_make_one_solid(capfd):
    check = get_check("cad")
    assert check(ROD) is True and check(ROD + "join 1 50 60") and check(ROD + "cut 1 0 49")
    apart, halved, gone = (ROD + more for more in ("new 1 51 60", "cut 1 20 30", "cut 1 0 50"))
    crossed = ROD.replace("new", "hole\ncircle 8 0 5\nnew")
    assert not any(map(check, [apart, halved, gone, crossed, ROD[:-4], ROD + "sketch", ROD.replace("new", "cut")]))
    assert capfd.readouterr() == ("", "")


@needs_kernel
def test_a_kernel_that_takes_too_long_fails_that_text_only(monkeypatch, capfd):
    check = get_check("cad")
    with monkeypatch.context() as patch:
        patch.setattr(solid, "CHECK_SECONDS", 1e-3)
        assert check(ROD + "join 1 0 60\n" * 2000) is False
    assert check(ROD) is True
    assert capfd.readouterr() == ("", "")


def test_cad_without_its_kernel_is_refused_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "OCP", None)
    with pytest.raises(ModuleNotFoundError, match="pip install"):
        get_check("cad")
