"""The share of generated texts that are valid, from one draw and with `generate(verify=...)`.

    python benchmarks/checked.py [smiles] [cad] [python] [--steps N] [--samples N]

Each model is a short `objective="next"` run. "New" counts the valid texts that are distinct and not in the corpus,
since a model can also pass by repeating itself. Times are CPU seconds of this process, without the CAD kernel's.
"""

import argparse
import ast
import sysconfig
import time
import warnings
from contextlib import suppress
from pathlib import Path

import pandas as pd
import public_data
import torch
from cad_parts import make_part
from timing import print_table

import polytoken as pt
from polytoken.run.checks import get_check
from polytoken.tokenizers.cad import to_text

ATTEMPTS = 16


def smiles():
    tables = [
        pd.read_csv(public_data.molecules(name)) for name in ("esol", "freesolv", "bbbp", "bace", "lipophilicity")
    ]
    return pd.concat(tables)["smiles"].tolist()


def parts():
    return [to_text(pt.tokenize("cad", make_part(seed, most_features=2), levels=256)) for seed in range(2000)]


def functions():
    """The standard library's functions of at most 300 characters, without docstrings and decorators."""
    root, found = Path(sysconfig.get_path("stdlib")), []
    for path in sorted(root.rglob("*.py")):
        if not {"site-packages", "test", "tests", "idle_test"}.isdisjoint(path.relative_to(root).parts):
            continue
        with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef) and node.end_lineno - node.lineno < 30:
                    node.decorator_list, node.body = [], node.body[ast.get_docstring(node) is not None :]
                    found += [ast.unparse(node)] * bool(node.body)
    return [text for text in found if len(text) <= 300]


# Each check's corpus, prompt and most new tokens.
TASKS = {"smiles": (smiles, "", 120), "cad": (parts, "", 400), "python": (functions, "def", 160)}


def measure(name, steps, samples):
    read, prompt, longest = TASKS[name]
    corpus, check = list(dict.fromkeys(read())), get_check(name)
    start = time.process_time()
    run = pt.fit({"text": corpus}, inputs={"text": "text"}, objective="next", steps=steps, cache=False, quiet=True)
    row = [name, f"{len(corpus):,}", f"{time.process_time() - start:.0f}"]
    for checking in ({}, {"verify": name, "attempts": ATTEMPTS}):
        start = time.process_time()
        try:
            texts = run.generate([prompt] * samples, max_new_tokens=longest, seed=0, **checking)
        except pt.VerificationError as error:
            texts = error.results
        seconds = time.process_time() - start
        valid = [prompt + text for text in texts if text is not None and check(prompt + text)]
        row += [f"{len(valid) / samples:.1%}", f"{len(set(valid) - set(corpus)) / samples:.1%}", f"{seconds:.1f}"]
    return row


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(TASKS))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--samples", type=int, default=100)
    chosen = parser.parse_args()
    torch.set_num_threads(1)
    header = ["check", "texts", "train, s", "valid, one draw", "new", "s", f"valid, {ATTEMPTS} attempts", "new", "s"]
    print_table(header, (measure(name, chosen.steps, chosen.samples) for name in chosen.names))


if __name__ == "__main__":
    main()
