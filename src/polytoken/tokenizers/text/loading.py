"""Finding the vocabulary that a `vocab` option names."""

import re
import time
from functools import cache, lru_cache
from os import PathLike
from pathlib import Path

from polytoken.files import read_bytes
from polytoken.tokenizers.text.vocabulary import FILE_NAME, Vocabulary, file_at

DEFAULT_FILE = Path(__file__).with_name("default_tokenizer.json.gz")
MAX_VOCABULARY_BYTES = 2**27

VocabularyLike = Vocabulary | str | PathLike[str] | None

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_CLOCK_TICK_NS = 2 * 10**9  # of the coarsest file system, FAT


def load_vocabulary(vocab: VocabularyLike = None) -> Vocabulary:
    """Return the default vocabulary for None, or the one in a `tokenizer.json`, in its folder or on the hub.

    A `str` spelt `name` or `owner/name` is a hub name unless it ends in `.json`; any other is a path.
    """
    if vocab is None:
        return _default()
    if isinstance(vocab, Vocabulary):
        return vocab
    if not isinstance(vocab, str | PathLike) or vocab == "":
        raise ValueError(f"vocab must be a Vocabulary, the path of a {FILE_NAME} or a hub name, not {vocab!r:.60}")
    if isinstance(vocab, str) and _HUB_NAME.fullmatch(vocab) and not vocab.lower().endswith((".json", ".json.gz")):
        return _from_hub(vocab)
    path = file_at(Path(vocab).expanduser())
    status = path.stat()
    # A file written within the last tick may be written again with no change in its times.
    if time.time_ns() - status.st_mtime_ns < _CLOCK_TICK_NS:
        return _read(path)
    return _read_once(path, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _default() -> Vocabulary:
    return _read(DEFAULT_FILE)


@cache
def _from_hub(name: str) -> Vocabulary:
    from huggingface_hub import hf_hub_download

    try:
        path = hf_hub_download(name, FILE_NAME)
    except Exception as error:  # the client's errors have no narrower base in common
        cause = str(error).strip().partition("\n")[0]
        raise OSError(f"cannot get {FILE_NAME} of {name!r} from the hub; a folder is './{name}' ({cause})") from error
    return _read(Path(path))


@lru_cache(maxsize=8)
def _read_once(path: Path, version: tuple[int, ...]) -> Vocabulary:
    return _read(path)


def _read(path: Path) -> Vocabulary:
    content = read_bytes(path, MAX_VOCABULARY_BYTES)
    try:
        return _parse(content)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


_parse = lru_cache(maxsize=8)(Vocabulary)
