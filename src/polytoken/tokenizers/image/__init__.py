"""Images as square patches of pixels, each with its row and column."""

from polytoken.tokenizers.image.patches import patchify, unpatchify
from polytoken.tokenizers.image.tokenizer import image

__all__ = ["image", "patchify", "unpatchify"]
