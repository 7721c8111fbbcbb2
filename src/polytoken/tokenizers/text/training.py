"""Learning a byte-level BPE vocabulary from a stream of texts."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from polytoken.tokenizers.options import flag, whole_number
from polytoken.tokenizers.text.spec import WORD_PATTERN, byte_level_spec
from polytoken.tokenizers.text.tokenizer import read_text_file
from polytoken.tokenizers.text.vocabulary import CONTROLS, MAX_TEXT_BYTES, SURROGATE, Vocabulary

MIN_SIZE = 256 + len(CONTROLS)
MAX_SIZE = 2**20

# Up to 256 characters, ending after a line or else before a space. The trainer buffers a fixed number of strings and
# rescans a word at each merge, so short strings bound both its memory and the cost of a genome or a base64 blob.
_PASSAGE = re.compile(r".{1,256}(?:\Z|(?<=\n)(?!\n))|.{0,255}\S(?= )|.{1,256}", re.DOTALL)


def train_vocabulary(texts: Iterable[str | Path], size: int = 8192, *, lowercase: bool = False) -> Vocabulary:
    """Learn a vocabulary of `size` ids, control ids included, or fewer if the corpus runs out of pairs to merge.

    `texts` is read once, as a stream: a `str` is text and a `Path` is a file. With `lowercase`, the vocabulary
    folds the case of all that it encodes.
    """
    from rustbpe import Tokenizer

    size, lowercase = whole_number("size", size, MIN_SIZE, MAX_SIZE), flag("lowercase", lowercase)
    if isinstance(texts, str | Path):
        texts = [texts]
    if not isinstance(texts, Iterable):
        raise ValueError(f"expected an iterable of texts, not {type(texts).__name__}")
    trainer = Tokenizer()
    trainer.train_from_iterator(_passages(texts, lowercase), size - len(CONTROLS), pattern=WORD_PATTERN)
    pieces = [bytes(piece) for piece, _ in sorted(trainer.get_mergeable_ranks(), key=lambda entry: entry[1])]
    spec = byte_level_spec(_recover_merges(pieces[256:]), lowercase=lowercase)
    return Vocabulary(json.dumps(spec, ensure_ascii=False, separators=(",", ":")).encode())


def _passages(texts: Iterable[str | Path], lowercase: bool) -> Iterator[str]:
    empty = True
    for index, item in enumerate(texts):
        if not isinstance(item, str | Path):
            raise ValueError(f"text {index}: expected a str or a Path, not {type(item).__name__}")
        for block in _blocks(item) if isinstance(item, Path) else [item]:
            for match in _PASSAGE.finditer(block):
                passage, empty = SURROGATE.sub("\ufffd", match[0]), False
                # The encoder folds letter by letter, so it never writes the final form of sigma.
                yield passage.replace("Σ", "σ").lower() if lowercase else passage
    if empty:
        raise ValueError("there is no text to train a vocabulary on")


def _blocks(path: Path) -> Iterator[str]:
    """Yield a file's text. One that is too large to read whole must be UTF-8."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            if stream.seek(MAX_TEXT_BYTES) < MAX_TEXT_BYTES or not stream.read(1):
                yield read_text_file(path)
                return
            stream.seek(0)
            lines = io.TextIOWrapper(stream, encoding="utf-8-sig")
            while block := lines.read(2**20) + lines.readline(2**20):
                yield block
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: not readable as UTF-8 text ({error})") from error


def _recover_merges(pieces: list[bytes]) -> list[tuple[bytes, bytes]]:
    """Return the pair that made each piece: the earlier merges leave its bytes in exactly two parts."""
    ranks: dict[tuple[bytes, bytes], int] = {}
    for piece in pieces:
        parts = [bytes([byte]) for byte in piece]
        while len(parts) > 2:
            _, first = min((ranks.get(pair, len(ranks)), place) for place, pair in enumerate(pairwise(parts)))
            parts[first : first + 2] = [parts[first] + parts[first + 1]]
        ranks[parts[0], parts[1]] = len(ranks)
    return list(ranks)
