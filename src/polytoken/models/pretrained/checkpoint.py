"""A published model's files, and what a family's converter makes of them."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from polytoken.files import read_bytes, read_text
from polytoken.models.model import ModelConfig
from polytoken.tokenizers.text import Vocabulary

CONFIG = "config.json"
ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "relu": "relu"}


@dataclass(frozen=True)
class Imported:
    config: ModelConfig  # of one domain
    weights: dict[str, Tensor]
    options: dict[str, Any]  # of that domain's tokenizer


class Checkpoint:
    """Files are fetched on first use, so a model that is refused costs no download of its weights."""

    def __init__(self, fetch: Callable[[str], Path]) -> None:
        self.fetch, self.used = fetch, set[str]()
        self.config = json.loads(read_text(fetch(CONFIG)))

    def json(self, name: str) -> Any:
        """Return the content of a file that a model may lack; then None."""
        try:
            return json.loads(read_text(self.fetch(name)))
        except FileNotFoundError:
            return None

    def require(self, **allowed: Sequence[Any]) -> None:
        """Refuse a configuration that the block cannot express. The first allowed value is a field's default."""
        for field, values in allowed.items():
            if (value := self.config.get(field, values[0])) not in values:
                raise ValueError(f"polytoken's block cannot express {field}={value!r:.80}")

    def vocabulary(self, controls: Sequence[int] | None) -> Vocabulary:
        return Vocabulary(read_bytes(self.fetch("tokenizer.json")), None if controls is None else tuple(controls))

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """By name, without the prefix that a task's head puts before the base model's."""
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            stored = {name: tensor for file in self._weight_files() for name, tensor in load_file(file).items()}
        except SafetensorError as error:
            raise ValueError(f"its weights are damaged ({error})") from error
        old = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
        pattern = r"^(?:model|bert|roberta|dinov2)\.|LayerNorm\.(?:gamma|beta)$"
        return {re.sub(pattern, lambda match: old.get(match[0], ""), name): x for name, x in stored.items()}

    def _weight_files(self) -> list[Path]:
        with suppress(FileNotFoundError):
            if (whole := self.fetch("model.safetensors")).is_file():
                return [whole]
        if (index := self.json("model.safetensors.index.json")) is None:
            raise ValueError("it has no weights in safetensors, and pickled ones are not read")
        return [self.fetch(Path(name).name) for name in sorted(set(index["weight_map"].values()))]

    def take(self, name: str) -> Tensor:
        self.used.add(name)
        return self.tensors[name].to(torch.float32, copy=True)  # the file is mapped, and may be replaced

    def modules(self, names: Mapping[str, str], ours: str = "", theirs: str = "") -> dict[str, Tensor]:
        """Return the weight and any bias of each of our modules, from their modules of `names`, joined by rows."""
        found = {}
        for own, joined in names.items():
            parts = [theirs + part for part in joined.split()]
            for kind in ("weight", "bias")[: 1 + (f"{parts[0]}.bias" in self.tensors)]:
                found[f"{ours}{own}.{kind}"] = torch.cat([self.take(f"{part}.{kind}") for part in parts])
        return found

    def ignore(self, pattern: str) -> None:
        self.used |= set(filter(re.compile(pattern).search, self.tensors))

    def check_all_used(self) -> None:
        if left := sorted(self.tensors.keys() - self.used):
            raise ValueError(f"polytoken's block has no place for its weight {left[0]}")
