"""Text tokenizing speed beside tiktoken and the bare `tokenizers` call: one vocabulary, one thread, unseen text.

Run it once under each line of `tokenizers`. Needs `pip install tiktoken` for that column.
"""

import os

os.environ["RAYON_NUM_THREADS"] = "1"

import sysconfig
from pathlib import Path

import tokenizers
from timing import SHARED, print_table, side_by_side

import polytoken as pt
from polytoken.files import read_text
from polytoken.tokenizers.text import load_vocabulary
from polytoken.tokenizers.text.spec import WORD_PATTERN

ROUNDS = 6


def ways():
    """Return new encoders, so that none finds a word in a cache that another filled."""
    vocab = pt.Vocabulary(load_vocabulary().tokenizer_json)
    bare = tokenizers.Tokenizer.from_str(vocab.tokenizer_json.decode())
    if hasattr(bare, "compile"):
        tokenizers.set_max_threads(1)
        bare = bare.compile()
    found = {
        "polytoken": lambda text: pt.tokenize("text", text, vocab=vocab).ids,
        "vocab.encode": pt.Vocabulary(vocab.tokenizer_json).encode,
        "bare": lambda text: bare.encode(text).ids,
    }
    try:
        import tiktoken
    except ImportError:
        return found
    ranks = {vocab.piece(id): id for id in range(vocab.start)}
    peer = tiktoken.Encoding("same", pat_str=WORD_PATTERN, mergeable_ranks=ranks, special_tokens={})
    return found | {"tiktoken": peer.encode_ordinary}


def corpora():
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    found = {"Python": "".join(map(read_text, library))[: 2 * 10**6]}
    if SHARED.is_dir():
        pairs = read_text(SHARED / "data/text/tatoeba_en_zh.tsv.gz").splitlines()
        found["English"] = read_text(SHARED / "data/text/tinyshakespeare.txt.gz")
        found["Chinese"] = "\n".join(pair.split("\t")[1] for pair in pairs)
    return found


def row(kind, corpus, length):
    texts = [corpus[start : start + length] for start in range(0, len(corpus) - length, length)]
    rounds = [texts[index::ROUNDS] for index in range(ROUNDS)]
    encoders = ways()
    seconds = side_by_side(encoders, rounds)
    expected = encoders["polytoken"](texts[0])[:, 0].tolist()
    assert all(list(encoders[name](texts[0])) == expected for name in encoders.keys() - {"polytoken"})
    megabytes = len("".join(texts).encode()) / len(texts) / 1e6
    speeds = [f"{megabytes / seconds[name]:.1f}" for name in ("polytoken", "vocab.encode", "bare")]
    ratio = {name: f"{time / seconds['polytoken']:.2f}x" for name, time in seconds.items()}
    peer = (
        [f"{megabytes / seconds['tiktoken']:.1f}", ratio["tiktoken"]] if "tiktoken" in ratio else ["not installed", ""]
    )
    return [kind, f"{length:,}", *speeds, ratio["bare"], *peer]


if __name__ == "__main__":
    rows = [row(kind, corpus, length) for kind, corpus in corpora().items() for length in (50_000, 2_000, 100)]
    print(f"MB/s on tokenizers {tokenizers.__version__}")
    header = ["text", "characters a call", "tokenize", "vocab.encode", "bare call", "tokenize / bare"]
    print_table([*header, "tiktoken", "tokenize / tiktoken"], rows)
