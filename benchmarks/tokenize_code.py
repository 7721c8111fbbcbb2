"""The code tokenizer against the bare tree-sitter parse, on one thread, each file seen once.

    python benchmarks/tokenize_code.py [FOLDER ...]

The inputs are the standard library's modules, and the source files of each FOLDER by language.
"""

import random
import sys
import sysconfig
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch
from timing import print_table, side_by_side
from tree_sitter import Parser

import polytoken as pt
from polytoken.tokenizers.code.grammar import load_grammar
from polytoken.tokenizers.code.sources import LANGUAGE_OF

ROUNDS = 8
MOST_FILES = 400


def measure(name, language, paths):
    texts = sorted({path.read_text("utf-8", "replace") for path in paths})
    texts = sorted(random.Random(0).sample(texts, min(len(texts), MOST_FILES)), key=len)
    rounds = [texts[start::ROUNDS] for start in range(ROUNDS)]  # alike in size, so that medians compare
    parser, encoded = Parser(load_grammar(language).language), {text: text.encode() for text in texts}
    code = partial(pt.tokenize, "code", language=language)
    ways = {
        "parse": lambda text: parser.parse(encoded[text]),
        "syntax": partial(code, relations=["syntax"]),
        "all": code,
    }
    seconds = side_by_side(ways, rounds)
    size = sum(map(len, encoded.values())) / len(texts)
    ours = [f"{size / seconds[way] / 1e6:.1f} ({seconds[way] / seconds['parse']:.1f}x)" for way in ("syntax", "all")]
    return [name, len(texts), f"{size / 1e3:.0f}", f"{size / seconds['parse'] / 1e6:.1f}", *ours]


def main():
    torch.set_num_threads(1)
    stdlib = Path(sysconfig.get_path("stdlib"))
    packaged = [path for path in stdlib.glob("*/*.py") if path.parent.name not in ("site-packages", "test")]
    rows = [
        measure("standard library, top-level modules", "python", stdlib.glob("*.py")),
        measure("standard library, files under 4 kB", "python", [p for p in packaged if p.stat().st_size < 4000]),
    ]
    for folder in map(Path, sys.argv[1:]):
        by_language = defaultdict(list)
        for path in folder.rglob("*"):
            if path.suffix in LANGUAGE_OF and path.is_file():
                by_language[LANGUAGE_OF[path.suffix]].append(path)
        rows += [measure(f"{folder.name}, {k}", k, paths) for k, paths in by_language.items() if len(paths) > ROUNDS]
    header = ["input", "files", "mean kB", "parse, MB/s", "syntax alone, MB/s (time)", "all relations, MB/s (time)"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
