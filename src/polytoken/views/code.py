"""Source code as it was written, with its relations as arrows."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from polytoken.views.colours import PALE, STRONG, Look, shades
from polytoken.views.lettering import CELL, cells, printable, shortened
from polytoken.views.picture import WIDTH, Picture, flowed, legend
from polytoken.views.shapes import FAINT, INK, Outline, Shape, Text, box, polyline

MOST_TOKENS, MOST_LINES, MOST_ARROWS, MOST_FILES = 4000, 120, 400, 8
# Syntax and order show in the source itself, and the other kinds are these read backwards.
_NAMES, _FLOW = ("definition", "callee", "type", "import"), ("data_source", "next_step")
_LONGEST_ARROW = 8  # lines, unless its kind was asked for: every use of an import would bury the source
_SIZE, _LINE, _GUTTER = 14, 31, 64
_COLUMNS = int((WIDTH - _GUTTER) / (CELL * _SIZE))
_LINES = re.compile(r"([^\r\n]*)(?:\r\n?|\n|$)")


class _Piece(NamedTuple):
    """Characters of one line that belong to one token."""

    start: int  # in all the files, end to end
    owner: int  # the innermost token, or -1
    text: str
    x: float
    y: float
    width: float


def draw(look: Look) -> Picture | None:
    tokens, texts = look.tokens, look.tokens.original
    if texts is None or tokens.source is None or tokens.positions is None:
        return None
    firsts = tokens.info.get("files", {"": 0})
    files = np.searchsorted(list(firsts.values()), tokens.positions.numpy()[:, 0], "right") - 1
    offsets = np.cumsum([0, *map(len, texts)])
    spans = tokens.source.numpy() + offsets[files, None]
    rows = look.stretch(MOST_TOKENS)

    shapes, pieces, y, cut = list[Shape](), list[_Piece](), 0, False
    for file in np.unique(files[rows])[:MOST_FILES].tolist():
        if y >= MOST_LINES * _LINE:
            break
        if name := list(firsts)[file]:
            shapes.append(Text(0, y + 22, shortened(name, _COLUMNS), 13, FAINT, mono=True))
            y += _LINE
        own, text = rows[files[rows] == file], texts[file]
        own_spans = spans[own] - offsets[file]
        stop = own_spans[-1, 1] if own[-1] == rows[-1] < len(tokens) - 1 else own_spans.max()
        start = max(text.rfind(end, 0, own_spans.min()) for end in "\r\n") + 1
        first_number = 1 + len(re.findall(r"\r\n?|\n", text[:start]))
        for number, line in enumerate(_LINES.finditer(text, start), first_number):
            if line.start() >= stop or y >= MOST_LINES * _LINE:
                break
            found, whole = _line_pieces(line[1], own, own_spans - line.start(), y)
            pieces += [piece._replace(start=piece.start + line.start() + offsets[file]) for piece in found]
            shapes.append(Text(30, y + 22, str(number), 11, FAINT, "end"))
            shapes += [Text(WIDTH, y + 22, "…", _SIZE, FAINT, "end")] * (not whole)
            y, cut = y + _LINE, cut or not whole
    if not pieces:
        return None

    # A node with no characters of its own, such as a statement, stands on the pieces that it covers.
    first, stop = np.searchsorted([piece.start for piece in pieces], spans.T)
    shown = np.flatnonzero(first < stop)
    words = [Text(piece.x, piece.y + 22, piece.text, _SIZE, mono=True) for piece in pieces]
    shapes += [*_boxes(look, pieces, first, stop), *words]
    notes = look.left_out(shown) + [f"Lines are cut at {_COLUMNS} columns."] * cut
    notes += ["A syntax node's number is shared among the pieces that it covers."] * (look.weights is not None)
    width = WIDTH if cut else max(piece.x + piece.width for piece in pieces) + 20
    kinds = look.relations if look.relations is not None else (*_NAMES, *_FLOW) * (look.weights is None)
    arrows, said = _arrows(look, kinds, pieces, np.where(first < stop, first, -1))
    # Where there is room for the source twice, each copy takes half of the arrows.
    halves = [[name for name in arrows if (name in _FLOW) == flow] for flow in (False, True)]
    panels = []
    for names in halves if all(halves) and 2 * width < WIDTH + 2 * _GUTTER else [list(arrows)]:
        listing = Picture(width, y + 6, [*(arrows[name] for name in names), *shapes], notes + said)
        panels.append(flowed([listing, *[legend({name: str(arrows[name].stroke) for name in names})] * bool(names)]))
    return flowed(panels, 2 * WIDTH)


def _line_pieces(line: str, rows: np.ndarray, spans: np.ndarray, y: float) -> tuple[list[_Piece], bool]:
    """Return the pieces of a line that fit, and whether all did. `spans` count from the line's start."""
    kept = line[: 4 * _COLUMNS]
    owners, inside = np.full(len(kept), -1), (spans[:, 0] < len(kept)) & (spans[:, 1] > 0)
    for row, (start, stop) in zip(rows[inside].tolist(), spans[inside].clip(0).tolist(), strict=True):
        owners[start:stop] = row  # a node comes before those inside it
    pieces, column = [], 0.0
    edges = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(kept)]
    for start, stop in pairwise(edges):
        text = printable(kept[start:stop]).replace("\t", "    ")
        left, column = column + len(text) - len(text.lstrip(" ")), column + cells(text)
        if text.strip(" ") and left < _COLUMNS - 3:
            words = shortened(text.strip(" "), _COLUMNS - 2 - left)
            place = _GUTTER + left * CELL * _SIZE, y, cells(words) * CELL * _SIZE
            pieces.append(_Piece(start, int(owners[start]), words, *place))
    return pieces, column <= _COLUMNS - 3 and kept == line


