"""Sketch-and-extrude parts: a token an operation, with its parameters in steps of one grid."""

import json
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from polytoken import files
from polytoken.registry import register
from polytoken.tokenizers.cad import deepcad, program, structure
from polytoken.tokenizers.cad.encoder import OperationEncoder
from polytoken.tokenizers.cad.geometry import Geometry
from polytoken.tokenizers.cad.quantising import quantise
from polytoken.tokenizers.options import whole_number
from polytoken.tokens import TokenSet

MAX_BYTES = 2**26
FEWEST_LEVELS, MOST_LEVELS = 32, 2**16
_KIND_SLOTS = 32  # with room for more operations
_UNITS_ACROSS = 16  # of the distance bias, in a part's longest side


def _id_sizes(levels: int) -> tuple[int, ...]:
    most = max(program.reach(whole_number("levels", levels, FEWEST_LEVELS, MOST_LEVELS)), program.MOST_DEGREES)
    return (_KIND_SLOTS, *[2 * most + 2] * 3)


@register(
    "cad",
    suffixes=(".json", ".cad"),
    id_sizes=lambda options: _id_sizes(options["levels"]),
    feature_shape=(structure.FEATURES,),
    encoder=OperationEncoder,
    axes=3,
    relations=tuple(structure.RELATIONS),
    nearness=tuple(structure.RELATIONS.values()),
)
def cad(x: Any, *, levels: int = 1024) -> TokenSet:
    """Tokenize a part in DeepCAD's JSON layout or in the written form: a dict, a text or the `Path` of a file.

    Args:
        levels: The values that a coordinate may take. The grid is the finest on which the part fits in that many.
    """
    part, origin, source = read(x, whole_number("levels", levels, FEWEST_LEVELS, MOST_LEVELS))
    rows, (low, high), step = part.rows, part.boxes, program.STEPS[part.rows[0, 1]]
    # 0 is blank, and 0, -1, 1, -2 ... follow it, so that an id means the same whatever the levels.
    values = np.where(np.arange(3) < program.COUNTS[part.kind, None], abs(2 * rows[:, 1:] + 0.5) + 0.5, 0)
    edges, kinds = structure.relations(part)
    return TokenSet(
        domain="cad",
        ids=torch.from_numpy(np.column_stack([part.kind, values]).astype(np.int32)),
        features=torch.from_numpy(structure.features(part)),
        positions=torch.from_numpy(structure.positions(part)),
        coords=torch.from_numpy(((low + high) * step / 2).astype(np.float32)),
        origin=torch.from_numpy(origin),
        unit=float((high[0] - low[0]).max()) * step / _UNITS_ACROSS,
        edges=torch.from_numpy(edges),
        relations=torch.from_numpy(kinds),
        source=lambda: torch.from_numpy(source),
        labels=lambda: program.write(rows),
        info={"step_mm": step, "sketches": len(part.sketches), "extrusions": len(part.extrusions)},
    )


def to_text(tokens: TokenSet) -> str:
    """Return the written form of `tokens`, from their ids alone: one operation a line."""
    if not isinstance(tokens, TokenSet) or tokens.domain != "cad" or tokens.ids is None or tokens.ids.shape[1] != 4:
        raise ValueError(f'expected what tokenize("cad", ...) returns, not {tokens!r:.80}')
    ids = tokens.ids.numpy()
    rows = np.column_stack([ids[:, 0], np.where(ids[:, 1:] % 2, 1, -1) * (ids[:, 1:] // 2)])
    steps = rows[rows[:, 0] == program.GRID, 1]
    if ids.min() < 0 or ids[:, 0].max() >= len(program.KINDS) or ((steps < 0) | (steps >= len(program.STEPS))).any():
        raise ValueError("the ids name an operation or a grid that does not exist")
    return "\n".join(program.write(rows)) + "\n"


def read(x: Any, levels: int) -> tuple[Geometry, np.ndarray, np.ndarray]:
    """Return the part in steps, the place of the grid's origin [3] in millimetres, and each row's source."""
    name = str(x) if isinstance(x, PurePath) else "the part"
    if isinstance(x, PurePath):
        x = files.read_text(Path(x), MAX_BYTES)
    if isinstance(x, str):
        if len(x) > MAX_BYTES:
            raise ValueError(f"the text is larger than the limit of {MAX_BYTES >> 20} MiB")
        x = x.removeprefix("\ufeff")
        if not x.lstrip().startswith(("{", "[")):
            rows, lines = program.parse(x, levels)
            return Geometry(rows), np.zeros(3), lines
        try:
            x = json.loads(x)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"not valid JSON: {error}") from error
    if not isinstance(x, Mapping):
        raise ValueError(f"expected one part as a dict, a text or a Path, not {type(x).__name__}")
    rows, source = deepcad.read(x, name)
    return *quantise(rows, levels, name), source
