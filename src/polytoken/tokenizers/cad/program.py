"""A part as rows of (kind, a, b, c), one an operation, and the written form of those rows."""

import re

import numpy as np

# Append-only: a name's place is its id in every trained model.
PARAMETERS = {
    "grid": ("STEP",),
    "sketch": ("TILT", "TURN", "HEIGHT"),
    "outline": (),
    "hole": (),
    "line": ("X", "Y"),
    "arc": ("X", "Y", "SWEEP"),
    "circle": ("X", "Y", "RADIUS"),
    **dict.fromkeys(("new", "join", "cut", "intersect"), ("SKETCH", "FROM", "TO")),
}
KINDS = tuple(PARAMETERS)
GRID, SKETCH, OUTLINE, HOLE, LINE, ARC, CIRCLE, NEW, JOIN, CUT, INTERSECT = range(len(KINDS))
COUNTS = np.array([len(names) for names in PARAMETERS.values()])
IS_LENGTH = np.array(
    [
        [name in ("X", "Y", "RADIUS", "HEIGHT", "FROM", "TO") for name in (*names, "", "", "")[:3]]
        for names in PARAMETERS.values()
    ]
)  # [kinds, 3]

# In millimetres. With these, a part that was drawn in round numbers lies exactly on its grid.
STEPS = tuple(float(f"{digit}e{power}") for power in range(-6, 7) for digit in (1, 2, 5))
MOST_DEGREES = 359
MAX_OPERATIONS = 20_000

_CURVES, _EXTRUSIONS = (LINE, ARC, CIRCLE), (NEW, JOIN, CUT, INTERSECT)
_AFTER_A_LOOP = (OUTLINE, HOLE, SKETCH, *_EXTRUSIONS)
_MAY_FOLLOW: dict[int, tuple[int, ...]] = {
    GRID: (SKETCH,),
    SKETCH: (OUTLINE,),
    **dict.fromkeys((OUTLINE, HOLE), _CURVES),
    **dict.fromkeys((LINE, ARC), (LINE, ARC, *_AFTER_A_LOOP)),
    CIRCLE: _AFTER_A_LOOP,
    **dict.fromkeys(_EXTRUSIONS, (SKETCH, *_EXTRUSIONS)),
}
_WHOLE = re.compile(r"[-+]?[0-9]{1,9}")


def reach(levels: int) -> int:
    """Return the most steps that a place may lie from the centre."""
    return (levels - 1) // 2


def check_count(count: int) -> None:
    if count > MAX_OPERATIONS:
        raise ValueError(f"the part has more operations than the limit of {MAX_OPERATIONS:,}")


def write(rows: np.ndarray) -> list[str]:
    return [
        f"grid {STEPS[values[0]]:g}" if kind == GRID else " ".join([KINDS[kind], *map(str, values[: COUNTS[kind]])])
        for kind, *values in rows.tolist()
    ]


def parse(text: str, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows [N, 4] of the written form, and each one's line from 0 [N]; -1 for a grid that is implied."""
    rows, lines, sketches = [[GRID, STEPS.index(1), 0, 0]], [-1], 0
    for index, line in enumerate(text.splitlines()):
        if not (words := line.partition("#")[0].lower().split(maxsplit=4)):
            continue
        try:
            row = _row(words, sketches, levels)
            if row[0] == GRID and lines == [-1]:
                rows, lines = [], []
            elif row[0] not in (allowed := _MAY_FOLLOW[rows[-1][0]]):
                raise ValueError(f"is out of place: expected {' or '.join(KINDS[kind] for kind in allowed)}")
        except ValueError as error:
            raise ValueError(f"line {index + 1}, {line.strip()[:60]!r}, {error}") from error
        rows.append(row)
        lines.append(index)
        sketches += row[0] == SKETCH
        check_count(len(rows))
    if rows[-1][0] not in _EXTRUSIONS:
        raise ValueError("the last operation must be new, join, cut or intersect" if sketches else "holds no sketch")
    return np.array(rows), np.array(lines)


def _row(words: list[str], sketches: int, levels: int) -> list[int]:
    name, *numbers = words
    if name not in PARAMETERS:
        hint = (
            "give a file as a Path" if re.search(r"\.(json|cad)(\.gz)?$", name) else f"choose from {', '.join(KINDS)}"
        )
        raise ValueError(f"is no operation; {hint}")
    kind = KINDS.index(name)
    if len(numbers) != COUNTS[kind] or not (kind == GRID or all(map(_WHOLE.fullmatch, numbers))):
        raise ValueError(f"must be {' '.join([name, *PARAMETERS[name]])!r}{', in whole numbers' * (kind > GRID)}")
    if kind == GRID:
        if not re.fullmatch(r"[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?", numbers[0]) or float(numbers[0]) not in STEPS:
            raise ValueError("needs a step of 1, 2 or 5 times a power of ten, from 1e-06 to 5e+06 mm")
        return [GRID, STEPS.index(float(numbers[0])), 0, 0]
    a, b, c = values = [*map(int, numbers), 0, 0, 0][:3]
    for value, is_length in zip(values, IS_LENGTH[kind], strict=True):
        if is_length and abs(value) > reach(levels):
            raise ValueError(f"goes past ±{reach(levels):,}, the most that levels={levels} holds")
        if not is_length and abs(value) > MOST_DEGREES:
            raise ValueError(f"has an angle or a count past {MOST_DEGREES}")
    if (kind == ARC and c == 0) or (kind == CIRCLE and c <= 0):
        raise ValueError("needs a sweep other than 0" if kind == ARC else "needs a positive radius")
    if kind in _EXTRUSIONS and not (1 <= a <= sketches and b < c):
        raise ValueError("needs FROM below TO" if b >= c else f"counts {a} sketches back, and there are {sketches}")
    return [kind, *values]
