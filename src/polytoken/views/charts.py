"""Lines, a parity plot and a shaded table, drawn without a plotting library so that a report costs no import."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polytoken.views.colours import STRONG, shades
from polytoken.views.lettering import cells, shortened
from polytoken.views.picture import Picture
from polytoken.views.shapes import FAINT, RULE, Outline, Shape, Text, box, dots, polyline

MOST_DOTS = 2000
_LEFT, _TOP, _RIGHT, _BOTTOM = 56, 26, 16, 38


@dataclass(frozen=True)
class Axes:
    width: float
    height: float
    x: tuple[float, float]
    y: tuple[float, float]

    def at(self, x: Any, y: Any) -> np.ndarray:
        across = np.interp(x, self.x, (_LEFT, self.width - _RIGHT))
        return np.column_stack(np.broadcast_arrays(across, np.interp(y, self.y, (self.height - _BOTTOM, _TOP))))

    def picture(self, title: str, x_title: str, marks: Sequence[Shape], notes: Sequence[str] = ()) -> Picture:
        shapes: list[Shape] = [Text(_LEFT, 14, shortened(title, (self.width - _LEFT) / 7), 13)]
        for value, name in _ticks(*self.y, self.height / 32):
            ends = self.at(self.x, value)
            shapes += [Outline(polyline(ends), stroke=RULE), Text(_LEFT - 6, ends[0, 1] + 4, name, 11, FAINT, "end")]
        for value, name in _ticks(*self.x, self.width / 56):
            ((x, y),) = self.at(value, self.y[0])
            shapes += [
                Outline(polyline([(x, y), (x, y + 4)]), stroke=FAINT),
                Text(x, y + 16, name, 11, FAINT, "middle"),
            ]
        shapes.append(Outline(polyline(self.at(self.x, self.y[0])), stroke=FAINT))
        shapes.append(Text((_LEFT + self.width - _RIGHT) / 2, self.height - 5, x_title, 11, FAINT, "middle"))
        return Picture(self.width, self.height, [*shapes, *marks], notes)


def limits(values: Any, margin: float = 0.06) -> tuple[float, float]:
    finite = np.asarray(values, np.float64)[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    room = (high - low) * margin if high - low > 1e-12 * abs(high) else abs(high) / 10 or 1
    return float(low - room), float(high + room)


def _ticks(low: float, high: float, most: float) -> list[tuple[float, str]]:
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(size * power for size in (1, 2, 5, 10) if (high - low) / (size * power) <= most)
    digits = max(math.ceil(math.log10(max(abs(low), abs(high)) / step)) + 1, 5)
    return [(n * step, f"{n * step:.{digits}g}") for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def curve(title: str, steps: Any, values: Any, kept: int, baseline: float | None = None) -> Picture:
    """Draw a score over the steps of training, with a ring at the step `kept`."""
    steps, values = np.asarray(steps, np.float64), np.asarray(values, np.float64)
    steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
    axes = Axes(300, 200, (0, max(steps.max(initial=0), 3) * 1.03), limits([*values, *[baseline] * bool(baseline)]))
    points, marks = axes.at(steps, values), list[Shape]()
    if baseline:
        ends = axes.at(axes.x, baseline)
        marks += [
            Outline(polyline(ends), stroke=STRONG[1]),
            Text(ends[1, 0], ends[1, 1] - 4, "baseline", 11, STRONG[1], "end"),
        ]
    marks += [Outline(polyline(points), stroke=STRONG[0], width=1.8)] * (len(points) > 1)
    marks += [dots(points[steps == kept], STRONG[0], 13), dots(points[steps == kept], "#ffffff", 10)]
    marks += [dots(point, STRONG[0], 5, tip=f"{value:.4g}") for point, value in zip(points, values, strict=True)]
    return axes.picture(title, "step", marks)


def lines(title: str, x_title: str, x: np.ndarray, ys: Sequence[tuple[str, Any]], span: tuple[float, float]) -> Picture:
    """Draw each of `ys`, a colour and its values."""
    axes = Axes(280, 180, (x[0], x[-1]), span)
    return axes.picture(title, x_title, [Outline(polyline(axes.at(x, y)), None, key, 1.6) for key, y in ys])


def parity(truth: np.ndarray, predicted: np.ndarray) -> Picture:
    """Draw predictions against true values. Of many, the worst are always among those drawn."""
    rows, notes = np.flatnonzero(np.isfinite(predicted)), []
    if len(rows) > MOST_DOTS:
        worst = rows[np.argsort(-abs(predicted - truth)[rows])[:20]]
        rows = np.union1d(np.random.default_rng(0).choice(rows, MOST_DOTS - len(worst), replace=False), worst)
    if len(rows) < len(truth):
        notes.append(f"{len(rows):,} of {len(truth):,} values are shown, the worst among them.")
    span = limits(np.concatenate([truth[rows], predicted[rows]]))
    axes = Axes(420, 412, span, span)
    marks = [dots(point, STRONG[0], 6, 0.55) for point in axes.at(truth[rows], predicted[rows])]
    return axes.picture("predicted", "true", [Outline(polyline(axes.at(span, span)), stroke=FAINT), *marks], notes)


def shaded_table(
    rows: Sequence[str], columns: Sequence[str], shares: np.ndarray, texts: Sequence[Sequence[str]], side: float
) -> Picture:
    """Draw cells `side` wide, coloured by `shares` from -1 to 1. A text too wide for its cell is left to its tip."""
    names = [shortened(name, 32) for name in rows]
    left, top, height = 10 + 7 * max(map(cells, names)), 18, 24
    shapes: list[Shape] = [
        Text(left + (place + 0.5) * side, 12, name, 11, FAINT, "middle")
        for place, name in enumerate(columns)
        if 6 * cells(name) <= side
    ]
    for row, name in enumerate(names):
        y = top + row * height
        shapes.append(Text(left - 8, y + 16, name, 12, anchor="end"))
        for place, (colour, text) in enumerate(zip(shades(shares[row]), texts[row], strict=True)):
            shapes.append(Outline(box(left + place * side, y, side - 1, height - 1), colour, tip=text))
            if text and 6 * len(text) <= side:
                shapes.append(Text(left + (place + 0.5) * side, y + 16, text, 11, anchor="middle"))
    return Picture(left + side * len(columns), top + height * len(rows), shapes)
