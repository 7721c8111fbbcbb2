"""The one place that calls `tokenizers`, whose 0.x and 1.x lines give the same ids through different calls."""

import json
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from polytoken.tokenizers.text.spec import Spec, merge_pairs


class Engine:
    """Encodes all of a text and nothing else: no template, padding, truncation or special token."""

    def __init__(self, spec: Spec) -> None:
        from tokenizers import Tokenizer

        self._disguise = uuid.uuid4().hex
        self._compiled = hasattr(Tokenizer, "compile")
        try:
            unwanted = dict.fromkeys(("post_processor", "padding", "truncation"))
            tokenizer: Any = Tokenizer.from_str(json.dumps(_disguise_special_tokens(spec, self._disguise) | unwanted))
            self._tokenizer = tokenizer.compile() if self._compiled else tokenizer
        except Exception as error:  # 0.x raises nothing narrower
            raise ValueError(f"not a usable tokenizer.json ({error})") from error

    def encode(self, text: str) -> np.ndarray:
        try:
            encoding = self._tokenizer.encode(text)
        except Exception as error:
            raise ValueError(f"the tokenizer.json cannot encode this text ({error})") from error
        return (np.from_dlpack(encoding.ids_dlpack) if self._compiled else np.array(encoding.ids)).astype(np.int32)

    def encode_short(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of each text as a list, which for a few ids costs less than an array."""
        try:
            return [encoding.ids for encoding in map(self._tokenizer.encode, texts)]
        except Exception as error:
            raise ValueError(f"the tokenizer.json cannot encode this text ({error})") from error

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False).replace(self._disguise, "")


def _disguise_special_tokens(spec: Spec, disguise: str) -> Spec:
    """Give special tokens a spelling that no text holds, and keep their ids.

    The library's `encode_special_tokens` is not enough: a Unigram or word-level model also lists them as
    ordinary pieces, so T5 would still read "</s>" as the end of the text.
    """
    added = spec.get("added_tokens") or []
    names = {token["content"]: token["content"] + disguise for token in added if token["special"]}
    model = dict(spec["model"])
    if isinstance(model["vocab"], list):
        model["vocab"] = [(names.get(piece, piece), score) for piece, score in model["vocab"]]
    else:
        model["vocab"] = {names.get(piece, piece): index for piece, index in model["vocab"].items()}
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        model["merges"] = [pair for pair in merge_pairs(spec) if names.keys().isdisjoint((*pair, "".join(pair)))]
        model["dropout"] = None
    added = [token | {"content": names.get(token["content"], token["content"])} for token in added]
    return spec | {"model": model, "added_tokens": added}
