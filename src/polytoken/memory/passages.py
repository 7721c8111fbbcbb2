"""Cutting source files into functions, and prose into passages that a model reads whole."""

import re
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from polytoken.files import suffix, unify_newlines
from polytoken.registry import Options
from polytoken.tokenizers.code.parsing import read_spans
from polytoken.tokenizers.code.relations import Analysis
from polytoken.tokenizers.code.sources import LANGUAGE_OF, read_sources
from polytoken.tokenizers.code.tree import Tree
from polytoken.tokenizers.text import load_vocabulary
from polytoken.tokenizers.text.tokenizer import read_text_file

MOST_TOKENS = 256  # sentence models are trained on no more, and one vector for more is vague
MOST_CHARACTERS = 4000
_LEAST_CHARACTERS = 200  # a shorter paragraph, such as a heading, joins the next
_MARKS = 2

_BREAKS = tuple(map(re.compile, (r"\n\s*\n", r"\n", r"[.!?]\s+|[。！？]", r"\s+")))  # the best first
_PARAGRAPH_END = re.compile(r"\n\s*\n(?=(#+ )?)")
_PREAMBLE = re.compile(r"\s*(@|#|//|/\*|\*)")  # a decorator or a comment

Fits = Callable[[str], bool]
Section = tuple[int, int, str | None]  # from and to which character, and the function's name


@dataclass(frozen=True)
class Passage:
    text: str
    first_line: int
    last_line: int
    function: str | None
    language: str | None


def size_check(domain: str, options: Options) -> Fits:
    """Return the test of whether a text is short enough for one vector."""
    if domain != "text":
        return lambda text: len(text) <= MOST_CHARACTERS
    most = min(options["limit"] or MOST_TOKENS, MOST_TOKENS) - _MARKS
    return lambda text: len(text) <= MOST_CHARACTERS and count_tokens(text, options) <= max(most, 1)


def count_tokens(text: str, options: Options) -> int:
    with warnings.catch_warnings(action="ignore"):  # embedding gives them
        return len(load_vocabulary(options["vocab"]).encode(text))


def read_passages(path: Path, fits: Fits) -> list[Passage]:
    """Return all of a file in order, but for blank lines, and for brackets that stand alone between functions."""
    language = None
    if suffix(path) in LANGUAGE_OF:
        (source,) = read_sources(path, None)
        text = unify_newlines(source.text)
        tree = Tree([replace(source, text=text)])
        language, sections = tree.files[0].source.language, list(_functions(text, tree))
    else:
        text = read_text_file(path)
        sections = list(_paragraphs(text))
    starts = _line_starts(text)
    return [
        Passage(text[start:stop], bisect_right(starts, start), bisect_right(starts, stop - 1), name, language)
        for first, last, name in sections
        for start, stop in divide(text, fits, first, last)
    ]


def divide(text: str, fits: Fits, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Yield the spans of `text[start:stop]` that fit, halving it at the best break near its middle."""
    part = text[start:stop]
    if not part.strip():
        return
    # Blank lines go, and the first line keeps its indentation.
    start, stop = start + part.rfind("\n", 0, len(part) - len(part.lstrip())) + 1, start + len(part.rstrip())
    if stop - start == 1 or fits(text[start:stop]):
        yield start, stop
        return
    cut, reach = (start + stop) // 2, (stop - start) // 4
    for pattern in _BREAKS:
        if breaks := [match.end() for match in pattern.finditer(text, cut - reach, cut + reach)]:
            cut = min((abs(place - cut), place) for place in breaks)[1]
            break
    yield from divide(text, fits, start, cut)
    yield from divide(text, fits, cut, stop)


def _paragraphs(text: str) -> Iterator[Section]:
    cuts = [0]
    for match in _PARAGRAPH_END.finditer(text):
        if match.end() - cuts[-1] >= _LEAST_CHARACTERS or (match[1] and "\n" in text[cuts[-1] : match.start()]):
            cuts.append(match.end())
    return ((start, stop, None) for start, stop in pairwise([*cuts, len(text)]))


def _functions(text: str, tree: Tree) -> Iterator[Section]:
    """Yield the lines of each outermost named function with the comments above it, and the code between them."""
    titles, bodies = Analysis(tree).symbols.definitions
    spans, starts = read_spans(tree.files[0].source), [*_line_starts(text), len(text)]
    kept = tree.has("functions", bodies)
    titles, bodies = spans[titles[kept]].tolist(), spans[bodies[kept]].tolist()

    def between(first: int, last: int) -> list[Section]:
        return [(starts[first], starts[last], None)] * any(map(str.isalnum, text[starts[first] : starts[last]]))

    done = 0  # lines
    for body, title in sorted(zip(bodies, titles, strict=True)):
        first = bisect_right(starts, min(body[0], title[0])) - 1
        if first < done:
            continue
        while first > done and _PREAMBLE.match(text, starts[first - 1], starts[first]):
            first -= 1
        yield from between(done, first)
        done = bisect_right(starts, body[1] - 1)
        yield starts[first], starts[done], text[title[0] : title[1]]
    yield from between(done, len(starts) - 1)


def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", text))]
