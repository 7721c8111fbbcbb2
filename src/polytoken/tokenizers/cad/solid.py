"""From tokens back to a solid."""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from polytoken import files
from polytoken.tokenizers.cad.geometry import Geometry
from polytoken.tokenizers.cad.program import ARC, CIRCLE, KINDS, OUTLINE, STEPS, parse
from polytoken.tokenizers.cad.tokenizer import MOST_LEVELS, read, to_text
from polytoken.tokens import TokenSet

MAX_SWEPT_CURVES = 100_000
CHECK_SECONDS = 20.0


@dataclass(frozen=True)
class Solid:
    shape: Any = field(repr=False)  # OpenCascade's TopoDS_Shape, in millimetres
    volume: float  # in cubic millimetres
    bodies: int  # pieces that are not joined to each other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a STEP or a binary STL file, as the name's ending says."""
        from polytoken.tokenizers.cad import kernel

        path = files.as_path(path)
        writers = {".step": kernel.write_step, ".stp": kernel.write_step, ".stl": kernel.write_stl}
        if path.suffix.lower() not in writers:
            raise ValueError(f"{path}: the name must end in one of {', '.join(writers)}")
        files.check_writable(path)
        with files.written_whole(path) as scratch:
            if not writers[path.suffix.lower()](self.shape, str(scratch)):
                raise OSError(f"cannot write {path}")


def need_kernel() -> None:
    if find_spec("OCP") is None:
        raise ModuleNotFoundError('making a solid needs OpenCascade: pip install ".[cad]"')


def to_solid(tokens: TokenSet) -> Solid:
    """Build what the ids of `tokens` describe, at the size and in the place of the part that they came from."""
    part = Geometry(parse(to_text(tokens), MOST_LEVELS)[0])
    need_kernel()
    from polytoken.tokenizers.cad import kernel

    origin = [0, 0, 0] if tokens.origin is None else tokens.origin.tolist()
    shape = kernel.finished(kernel.build(_extrusions(part)), STEPS[part.rows[0, 1]], origin)
    return Solid(shape, kernel.volume(shape), kernel.bodies(shape))


def is_one_solid(text: str) -> bool:
    """Return whether a part's text makes one closed, valid solid with a volume, within `CHECK_SECONDS`."""
    need_kernel()
    try:
        extrusions = _extrusions(read(text, MOST_LEVELS)[0])
    except ValueError:
        return False
    return _JUDGE.ask(extrusions)


class _Judge:
    """The kernel in a process of its own, since degenerate geometry can crash it or keep it busy for ever."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.process: Any = None

    def ask(self, extrusions: list[dict[str, Any]]) -> bool:
        with self.lock:
            answer = b""
            try:
                if self.process is None or self.process.poll() is not None:
                    self._start()
                with suppress(BrokenPipeError):
                    self.process.stdin.write(json.dumps([CHECK_SECONDS, extrusions]).encode() + b"\n")
                    self.process.stdin.flush()
                    answer = self.process.stdout.readline()
            finally:
                if not answer:  # also after Ctrl-C, or the next question would get this one's answer
                    self.stop()
            return answer.strip() == b"True"

    def _start(self) -> None:
        self.stop()
        command = [sys.executable, "-P", str(Path(__file__).with_name("kernel.py"))]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        if self.process.stdout.readline().strip() != b"ready":
            raise OSError(f"OpenCascade did not start; to see why, run: {' '.join(command)}")

    def stop(self) -> None:
        process, self.process = self.process, None
        if process is not None:
            process.kill()
            process.communicate()


_JUDGE = _Judge()
atexit.register(_JUDGE.stop)
if hasattr(os, "register_at_fork"):  # a forked process must not share the pipes
    os.register_at_fork(after_in_child=lambda: _Judge.__init__(_JUDGE))


def _extrusions(part: Geometry) -> list[dict[str, Any]]:
    """Return what `kernel.build` takes, in steps."""
    sketch_of = part.sketch[part.loops]
    if np.bincount(sketch_of[part.loop])[part.sketch[part.extrusions]].sum() > MAX_SWEPT_CURVES:
        raise ValueError(f"the part's extrusions sweep more curves in all than the limit of {MAX_SWEPT_CURVES:,}")
    found = []
    for row in part.extrusions:
        kind, _, low, high = part.rows[row].tolist()
        profiles: list[list[Any]] = []
        for loop in np.flatnonzero(sketch_of == part.sketch[row]).tolist():
            if part.kind[part.loops[loop]] == OUTLINE:
                profiles.append([])
            profiles[-1].append(_loop(part, loop, low))
        normal = part.frame[row, 2].tolist()
        found.append({"operation": KINDS[kind], "normal": normal, "depth": high - low, "profiles": profiles})
    return found


def _loop(part: Geometry, loop: int, height: int) -> list[list[list[float]]]:
    """Return a loop's curves at `height`, anticlockwise and without those of no length; none if it has no area."""
    own = slice(part.firsts[loop], part.previous[part.firsts[loop]] + 1)
    kinds, flat = part.kind[part.curves[own]], np.stack([part.start[own], part.points[own, 4], part.end[own]], 1)
    points = np.stack(np.broadcast_arrays(flat.real, flat.imag, height), -1) @ part.frame[part.loops[loop]]
    if kinds[0] == CIRCLE:
        return [[[*points[0, 0].tolist(), float(part.radius[own][0])]]]
    way = 1 if part.areas[loop] > 0 else -1
    kept = (flat[:, 0] != flat[:, 2]) & (abs(part.areas[loop]) > 1e-6)
    curves = zip(points[kept].tolist(), kinds[kept], strict=True)
    return [three[:: way if kind == ARC else 2 * way] for three, kind in curves][::way]
