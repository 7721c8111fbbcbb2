"""An unfinished training run on disk: one safetensors file, replaced whole."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from polytoken.datasets.examples import Example
from polytoken.files import written_whole

FORMAT_VERSION = 1
FILE_NAME = "checkpoint.safetensors"


def fingerprint(settings: Any, examples: Iterable[Example]) -> str:
    """Return a digest of all that decides a run's weights: `settings`, which JSON can hold, and its examples."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    for example in examples:
        digest.update(example.values.tobytes())
        for t in example.sets:
            for part in (t.ids, t.features, t.positions, t.coords, t.edges, t.relations):
                digest.update(b"|" if part is None else part.numpy().tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    fingerprint: str

    def save(self, state: dict[str, Any]) -> None:
        """Write `state`, which nests dicts, lists, tensors and plain values."""
        from safetensors.torch import save_file

        tensors: dict[str, Tensor] = {}
        header = {"format_version": FORMAT_VERSION, "fingerprint": self.fingerprint, "seconds": state["seconds"]}
        metadata = {"header": json.dumps(header), "state": json.dumps(_without_tensors(state, tensors))}
        with written_whole(self.folder / FILE_NAME) as scratch:
            save_file(tensors, scratch, metadata)
            with scratch.open("r+b") as stream:  # so that a power cut cannot leave the name on an empty file
                os.fsync(stream.fileno())

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, or None if there is none."""
        from safetensors import safe_open

        header = read_header(self.folder)
        if header is None:
            return None
        if header["fingerprint"] != self.fingerprint:
            raise ValueError(f"the unfinished run in {self.folder} had other data or settings, so it cannot be resumed")
        with safe_open(self.folder / FILE_NAME, "pt") as stored:
            return _with_tensors(json.loads(stored.metadata()["state"]), stored)

    def remove(self) -> None:
        """Delete the checkpoint, and any part of one that a kill left behind."""
        for path in (self.folder / FILE_NAME, *self.folder.glob(f".*.{FILE_NAME}")):
            path.unlink(missing_ok=True)


def read_header(folder: Path) -> dict[str, Any] | None:
    """Return the fingerprint and the seconds of training of the checkpoint in `folder`, if it has one."""
    from safetensors import SafetensorError, safe_open

    path = folder / FILE_NAME
    if not path.is_file():
        return None
    try:
        with safe_open(path, "pt") as stored:
            header = json.loads(stored.metadata()["header"])
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged; delete it to start again") from error
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a later polytoken; upgrade it")
    return header


def _without_tensors(tree: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(tree, Tensor):
        name = str(len(tensors))
        tensors[name] = tree.detach().cpu().contiguous()
        return {"tensor": name}
    if isinstance(tree, dict):  # as pairs, since JSON would turn an optimiser's whole-number keys into text
        return {"dict": [[key, _without_tensors(value, tensors)] for key, value in tree.items()]}
    return [_without_tensors(item, tensors) for item in tree] if isinstance(tree, list | tuple) else tree


def _with_tensors(tree: Any, stored: Any) -> Any:
    if isinstance(tree, dict) and "tensor" in tree:
        return stored.get_tensor(tree["tensor"]).clone()  # the file is about to be replaced
    if isinstance(tree, dict):
        return {key: _with_tensors(value, stored) for key, value in tree["dict"]}
    return [_with_tensors(item, stored) for item in tree] if isinstance(tree, list) else tree
