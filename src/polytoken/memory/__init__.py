"""External memory: embeddings of any domain, kept in a folder with where each came from."""

from polytoken.memory.indexing import Changes
from polytoken.memory.memory import Entry, Hit, Memory

__all__ = ["Changes", "Entry", "Hit", "Memory"]
