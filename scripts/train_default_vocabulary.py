"""Train the vocabulary that ships in the package, and print its bytes a token on held-out text.

Saved runs depend on the shipped ids, so this documents how they were made; do not replace them lightly.

    pip install opencc
    apt-get download wordnet-base python3.11-doc python3-jieba python3-django libpython3.11-stdlib \
        libpython3.11-minimal golang-1.19-src rust-src node-lodash node-typescript libstb-dev nlohmann-json3-dev
    for package in *.deb; do dpkg -x "$package" debian; done    # Debian 12
    python scripts/train_default_vocabulary.py ../shared/data/text debian default_tokenizer.json.gz
"""

import argparse
import csv
import gzip
import io
import random
import re
from pathlib import Path

from opencc import OpenCC

from polytoken.files import read_text
from polytoken.tokenizers.text import train_vocabulary

SIZE = 16384
MB = 10**6


def passages(root, *patterns, lines=40):
    """Return the matching files, cut into passages so that a sample of them draws on every file."""
    paths = sorted(path for pattern in patterns for path in root.glob(pattern) if path.is_file())
    if not paths:
        raise SystemExit(f"nothing matches {patterns} in {root}")
    rows = [row for path in paths for row in read_text(path).splitlines(keepends=True) if len(row) < 2000]
    return ["".join(rows[start : start + lines]) for start in range(0, len(rows), lines)]


def dictionary_words(usr):
    """Return Chinese words drawn by their frequency, one a line."""
    entries = [line.split() for line in read_text(usr / "lib/python3/dist-packages/jieba/dict.txt").splitlines()]
    words, counts = [entry[0] for entry in entries], [int(entry[1]) for entry in entries]
    draw = random.Random(0).choices(words, counts, k=400_000)
    return ["\n".join(draw[start : start + 100]) for start in range(0, len(draw), 100)]


def sources(data, usr):
    """Return each kind of text as (passages, the most bytes to train on)."""
    pairs = list(csv.DictReader(io.StringIO(read_text(data / "tatoeba_en_zh.tsv.gz")), delimiter="\t"))
    glosses = [line.partition(" | ")[2].strip() for line in passages(usr, "share/wordnet/data.*", lines=1)]
    catalogues = "".join(passages(usr, "lib/python3/dist-packages/django/**/zh_Han?/LC_MESSAGES/*.po"))
    words = dictionary_words(usr)
    to_traditional = OpenCC("s2tw").convert
    code = {
        "Python": (passages(usr, "lib/python3.11/*.py", "lib/python3.11/[a-df-km-oq-z]*/*.py"), 3 * MB),
        "Go": (passages(usr, "share/go-1.19/src/[bdefinost]*/*.go"), MB),
        "Rust": (passages(usr, "src/rustc-*/library/std/src/**/*.rs", "src/rustc-*/library/alloc/src/**/*.rs"), MB),
        "JavaScript, TypeScript": (
            passages(usr, "share/nodejs/lodash-es/*.js", "share/nodejs/typescript/lib/tsc.js", "**/lib.dom.d.ts"),
            MB,
        ),
        "C, C++": (passages(usr, "include/stb/*.h", "include/nlohmann/**/*.hpp"), MB),
    }
    return code | {
        "English, WordNet glosses": (glosses, 5 * MB),
        "English, Tatoeba": (sorted({pair["en"] for pair in pairs}), MB),
        "English, Shakespeare": (passages(data, "tinyshakespeare.txt.gz"), MB),
        "English, Python manual": (passages(usr, "share/doc/python3.11/html/_sources/**/*.txt"), 2 * MB),
        "Chinese, Tatoeba": (sorted({pair["zh"] for pair in pairs}), MB),
        "Chinese, Tang poems": (passages(data, "tang300.txt", lines=8), MB),
        "Chinese, Django messages": (sorted(set(re.findall(r'"(.*[\u4e00-\u9fff].*)"', catalogues))), MB),
        "Chinese, simplified words": (words, 2.4 * MB),
        "Chinese, traditional words": ([to_traditional(passage) for passage in words], 1.2 * MB),
        "20 languages, UDHR": (passages(data, "udhr/*.txt", lines=1), MB // 5),
        # The code tokenizer spells each name alone, with no space or dot before it.
        "names in code": (
            ["\n".join(re.findall(r"[A-Za-z_]\w+", text)) for texts, _ in code.values() for text in texts[::4]],
            2 * MB,
        ),
    }


def split(texts, budget):
    """Hold out a tenth of the passages, and return up to `budget` bytes of the others beside them."""
    texts = random.Random(0).sample(texts, len(texts))
    held_out, train = texts[: len(texts) // 10], []
    for text in texts[len(held_out) :]:
        budget -= len(text.encode())
        if budget < 0:
            break
        train.append(text)
    return train, held_out


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="folder with Tatoeba, Tiny Shakespeare, the Tang poems and the UDHR")
    parser.add_argument("debian", type=Path, help="folder where the Debian packages are unpacked")
    parser.add_argument("out", type=Path, help="the .json.gz file to write")
    arguments = parser.parse_args()

    splits = {kind: split(*source) for kind, source in sources(arguments.data, arguments.debian / "usr").items()}
    vocabulary = train_vocabulary((text for train, _ in splits.values() for text in train), SIZE)
    arguments.out.write_bytes(gzip.compress(vocabulary.tokenizer_json, mtime=0))

    print("| text | MB trained on | held-out bytes a token |\n| --- | --- | --- |")
    for kind, (train, held_out) in splits.items():
        ratio = len("".join(held_out).encode()) / sum(map(len, vocabulary.encode_many(held_out)))
        print(f"| {kind} | {len(''.join(train).encode()) / MB:.1f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