def _boxes(look: Look, pieces: list[_Piece], first: np.ndarray, stop: np.ndarray) -> list[Outline]:
    if look.weights is None:
        turns = np.cumsum(np.diff([piece.owner for piece in pieces], prepend=-1) != 0)
        colours = [PALE[turn % len(PALE)] for turn in turns.tolist()]
    else:
        shares, size = look.scale.shares(look.weights) / np.maximum(stop - first, 1), len(pieces) + 1
        colours = shades((np.bincount(first, shares, size) - np.bincount(stop, shares, size)).cumsum()[:-1])
    marked = range(0) if look.focus is None else range(first[look.focus], stop[look.focus])
    return [
        Outline(box(x, y + 8, width, 19), colour, INK if index in marked else None, 1.5, 0.9, look.tip(owner))
        for index, ((_, owner, _, x, y, width), colour) in enumerate(zip(pieces, colours, strict=True))
        if owner >= 0
    ]


def _arrows(
    look: Look, names: Sequence[str], pieces: list[_Piece], piece_of: np.ndarray
) -> tuple[dict[str, Outline], list[str]]:
    """Return, by kind, an arrow from each token to the one that it looks at; and a note on them."""
    edges, kinds = np.asarray(look.tokens.edges), np.asarray(look.tokens.relations)
    arrows, left_out = {}, 0
    for turn, name in enumerate(names):
        ends = piece_of[edges[:, kinds == look.names.index(name)]]
        pairs = np.unique(ends[:, (ends >= 0).all(0) & (ends[0] != ends[1])], axis=1).T.tolist()
        reach = _LONGEST_ARROW * _LINE if look.relations is None else np.inf
        drawn = [(a, b) for a, b in pairs if abs(pieces[a].y - pieces[b].y) <= reach][:MOST_ARROWS]
        left_out += len(pairs) - len(drawn)
        if drawn:
            curves = (_arrow(pieces[a], pieces[b], turn, name.endswith("_step")) for a, b in drawn)
            arrows[name] = Outline("".join(curves), stroke=STRONG[turn % len(STRONG)], width=1.2, opacity=0.85)
    note = "An arrow leads from a token to the one that it looks at, such as its definition."
    return arrows, [note] * bool(arrows) + [f"{left_out:,} long or further arrows are left out."] * bool(left_out)


def _arrow(start: _Piece, end: _Piece, turn: int, in_gutter: bool) -> str:
    a, b = (np.array([piece.x + piece.width / 2 + 3 * (turn % 3 - 1), piece.y + 8]) for piece in (start, end))
    if a[1] == b[1]:
        bend = (a + b) / 2 - (0, 11 + 3 * (turn % 3))
    elif in_gutter:
        a, b = (np.array([piece.x - 3, piece.y + 17]) for piece in (start, end))
        bend = np.array([max(min(a[0], b[0]) - 18 - abs(a[1] - b[1]) / 6, 14), (a[1] + b[1]) / 2])
    else:
        (a if a[1] < b[1] else b)[1] += 19  # from the bottom of the upper piece
        bend = (a + b) / 2 + (min(abs(a[1] - b[1]) / 4, 60) * (1 if turn % 2 else -0.5), 0)
    heading = complex(*(b - bend))
    barbs = [complex(*b) - 5 * heading / abs(heading) * np.exp(side * 0.45j) for side in (1, -1)]
    head = polyline([(barbs[0].real, barbs[0].imag), b, (barbs[1].real, barbs[1].imag)])
    return "M{:.1f} {:.1f}Q{:.1f} {:.1f} {:.1f} {:.1f}".format(*a, *bend, *b) + head
