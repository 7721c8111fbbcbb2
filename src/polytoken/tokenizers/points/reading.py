"""Any supported input -> a `Shape`."""

from pathlib import Path, PurePath
from typing import Any

import numpy as np

from polytoken import files
from polytoken.tokenizers.points.shape import Shape


def read(x: Any) -> Shape:
    if isinstance(x, str | PurePath):
        import trimesh

        if files.suffix(Path(x)) == ".npy":
            return read(np.load(x))
        mesh = trimesh.load(x, force="mesh", process=False)
        return Shape(np.asarray(mesh.vertices), faces=np.asarray(mesh.faces))
    return Shape(np.asarray(x, np.float64)[:, :3])
