"""Translation, captions and retrieval, on one thread.

    python benchmarks/across.py [translation] [captions] [image_text] [code_search] [--valid] [NAME=VALUE ...]

`--valid` leaves the test rows out, for choosing settings.
"""

import ast
import re
import shutil
import sys
import sysconfig
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import public_data
import torch
from timing import print_table

import polytoken as pt
from polytoken.cli.options import parse_assignments
from polytoken.training.metrics import format_metrics
from polytoken.training.objectives.contrastive import retrieval

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SPLIT = "valid" if "--valid" in sys.argv else "test"
CHANGES = parse_assignments([word for word in sys.argv[1:] if "=" in word])
BLOCKS = {
    "modern": {},
    "classic": {"preset": "classic", "depth": 2, "decoder_depth": 2, "width": 128, "heads": 4, "hidden": 384},
}


def fitted(table, **how):
    """Return the run, and a row of its scores and its CPU seconds."""
    start, rows = time.process_time(), table[table["split"].isin(["train", "valid", SPLIT])]
    run = pt.fit(rows, split_column="split", workers=1, **{**how, **CHANGES})
    scores = "; ".join(f"{name}: {format_metrics(found)}" for name, found in run.report["scores"][SPLIT].items())
    return run, [scores, f"{time.process_time() - start:.0f}"]


def translation(scratch):
    pairs, rows = pd.read_csv(public_data.DATA / "text/tatoeba_en_zh.tsv.gz", sep="\t", keep_default_na=False), []
    for name, shape in BLOCKS.items():
        run, row = fitted(pairs, inputs={"en": "text"}, target="zh", objective="seq2seq", **shape)
        rows.append([name, f"{sum(map(torch.numel, run.model.parameters())):,}", *row])
    print_table(["block", "weights", SPLIT, "CPU seconds"], rows)


def groceries(scratch):
    """Each photo with a caption made of its two class names."""
    shutil.unpack_archive(public_data.DATA / "images/grocery48.tar.gz", scratch, filter="data")
    rows = []
    for file in sorted(scratch.glob("grocery48/*/*/*.jpg")):
        fine, coarse = (name.replace("-", " ") for name in (file.stem.rpartition("_")[0], file.parent.name))
        caption = f"A photo of {fine}" + f", a kind of {coarse.lower()}" * (fine != coarse) + "."
        rows.append([str(file), caption, {"val": "valid"}.get(file.parts[-3], file.parts[-3])])
    return pd.DataFrame(rows, columns=["file", "caption", "split"])


def captions(scratch):
    table = groceries(scratch)
    run, row = fitted(table, inputs={"file": "image"}, target="caption", objective="seq2seq", epochs=12)
    held = table[table["split"] == SPLIT].drop(columns="split")
    shuffled = run.evaluate(held.assign(file=np.random.default_rng(0).permutation(held["file"])))["scores"]["caption"]
    told = run.generate([[Path(file), "Describe it."] for file in held["file"]])
    rows = [
        ["its own picture", *row],
        ["a shuffled picture", format_metrics(shuffled), ""],
        ['its own picture and "Describe it."', f"exact_match {(held['caption'] == told).mean():.1%}", ""],
    ]
    print_table(["given", SPLIT, "CPU seconds"], rows)


def image_text(scratch):
    run, row = fitted(
        groceries(scratch), inputs={"file": "image", "caption": "text"}, objective="contrastive", epochs=12
    )
    chance = "; ".join(map(format_metrics, run.report["baseline"][SPLIT].values()))
    print_table(["grocery48", SPLIT, "CPU seconds"], [["polytoken", *row], ["chance", chance, ""]])


def documented_functions():
    """The standard library's functions of 3 to 30 lines, without their docstrings, split by module."""
    root, rows = Path(sysconfig.get_path("stdlib")), []
    for file in sorted(root.rglob("*.py")):
        module = file.relative_to(root)
        if {"test", "tests", "site-packages", "idle_test"} & set(module.parts):
            continue
        split = {0: "test", 1: "valid"}.get(zlib.crc32(module.as_posix().encode()) % 8, "train")
        for node in ast.walk(ast.parse(file.read_bytes())):
            summary = isinstance(node, ast.FunctionDef) and (ast.get_docstring(node) or "").partition("\n\n")[0]
            if summary and len(summary.split()) >= 4 and len(node.body) > 1:
                node.body = node.body[1:]
                if 3 <= (code := ast.unparse(node)).count("\n") + 1 <= 30:
                    rows.append([" ".join(summary.split()), code, split])
    table = pd.DataFrame(rows, columns=["docstring", "function", "split"])
    return table.drop_duplicates("docstring").drop_duplicates("function")


def code_search(scratch):
    from sklearn.feature_extraction.text import TfidfVectorizer

    table = documented_functions()
    held, how = table[table["split"] == SPLIT], {"objective": "contrastive"}
    keys, sides = np.arange(len(held)), ["docstring", "function"]

    def ranked(embed):
        return format_metrics(retrieval(*(embed(held[side].tolist()) for side in sides), keys, keys))

    words = TfidfVectorizer(lowercase=False, sublinear_tf=True, analyzer=identifier_words)
    words.fit(table.loc[table["split"].isin(["train", SPLIT]), sides].to_numpy().ravel())
    rows = [["TF-IDF", ranked(lambda texts: words.transform(texts).astype("f4").toarray()), ""]]
    rows.append(["from nothing", *fitted(table, inputs={"docstring": "text", "function": "text"}, epochs=4, **how)[1]])
    inputs = dict.fromkeys(sides, "text")
    for name, length in (("MiniLM as it is", {"steps": 1, "learning_rate": 1e-12}), ("MiniLM, tuned", {"epochs": 1})):
        rows.append([name, *fitted(table, inputs=inputs, init=MINILM, truncate=True, **how, **length)[1]])
    print_table([f"{len(held):,} of {len(table):,} functions", SPLIT, "CPU seconds"], rows)


def identifier_words(text):
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]


if __name__ == "__main__":
    sections = {section.__name__: section for section in (translation, captions, image_text, code_search)}
    torch.set_num_threads(1)
    for name in [word for word in sys.argv[1:] if word in sections] or sections:
        with tempfile.TemporaryDirectory() as scratch:
            sections[name](Path(scratch))
