"""Llama-shaped language models."""

from typing import Any

from torch import Tensor

from polytoken.layers.config import BackboneConfig
from polytoken.models.model import ModelConfig
from polytoken.models.pretrained.checkpoint import Checkpoint, Imported
from polytoken.registry import get_domain
from polytoken.tokenizers.text.spec import template

_BLOCK = {
    "attention_norm": "input_layernorm",
    "attention.qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    "attention.out": "self_attn.o_proj",
    "feed_forward_norm": "post_attention_layernorm",
    "feed_forward.gate": "mlp.gate_proj",
    "feed_forward.up": "mlp.up_proj",
    "feed_forward.out": "mlp.down_proj",
}


def convert(checkpoint: Checkpoint) -> Imported:
    given = checkpoint.config
    rope = given.get("rope_parameters") or {}
    given |= {"rope_type": rope.get("rope_type", "default")}
    given |= {"sliding_window": given.get("sliding_window") if given.get("use_sliding_window", True) else None}
    checkpoint.require(
        hidden_act=["silu"],
        rope_scaling=[None],
        rope_type=["default"],
        sliding_window=[None],
        quantization_config=[None],
        head_dim=[None, given["hidden_size"] // given["num_attention_heads"]],
    )
    options = _text_options(checkpoint)
    backbone = BackboneConfig(
        depth=given["num_hidden_layers"],
        width=given["hidden_size"],
        heads=given["num_attention_heads"],
        kv_heads=given.get("num_key_value_heads"),
        hidden=given["intermediate_size"],
        rope_base=float(rope.get("rope_theta") or given.get("rope_theta", 10_000)),
        norm_eps=given.get("rms_norm_eps", 1e-6),
        linear_bias=any(name.endswith("_proj.bias") for name in checkpoint.tensors),
    )
    size, tied = options["vocab"].size, given.get("tie_word_embeddings", False)
    weights = checkpoint.modules({"backbone.norm": "norm"})
    weights["encoders.0.table"] = checkpoint.take("embed_tokens.weight")[:size]  # tables are often padded
    if not tied:
        weights["output_table"] = checkpoint.take("lm_head.weight")[:size]
    checkpoint.ignore(r"^lm_head\.weight$|inv_freq$")
    for layer in range(backbone.depth):
        for name, x in checkpoint.modules(_BLOCK, f"backbone.blocks.{layer}.", f"layers.{layer}.").items():
            weights[name] = _paired(x, backbone) if ".qkv." in name else x
    layouts = {"text": get_domain("text").layout(options)}
    config = ModelConfig(backbone=backbone, layouts=layouts, causal=True, untied=not tied, pretrained=("text",))
    return Imported(config, weights, options)


def _text_options(checkpoint: Checkpoint) -> dict[str, Any]:
    named = checkpoint.config | (checkpoint.json("generation_config.json") or {})
    end, *others = named["eos_token_id"] if isinstance(named["eos_token_id"], list) else [named["eos_token_id"]]
    before, after = template(checkpoint.json("tokenizer.json") or {})
    if len(before) > 1 or after:
        raise ValueError("its tokenizer adds more than one mark to a text")
    start = before[0] if before else end if named.get("bos_token_id") is None else named["bos_token_id"]
    return {
        "vocab": checkpoint.vocabulary([start, end, end, end, *others]),
        "marks": "start" if before else "none",
        "limit": checkpoint.config["max_position_embeddings"],
    }


def _paired(qkv: Tensor, backbone: BackboneConfig) -> Tensor:
    """Their RoPE turns channel i with i + K / 2, and ours with its neighbour, so queries and keys are reordered."""
    turned = qkv[: (backbone.heads + backbone.key_heads) * backbone.head_width]
    turned.copy_(turned.unflatten(0, (-1, 2, backbone.head_width // 2)).transpose(1, 2).flatten(0, 2).clone())
    return qkv
