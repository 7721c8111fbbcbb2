"""Finding and repairing a misused variable, with and without code's relations.

    python benchmarks/variable_misuse.py [with] [without]

Each sample is a function of the standard library in which one use of a local variable was replaced by another. The
model points at that use and at the right variable. Relations are computed from the faulty code. Files are split 90/10.
"""

import ast
import sys
import sysconfig
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
from timing import print_table

import polytoken as pt
from polytoken.tokenizers.code import node_tokens

FEWEST_CHARACTERS, MOST_CHARACTERS = 80, 500
FAULTS_A_FUNCTION = 3


def functions():
    """Yield each distinct function without its docstring, and whether its file is held out."""
    root, seen = Path(sysconfig.get_path("stdlib")), set()
    for path in sorted(root.rglob("*.py")):
        name = path.relative_to(root)
        if {"site-packages", "test", "tests", "idle_test"} & set(name.parts):
            continue
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and len(body := node.body[bool(ast.get_docstring(node)) :]):
                node.body, node.decorator_list = body, []
                text = ast.unparse(node)
                if FEWEST_CHARACTERS <= len(text) <= MOST_CHARACTERS and text.isascii() and text not in seen:
                    seen.add(text)
                    yield text, zlib.crc32(name.as_posix().encode()) % 10 == 0


def variables(text):
    """Return the start of each mention of a local variable, with its name and whether it is read there."""
    starts, mentions, local = np.cumsum([0, *map(len, text.splitlines(True))]), {}, set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Name | ast.arg):
            name, read = (node.arg, False) if isinstance(node, ast.arg) else (node.id, isinstance(node.ctx, ast.Load))
            start = int(starts[node.lineno - 1]) + node.col_offset
            if text.startswith(name, start):
                mentions[start] = name, read
            local |= set() if read else {name}
    return {start: mention for start, mention in mentions.items() if mention[0] in local}


def faulty(text, rng):
    """Yield rows with a label for each token that mentions a variable."""
    mentions = variables(text)
    names, uses = sorted({name for name, _ in mentions.values()}), [at for at, (_, read) in mentions.items() if read]
    for start in rng.permutation(uses)[: FAULTS_A_FUNCTION * (len(names) > 2)].tolist():
        right = mentions[start][0]
        code = text[:start] + rng.choice([name for name in names if name != right]) + text[start + len(right) :]
        spans = {(at, at + len(name)): name for at, (name, _) in variables(code).items()}
        every = pt.tokenize("code", code, relations=[])
        tokens = list(map(tuple, every.source[node_tokens(every)].tolist()))
        yield {
            "code": code,
            "fault": [int(span[0] == start) if span in spans else None for span in tokens],
            "repair": [int(spans[span] == right) if span in spans else None for span in tokens],
            "names": [spans.get(span) for span in tokens],
        }


def accuracies(run, rows):
    located, repaired = [], []
    for row, answer in zip(rows, run.predict([row["code"] for row in rows]).itertuples(), strict=True):
        mentions = [token for token, name in enumerate(row["names"]) if name]
        fault = max(mentions, key=answer.fault_prob.__getitem__)
        others = [token for token in mentions if row["names"][token] != row["names"][fault]]
        located.append(row["fault"][fault] == 1)
        repaired.append(row["repair"][max(others, key=answer.repair_prob.__getitem__)] == 1)
    return [f"{np.mean(hits):.1%}" for hits in (located, repaired, np.logical_and(located, repaired))]


def main():
    rng, train, test = np.random.default_rng(0), [], []
    for text, held_out in functions():
        (test if held_out else train).extend(
            row for row in faulty(text, rng) if 1 in row["fault"] and 1 in row["repair"]
        )
    table, results = [row | {"split": "train"} for row in train], []
    for arm in sys.argv[1:] or ("with", "without"):
        start = time.perf_counter()
        run = pt.fit(
            table,
            inputs={"code": "code"},
            target=["fault", "repair"],
            split_column="split",
            bias=arm == "with",
            workers=1,
        )
        results.append([arm, len(train), len(test), *accuracies(run, test), f"{time.perf_counter() - start:.0f}"])
    print_table(["relations", "train", "test", "located", "repaired", "both", "seconds"], results)


if __name__ == "__main__":
    main()
