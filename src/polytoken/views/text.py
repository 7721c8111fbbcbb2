"""Text as coloured pieces."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from polytoken.views.colours import PALE, Look
from polytoken.views.lettering import CELL, cells, one_line, runs_leftwards, shortened, signs
from polytoken.views.picture import WIDTH, Picture
from polytoken.views.shapes import INK, Outline, Shape, Text, box

MOST_TOKENS, MOST_LINES = 2000, 120
_SIZE, _LINE, _PADDING = 14, 26, 2
_LONGEST_PIECE = 64  # characters; only a gap that the tokenizer skipped is longer


def draw(look: Look) -> Picture | None:
    text, source = look.tokens.original, look.tokens.source
    if not isinstance(text, str) or source is None:
        return None
    rows = look.stretch(MOST_TOKENS)
    groups = _pieces(text, rows, source.numpy()[rows])
    pieces = [(own, text[start:stop] or look.label(own[0])) for own, start, stop in groups]
    picture, shown = chips(look, pieces, look.colours(rows, PALE), runs_leftwards("".join(p for _, p in pieces[:200])))
    notes = ["Stripes behind one character are the tokens that share it."] * any(len(own) > 1 for own, _ in pieces)
    return replace(picture, notes=notes + look.left_out(rows[:shown]))


def _pieces(text: str, rows: np.ndarray, spans: np.ndarray) -> list[tuple[list[int], int, int]]:
    """Join the tokens that share a sign, such as the bytes of one Chinese character or the parts of an emoji."""
    pieces: list[tuple[list[int], int, int]] = []
    for row, (start, stop) in zip(rows.tolist(), spans.tolist(), strict=True):
        own, first, last = pieces[-1] if pieces else ([], 0, 0)
        touching = start < stop and first < last and first <= start <= last and last - first < _LONGEST_PIECE
        if touching and (start < last or last - first not in accumulate(map(len, signs(text[first : last + 1])))):
            pieces[-1] = [*own, row], first, max(stop, last)
        else:
            pieces.append(([row], start, min(stop, start + 8 * _LONGEST_PIECE)))
    return pieces


def chips(
    look: Look, pieces: Iterable[tuple[Sequence[int], str]], colours: Sequence[str], leftwards: bool = False
) -> tuple[Picture, int]:
    """Set each piece on its tokens' colours, in lines. Also returns how many tokens found room."""
    shapes: list[Shape] = []
    x = y = right = bottom = 0.0
    shown = 0
    for rows, piece in pieces:
        words = shortened(one_line(piece), _LONGEST_PIECE)
        width = cells(words) * CELL * _SIZE + 2 * _PADDING
        if x + width > WIDTH:
            x, y = 0, y + _LINE
        if y >= MOST_LINES * _LINE and (look.focus is None or look.focus < rows[0]):
            break
        left, stripe = WIDTH - x - width if leftwards else x, width / len(rows)
        for place, row in enumerate(rows):
            outline = box(left + place * stripe, y + 1, stripe, _LINE - 4)
            shapes.append(Outline(outline, colours[shown], INK if row == look.focus else None, 1.5, tip=look.tip(row)))
            shown += 1
        # A space goes on the side that the line comes from, which a lone piece cannot tell a browser.
        indent = (len(words.lstrip(" ")) - len(words.rstrip(" "))) * CELL * _SIZE * (0.5 if leftwards else -0.5)
        shapes.append(Text(left + width / 2 + indent, y + 17, words.strip(" "), _SIZE, anchor="middle", mono=True))
        right, bottom = max(right, left + width), y + _LINE
        x, y = (0, y + _LINE) if piece.endswith("\n") else (x + width + 1, y)
    return Picture(right, bottom, shapes), shown
