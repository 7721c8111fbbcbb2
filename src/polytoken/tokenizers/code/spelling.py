"""Names, literals and comments as rows of sub-word ids."""

from collections.abc import Sequence

import numpy as np

from polytoken.tokenizers.arrays import ranges
from polytoken.tokenizers.text import Vocabulary

PIECES = 8


class Spelling:
    """Each word's pieces, PIECES to a row. A piece is a vocabulary id plus one, and 0 is blank.

    The last word is empty, so that a node with no word gets one blank row.
    """

    def __init__(self, words: Sequence[str], vocabulary: Vocabulary) -> None:
        ids, self.length = vocabulary.encode_flat([*words, ""])  # [pieces], [words]
        self.height = np.maximum(1, -(-self.length // PIECES))  # [words] rows
        self.top = self.height.cumsum() - self.height  # [words] first row
        self.rows = np.zeros((self.height.sum(), PIECES), np.int16 if vocabulary.size < 2**15 else np.int32)
        self.rows.ravel()[ranges(self.top * PIECES, self.length)] = ids + 1
