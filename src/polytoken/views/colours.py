"""Colours that tell tokens apart, or that show a number for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polytoken.tokens import TokenSet
from polytoken.views.picture import Picture
from polytoken.views.shapes import FAINT, Outline, Text, box

PALE = ("#cfe3fa", "#fde2bd", "#cdeccf", "#f8d3e0", "#e0d8f7", "#f5f0b8", "#c6ecec")
STRONG = ("#2a6fbb", "#e07b10", "#2f9e55", "#d13c6b", "#7a5bc7", "#14a3a8", "#a58a00", "#8c5a3c", "#5c6b7a", "#e05fd0")
WARM, COOL, NEUTRAL = (240, 98, 54), (66, 140, 228), (243, 244, 246)
_MOST_LABELS = 50_000  # they are made all at once, which for more would take longer than the drawing


def shades(shares: np.ndarray) -> list[str]:
    """Return a colour for each of `shares`, from blue at -1 to orange at 1. Dark text reads on all of them."""
    shares = np.clip(shares, -1, 1)[:, None]
    mixed = NEUTRAL + abs(shares) * (np.where(shares < 0, COOL, WARM) - NEUTRAL)
    return ["#{:02x}{:02x}{:02x}".format(*row) for row in mixed.round().astype(int).tolist()]


class Scale(NamedTuple):
    """The numbers that get no colour and the fullest."""

    low: float = 0.0
    top: float = 1.0
    signed: bool = False

    @classmethod
    def of(cls, weights: np.ndarray) -> "Scale":
        """Colour starts from the least of positive numbers, since nearly even ones would else all look alike."""
        least, top = float(weights.min()), float(abs(weights).max()) or 1.0
        return cls(least if 0 < least < 0.999 * top else 0.0, top, least < 0)

    def shares(self, weights: np.ndarray) -> np.ndarray:
        return np.clip((weights - self.low) / (self.top - self.low), -self.signed, 1)

    def bar(self) -> Picture:
        steps = shades(np.linspace(-self.signed, 1, 40))
        shapes = [Outline(box(62 + 4 * step, 2, 4.5, 10), colour) for step, colour in enumerate(steps)]
        left = Text(56, 11, f"{-self.top if self.signed else self.low:.3g}", 11, FAINT, "end")
        return Picture(290, 14, [*shapes, left, Text(228, 11, f"{self.top:.3g}", 11, FAINT)])


@dataclass(frozen=True)
class Look:
    """How to show one set's tokens."""

    tokens: TokenSet
    names: Sequence[str]  # of the kinds of relation
    relations: Sequence[str] | None = None  # those to draw; None leaves it to the view
    weights: np.ndarray | None = None  # [N]
    scale: Scale = field(default_factory=Scale)
    focus: int | None = None  # a token to mark
    small: bool = False  # a thumbnail

    def colours(self, rows: np.ndarray, palette: Sequence[str], kinds: np.ndarray | None = None) -> list[str]:
        if self.weights is not None:
            return shades(self.scale.shares(self.weights[rows]))
        return [palette[kind % len(palette)] for kind in (rows if kinds is None else kinds).tolist()]

    def label(self, row: int) -> str:
        labels = self.tokens.labels if len(self.tokens) <= _MOST_LABELS else None
        return f"token {row}" if labels is None else str(labels[row])[:200]

    def tip(self, row: int) -> str:
        if self.small:
            return ""
        return f"{row}: {self.label(row)}" + ("" if self.weights is None else f"\n{self.weights[row]:.3g}")

    def stretch(self, most: int) -> np.ndarray:
        """Return at most `most` tokens in a row: the first, or those around the marked or the weightiest one."""
        count, centre = len(self.tokens), self.focus
        if centre is None:
            centre = 0 if self.weights is None else int(abs(self.weights).argmax())
        start = 0 if centre < most else min(centre - most // 2, count - most)
        return np.arange(start, min(start + most, count))

    def spread(self, most: int) -> np.ndarray:
        """Return about `most` tokens from all over the set, the same each time, with the marked and weightiest."""
        count = len(self.tokens)
        if count <= most:
            return np.arange(count)
        return np.union1d(np.random.default_rng(0).choice(count, most, replace=False), self.stretch(1))

    def left_out(self, rows: np.ndarray) -> list[str]:
        count = len(self.tokens)
        if len(rows) == count:
            return []
        in_a_row = rows[-1] - rows[0] + 1 == len(rows)
        which = f"Tokens {rows[0]:,} to {rows[-1]:,}" if in_a_row else f"{len(rows):,} tokens"
        return [f"{which} of {count:,} are shown; {count - len(rows):,} are left out."]
