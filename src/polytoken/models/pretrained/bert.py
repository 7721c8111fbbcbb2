"""BERT-shaped text encoders, also as sentence-transformers publishes them."""

from dataclasses import replace
from pathlib import PurePosixPath

from polytoken.layers.config import BackboneConfig
from polytoken.models.model import ModelConfig
from polytoken.models.pretrained.checkpoint import ACTIVATIONS, Checkpoint, Imported
from polytoken.registry import get_domain
from polytoken.tokenizers.text.spec import template

_BLOCK = {
    "attention.qkv": "attention.self.query attention.self.key attention.self.value",
    "attention.out": "attention.output.dense",
    "feed_forward_norm": "attention.output.LayerNorm",
    "feed_forward.up": "intermediate.dense",
    "feed_forward.out": "output.dense",
}
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "first"}


def convert(checkpoint: Checkpoint) -> Imported:
    given = checkpoint.config
    checkpoint.require(hidden_act=list(ACTIVATIONS), position_embedding_type=["absolute", None], is_decoder=[False])
    pooling, unit_length = _pooling(checkpoint)
    skipped = 0 if given["model_type"] == "bert" else given["pad_token_id"] + 1  # RoBERTa counts from past its padding
    places = given["max_position_embeddings"] - skipped
    spec = checkpoint.json("tokenizer.json") or {}
    before, after = template(spec)
    if len(before) != 1 or len(after) != 1:
        raise ValueError("it needs a tokenizer.json that puts one mark at each end of a text")
    mask = next((token["id"] for token in spec["added_tokens"] if "mask" in token["content"].lower()), after[0])
    options = {"vocab": checkpoint.vocabulary([*before, *after, mask, *after]), "marks": "both", "limit": places}
    backbone = BackboneConfig(
        depth=given["num_hidden_layers"],
        width=given["hidden_size"],
        heads=given["num_attention_heads"],
        hidden=given["intermediate_size"],
        rope=False,
        norm="layer",
        norm_eps=given.get("layer_norm_eps", 1e-12),
        post_norm=True,
        activation=ACTIVATIONS[given.get("hidden_act", "gelu")],
        linear_bias=True,
    )
    table, place, kind = (
        checkpoint.take(f"embeddings.{x}_embeddings.weight") for x in ("word", "position", "token_type")
    )
    weights = {"encoders.0.table": table[: options["vocab"].size], "encoders.0.places": place[skipped:] + kind[0]}
    weights["mask"] = table[mask].clone()
    # Each norm of ours comes before a branch, so theirs after a layer is ours at the start of the next.
    norm = "embeddings.LayerNorm"
    for layer in range(backbone.depth):
        weights |= checkpoint.modules({f"backbone.blocks.{layer}.attention_norm": norm})
        weights |= checkpoint.modules(_BLOCK, f"backbone.blocks.{layer}.", f"encoder.layer.{layer}.")
        norm = f"encoder.layer.{layer}.output.LayerNorm"
    weights |= checkpoint.modules({"backbone.norm": norm})
    checkpoint.ignore(r"^(pooler|cls|lm_head|classifier|qa_outputs)\.|_ids$")
    layouts = {"text": replace(get_domain("text").layout(options), places=places)}
    config = ModelConfig(
        backbone=backbone, layouts=layouts, pooling=pooling, unit_length=unit_length, pretrained=("text",)
    )
    return Imported(config, weights, options)


def _pooling(checkpoint: Checkpoint) -> tuple[str, bool]:
    """Return how a sentence model makes one vector, and whether of unit length."""
    pooling, unit_length = "mean", False
    for module in checkpoint.json("modules.json") or ():
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            given = checkpoint.json(f"{PurePosixPath(module['path']).name}/config.json")
            modes = [name for name, on in given.items() if name.startswith("pooling_mode") and on]
            if len(modes) != 1 or modes[0] not in _POOLINGS:
                raise ValueError(f"polytoken cannot express its pooling, {' and '.join(modes)}")
            pooling = _POOLINGS[modes[0]]
        elif kind not in ("Transformer", "Normalize"):
            raise ValueError(f"polytoken cannot express its module {kind}")
        unit_length |= kind == "Normalize"
    return pooling, unit_length
