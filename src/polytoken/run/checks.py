"""The built-in checks of generated text. They read it, and never run it."""

import ast
import warnings
from collections.abc import Callable
from functools import partial

from polytoken.tokenizers.cad.solid import is_one_solid, need_kernel
from polytoken.tokenizers.code.grammar import SUFFIXES
from polytoken.tokenizers.code.sources import read_sources
from polytoken.tokenizers.code.tree import Tree

MAX_CODE = 100_000  # characters for tree-sitter, whose time on some garbage grows with the square of the length


def get_check(verify: str | Callable[[str], object]) -> Callable[[str], bool]:
    """Return the check that `verify` names, or one that gives the truth of a callable's result."""
    if callable(verify):
        return lambda text: bool(verify(text))
    if not isinstance(verify, str) or verify not in _CHECKS:
        raise ValueError(f"verify must be a function of the text or one of {', '.join(_CHECKS)}, not {verify!r:.80}")
    if verify == "cad":
        need_kernel()  # before anything is generated
    return partial(_passes, _CHECKS[verify])


def _passes(check: Callable[[str], bool], text: str) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            return check(text)
        except ValueError:
            return False


def _is_molecule(text: str) -> bool:
    from rdkit.rdBase import BlockLogs

    from polytoken.tokenizers.molecule.reading import read

    # The reader also takes other formats, and a name after a SMILES.
    if len(text.split(maxsplit=1)) != 1 or "InChI=" in text:
        return False
    with BlockLogs():
        return read(text).GetNumAtoms() > 0


def _is_python(text: str) -> bool:
    """Ask Python's own parser, since tree-sitter accepts bad indentation."""
    (source,) = read_sources(text, "python")
    try:
        return bool(ast.parse(source.text).body)
    except (SyntaxError, RecursionError, MemoryError):  # the last two are how it refuses deep nesting
        return False


def _is_code(language: str, text: str) -> bool:
    if len(text) > MAX_CODE:
        return False
    (file,) = Tree(read_sources(text, language)).files
    outermost = file.nodes.kind[1:][file.nodes.parent[1:] == 0]
    return not file.has_error and not file.grammar.is_comment[outermost].all()


_CHECKS: dict[str, Callable[[str], bool]] = {
    "smiles": _is_molecule,
    "cad": is_one_solid,
    "code": _is_python,
    "python": _is_python,
    **{language: partial(_is_code, language) for language in SUFFIXES if language != "python"},
}
