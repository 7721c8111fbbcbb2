"""The shape of the backbone, and its presets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "swiglu": nn.functional.silu,
    "gelu": nn.functional.gelu,
    "gelu_tanh": partial(nn.functional.gelu, approximate="tanh"),
    "relu": nn.functional.relu,
}


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    depth: int
    width: int
    heads: int
    kv_heads: int | None = None  # fewer than `heads` for grouped keys and values
    hidden: int | None = None  # the feed-forward width; by default as many weights as a 4x ReLU layer
    decoder_depth: int = 0  # of a second stack, which writes text while it attends to the backbone's output
    qk_norm: bool = False
    rope_base: float = 10_000.0
    # The block of other designs, such as BERT's and ViT's.
    rope: bool = True
    norm: str = "rms"
    norm_eps: float = 1e-6
    post_norm: bool = False  # the stream itself is normalised, not only each branch's input
    input_norm: bool = True  # if not, the norm before the first block stands after the last instead, as in 2017
    activation: str = "swiglu"
    linear_bias: bool = False
    layer_scale: bool = False  # a learned gain on each branch
    dropout: float = 0.0  # on the residual branches
    checkpointing: bool = False  # recompute each block in the backward pass, to save memory

    def __post_init__(self) -> None:
        sizes = (self.depth, self.width, self.heads, self.key_heads, self.hidden_width)
        if not all(isinstance(size, int) and size > 0 for size in sizes):
            raise ValueError("depth, width, heads, kv_heads and hidden must be positive whole numbers")
        if not (isinstance(self.decoder_depth, int) and self.decoder_depth >= 0):
            raise ValueError(f"decoder_depth must be a whole number from 0 up, not {self.decoder_depth!r}")
        if not (self.input_norm or self.post_norm):
            raise ValueError("input_norm=False needs post_norm=True")
        if self.width % (2 * self.heads):
            raise ValueError(f"width {self.width} must be a multiple of twice the {self.heads} heads")
        if self.heads % self.key_heads:
            raise ValueError(f"heads {self.heads} must be a multiple of kv_heads {self.kv_heads}")
        for name, choices in (("norm", ("rms", "layer")), ("activation", tuple(ACTIVATIONS))):
            if getattr(self, name) not in choices:
                raise ValueError(f"unknown {name} {getattr(self, name)!r}; choose from {', '.join(choices)}")
        if not (isinstance(self.dropout, int | float) and 0 <= self.dropout < 1):
            raise ValueError(f"dropout must be at least 0 and below 1, not {self.dropout}")

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def key_heads(self) -> int:
        return self.heads if self.kv_heads is None else self.kv_heads

    @property
    def hidden_width(self) -> int:
        usual = 64 * -(-self.width // 24) if self.activation == "swiglu" else 4 * self.width
        return usual if self.hidden is None else self.hidden


PRESETS = {
    "tiny": BackboneConfig(depth=4, width=128, heads=4),
    "small": BackboneConfig(depth=6, width=512, heads=8),
    "base": BackboneConfig(depth=12, width=768, heads=12),
    "classic": BackboneConfig(
        depth=6,
        decoder_depth=6,
        width=512,
        heads=8,
        rope=False,
        norm="layer",
        norm_eps=1e-5,
        post_norm=True,
        input_norm=False,
        activation="relu",
        linear_bias=True,
        dropout=0.1,
    ),
}


def get_preset(name: str) -> BackboneConfig:
    if name not in PRESETS:
        raise ValueError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[name]
