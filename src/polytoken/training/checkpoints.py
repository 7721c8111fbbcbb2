"""An unfinished training run on disk: one safetensors file, replaced whole."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from polytoken.datasets.examples import Example
from polytoken.files import written_whole

FORMAT_VERSION = 1
FILE_NAME = "checkpoint.safetensors"
_ANY_NAME = re.compile(r"(?P<partial>\.[\w.]+\.)?checkpoint(-\d+)?\.safetensors")


def fingerprint(settings: Any, examples: Iterable[Example], start: Iterable[Tensor] = ()) -> str:
    """Return a digest of all that decides a run's weights: JSON `settings`, examples and starting weights."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    for weight in start:
        digest.update(weight.numpy(force=True).tobytes())
    for example in examples:
        for value in example.values if example.answer is None else [example.answer]:
            digest.update(np.asarray(value).tobytes())
        for tokens in example.sets:
            digest.update(b"".join(tokens.content_bytes()))
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    fingerprint: str
    member: int = 0  # of an ensemble

    @property
    def path(self) -> Path:
        return self.folder / (f"checkpoint-{self.member}.safetensors" if self.member else FILE_NAME)

    def save(self, state: dict[str, Any]) -> None:
        """Write `state`, which nests dicts, lists, tensors and plain values."""
        from safetensors.torch import save_file

        tensors: dict[str, Tensor] = {}
        header = {"format_version": FORMAT_VERSION, "fingerprint": self.fingerprint, "seconds": state["seconds"]}
        metadata = {"header": json.dumps(header), "state": json.dumps(_without_tensors(state, tensors))}
        with written_whole(self.path) as scratch:
            save_file(tensors, scratch, metadata)
            with scratch.open("r+b") as stream:  # so that a power cut cannot leave the name on an empty file
                os.fsync(stream.fileno())

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, or None if there is none."""
        from safetensors import safe_open

        header = _read_header(self.path)
        if header is None:
            return None
        if header["fingerprint"] != self.fingerprint:
            raise ValueError(f"the unfinished run in {self.folder} had other data or settings, so it cannot be resumed")
        with safe_open(self.path, "pt") as stored:
            return _with_tensors(json.loads(stored.metadata()["state"]), stored)


def seconds_trained(folder: Path) -> float | None:
    """Return the time that went into the unfinished run in `folder`; None if it holds none."""
    headers = [_read_header(path) for path, whole in _files(folder) if whole]
    return sum(header["seconds"] for header in headers if header) if headers else None


def remove_checkpoints(folder: Path) -> None:
    """Delete the checkpoints, and any part of one that a kill left behind."""
    for path, _ in _files(folder):
        path.unlink(missing_ok=True)


def _files(folder: Path) -> list[tuple[Path, bool]]:
    matches = ((path, _ANY_NAME.fullmatch(path.name)) for path in folder.glob("*checkpoint*"))
    return [(path, not match["partial"]) for path, match in matches if match]


def _read_header(path: Path) -> dict[str, Any] | None:
    from safetensors import SafetensorError, safe_open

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
