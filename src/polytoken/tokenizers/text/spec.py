"""The `tokenizer.json` format: writing one for byte-level merges, and reading the pieces of any."""

import re
from collections.abc import Sequence
from typing import Any

Spec = dict[str, Any]  # a parsed tokenizer.json

# Words (split at camelCase, combining marks kept), single digits, punctuation runs and white space. This is the
# pattern of Mistral's Tekken, letter for letter, because `tokenizers` 1.x has a hand-written matcher for it.
WORD_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_SPLIT = {"type": "Split", "pattern": {"Regex": WORD_PATTERN}, "behavior": "Isolated", "invert": False}
PRE_TOKENIZER = {"type": "Sequence", "pretokenizers": [_SPLIT, _BYTE_LEVEL]}

# The format spells a visible Latin-1 byte as itself, and the others as U+0100 onwards.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_SPELL = {byte: 0x100 + rank for rank, byte in enumerate(_INVISIBLE)}
_UNSPELL = {letter: byte for byte, letter in _SPELL.items()}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def byte_level_spec(merges: Sequence[tuple[bytes, bytes]], *, lowercase: bool) -> Spec:
    """Return the tokenizer whose ids are the 256 bytes and then one for each merge."""
    pieces = [bytes([byte]) for byte in range(256)] + [left + right for left, right in merges]
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"} if lowercase else None,
        "pre_tokenizer": PRE_TOKENIZER,
        "decoder": _BYTE_LEVEL,
        "model": {
            "type": "BPE",
            "vocab": {_spell(piece): index for index, piece in enumerate(pieces)},
            "merges": [[_spell(left), _spell(right)] for left, right in merges],
        },
    }


def is_byte_level(spec: Spec) -> bool:
    return _has_byte_level(spec.get("pre_tokenizer")) or _has_byte_level(spec.get("decoder"))


def read_pieces(spec: Spec) -> list[bytes]:
    """Return the bytes of text that each id stands for."""
    model = spec["model"]
    listed = model["vocab"]
    ids = {piece: index for index, (piece, _) in enumerate(listed)} if isinstance(listed, list) else listed
    if is_byte_level(spec):
        pieces = {index: _unspell(piece) for piece, index in ids.items()}
    else:
        pieces = {index: _unmark(piece, model) for piece, index in ids.items()}
    pieces |= {token["id"]: token["content"].encode() for token in spec.get("added_tokens") or []}
    if min(pieces) < 0 or max(pieces) > 2 * len(pieces) + 2**16:
        raise ValueError("its ids are not numbered from 0")
    return [pieces.get(index, b"") for index in range(max(pieces) + 1)]


def merge_pairs(spec: Spec) -> list[Sequence[str]]:
    """Return the pieces that a BPE model joins; none for any other model."""
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in spec["model"].get("merges", ())]


def template(spec: Spec) -> tuple[list[int], list[int]]:
    """Return the ids that the tokenizer puts before and after a text."""
    outer = spec.get("post_processor") or {}
    for step in outer.get("processors", [outer]):
        if "cls" in step:
            return [step["cls"][1]], [step["sep"][1]]
        if "single" in step:
            names = [part.get("SpecialToken", {}).get("id") for part in step["single"]]
            sides = names[: names.index(None)], names[names.index(None) + 1 :]
            before, after = ([id for name in side for id in step["special_tokens"][name]["ids"]] for side in sides)
            return before, after
    return [], []


def unknown_id(spec: Spec) -> int | None:
    """Return the id that stands for text which has no piece, if there is one."""
    model = spec["model"]
    return model.get("unk_id") if isinstance(model["vocab"], list) else model["vocab"].get(model.get("unk_token"))


def _has_byte_level(step: Spec | None) -> bool:
    if step is None:
        return False
    inner = step.get("pretokenizers") or step.get("decoders") or []
    return step["type"] == "ByteLevel" or any(map(_has_byte_level, inner))


def _spell(piece: bytes) -> str:
    return piece.decode("latin-1").translate(_SPELL)


def _unspell(piece: str) -> bytes:
    try:
        return piece.translate(_UNSPELL).encode("latin-1")
    except UnicodeEncodeError:  # a special token, which is listed as it is written
        return piece.encode()


def _unmark(piece: str, model: Spec) -> bytes:
    if model.get("byte_fallback") and (match := _FALLBACK_BYTE.fullmatch(piece)):
        return bytes.fromhex(match[1])
    piece = piece.removeprefix(model.get("continuing_subword_prefix") or "") or piece
    return piece.removesuffix(model.get("end_of_word_suffix") or "").replace("▁", " ").encode()
