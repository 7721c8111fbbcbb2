"""Source code in eight languages as syntax-tree nodes with the relations that a compiler sees."""

from polytoken.tokenizers.code.grammar import KINDS, ROLES
from polytoken.tokenizers.code.relations import RELATIONS
from polytoken.tokenizers.code.tokenizer import code, node_tokens, words

__all__ = ["KINDS", "RELATIONS", "ROLES", "code", "node_tokens", "words"]
