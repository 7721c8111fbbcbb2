"""Text as byte-level BPE ids in reading order."""

from polytoken.tokenizers.text.loading import load_vocabulary
from polytoken.tokenizers.text.tokenizer import text
from polytoken.tokenizers.text.training import train_vocabulary
from polytoken.tokenizers.text.vocabulary import Vocabulary

__all__ = ["Vocabulary", "load_vocabulary", "text", "train_vocabulary"]
