"""The digest that tells whether two runs give the same vectors."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import torch

from polytoken.registry import get_domain
from polytoken.run import Run
from polytoken.tokenizers.text import Vocabulary


def fingerprint(run: Run) -> str:
    """Return a digest of the weights, the configuration and the way inputs are read.

    Memories on disk hold it, so it must never change for a saved run. Whatever is at its default is left out, which
    lets a later version add fields and options.
    """
    reader, weights = run.reader, sorted(run.model.state_dict().items())
    description = {
        "config": run.model.config,
        "domains": [spec.domain for spec in reader.inputs],
        "options": {name: _changed(own, get_domain(name).defaults) for name, own in reader.options.items()},
        "habits": reader.habits,
        "weights": [(name, str(weight.dtype), weight.shape) for name, weight in weights],
    }
    digest = hashlib.sha256(_spelt(description).encode())
    for _, weight in weights:
        digest.update(weight.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _spelt(value: Any) -> str:
    """Return JSON, in which a tuple equals the list that loading a run makes of it."""
    return json.dumps(value, sort_keys=True, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, Vocabulary):
        return hashlib.sha256(value.tokenizer_json).hexdigest(), value.controls
    if not is_dataclass(value):
        raise ValueError(f"a memory keeps a copy of its run, and {value!r:.80} cannot be saved with one")
    defaults = {own.name: own.default for own in fields(value) if own.default is not MISSING}
    defaults |= {own.name: own.default_factory() for own in fields(value) if own.default_factory is not MISSING}
    return _changed({own.name: getattr(value, own.name) for own in fields(value)}, defaults)


def _changed(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {name: own for name, own in values.items() if name not in defaults or _spelt(own) != _spelt(defaults[name])}
