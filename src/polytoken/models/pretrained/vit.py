"""Vision Transformers: timm's ViT and DeiT, and DINOv2 from timm or in its own layout."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from polytoken.layers.config import BackboneConfig
from polytoken.models.model import ModelConfig
from polytoken.models.pretrained.checkpoint import Checkpoint, Imported
from polytoken.registry import get_domain

_TIMM_NAME = re.compile(r"(vit|deit)_(tiny|small|base|large)_patch\d+_(\d+|dinov2)")
_HEAD_WIDTH = 64  # in all of those
_BICUBIC = 3
_SHARED = {
    "attention_norm": "norm1",
    "feed_forward_norm": "norm2",
    "feed_forward.up": "mlp.fc1",
    "feed_forward.out": "mlp.fc2",
}
_TIMM_BLOCK = _SHARED | {"attention.qkv": "attn.qkv", "attention.out": "attn.proj"}
_DINOV2_BLOCK = _SHARED | {
    "attention.qkv": "attention.attention.query attention.attention.key attention.attention.value",
    "attention.out": "attention.output.dense",
}


def convert_timm(checkpoint: Checkpoint) -> Imported:
    given, reading = checkpoint.config, checkpoint.config["pretrained_cfg"]
    if not _TIMM_NAME.fullmatch(given["architecture"]):
        raise ValueError(f"its architecture {given['architecture']!r} is not one of timm's plain ViTs")
    given |= reading
    checkpoint.require(global_pool=["token"], interpolation=["bicubic"], crop_mode=["center"], model_args=[None])
    take, side = checkpoint.take, reading["input_size"][1]
    weights = checkpoint.modules({"backbone.norm": "norm", "encoders.0.linear": "patch_embed.proj"})
    weights |= _blocks(checkpoint, _TIMM_BLOCK, "blocks.{}.", "ls{}.gamma")
    weights |= checkpoint.modules({"heads.0": "head"}) if "head.weight" in checkpoint.tensors else {}
    sides, heads = (side, math.floor(side / reading["crop_pct"])), len(take("norm.weight")) // _HEAD_WIDTH
    return _assemble(weights, take("cls_token"), take("pos_embed"), sides, reading["mean"], reading["std"], heads, 1e-6)


def convert_dinov2(checkpoint: Checkpoint) -> Imported:
    given, reading = checkpoint.config, checkpoint.json("preprocessor_config.json")
    if reading is None:
        raise ValueError("it has no preprocessor_config.json")
    given |= reading
    always = dict.fromkeys(("do_resize", "do_center_crop", "do_normalize"), (True,))
    checkpoint.require(hidden_act=["gelu"], use_swiglu_ffn=[False], resample=[_BICUBIC], **always)
    weights = checkpoint.modules(
        {"backbone.norm": "layernorm", "encoders.0.linear": "embeddings.patch_embeddings.projection"}
    )
    weights |= _blocks(checkpoint, _DINOV2_BLOCK, "encoder.layer.{}.", "layer_scale{}.lambda1")
    checkpoint.ignore(r"mask_token$|^classifier\.")
    first, places = (checkpoint.take(f"embeddings.{name}") for name in ("cls_token", "position_embeddings"))
    sides, colours = (reading["crop_size"]["height"], reading["size"]["shortest_edge"]), ("image_mean", "image_std")
    heads, eps = given["num_attention_heads"], given.get("layer_norm_eps", 1e-6)
    return _assemble(weights, first, places, sides, reading[colours[0]], reading[colours[1]], heads, eps)


def _blocks(checkpoint: Checkpoint, names: Mapping[str, str], prefix: str, scale: str) -> dict[str, Tensor]:
    weights, layer = dict[str, Tensor](), 0
    while (theirs := prefix.format(layer)) + "norm1.weight" in checkpoint.tensors:
        weights |= checkpoint.modules(names, f"backbone.blocks.{layer}.", theirs)
        if theirs + scale.format(1) in checkpoint.tensors:
            scales = [checkpoint.take(theirs + scale.format(branch)) for branch in (1, 2)]
            weights[f"backbone.blocks.{layer}.scales"] = torch.stack(scales)
        layer += 1
    return weights


def _assemble(
    weights: dict[str, Tensor],
    first: Tensor,
    places: Tensor,
    sides: tuple[int, int],
    mean: Sequence[float],
    spread: Sequence[float],
    heads: int,
    eps: float,
) -> Imported:
    """`sides` are the pixels of the crop, and of the picture's short side before it."""
    kernel = weights["encoders.0.linear.weight"].permute(0, 2, 3, 1)  # [D, patch, patch, 3], as our patches lie
    (width, patch), centre, scale = kernel.shape[:2], torch.tensor(mean), torch.tensor(spread)
    # Their (x / 255 - mean) / spread, in terms of our x / 64 - 2.
    weights["encoders.0.linear.weight"] = (kernel * (64 / 255) / scale).flatten(1).contiguous()
    weights["encoders.0.linear.bias"] += (kernel * (128 / 255 - centre) / scale).sum((1, 2, 3))
    grid, trained = sides[0] // patch, math.isqrt(places.shape[1] - 1)
    table = places[:, 1:].unflatten(1, (trained, trained)).permute(0, 3, 1, 2)
    table = nn.functional.interpolate(table, (grid, grid), mode="bicubic")[0].flatten(1).T
    weights["encoders.0.places"] = torch.cat([first[0] + places[0, :1], table])
    backbone = BackboneConfig(
        depth=sum(name.endswith("qkv.weight") for name in weights),
        width=width,
        heads=heads,
        hidden=len(weights["backbone.blocks.0.feed_forward.up.weight"]),
        rope=False,
        norm="layer",
        norm_eps=eps,
        activation="gelu",
        linear_bias=True,
        layer_scale="backbone.blocks.0.scales" in weights,
    )
    options = {"patch": patch, "grid": grid, "short_side": sides[1], "class_token": True}
    layout = replace(get_domain("image").layout(options), encoder="grid", places=1 + grid**2)
    outputs = {"label": len(weights["heads.0.bias"])} if "heads.0.bias" in weights else {}
    config = ModelConfig(
        backbone=backbone, layouts={"image": layout}, outputs=outputs, pooling="first", pretrained=("image",)
    )
    return Imported(config, weights, options)
