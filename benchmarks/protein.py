"""The protein recipe beside plain baselines, and the tokenizer's speed.

    python benchmarks/protein.py [classes] [masked] [speed] [--split valid] [--seeds N] [--set NAME=VALUE ...]

With `--split valid`, which is for choosing settings, the test rows are never read. Seconds are CPU time on one thread.
"""

import argparse
import json
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from public_data import DATA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from timing import print_table

import polytoken as pt

PROTEINS = DATA / "molecules/proteins"
LONGEST_NEGATIVE = 50  # any longer peptide of this set is antimicrobial, which no model deserves credit for


def peptides(split):
    table = pd.read_csv(PROTEINS / "antimicrobial_peptides.csv.gz")
    return table if split == "test" else table[table.split != "test"]


def fit(table, **settings):
    start = time.process_time()
    run = pt.fit(table, inputs={"sequence": "protein"}, split_column="split", quiet=True, workers=1, **settings)
    return run, time.process_time() - start


def composition(table, longest):
    """Return the share of each run of up to `longest` residues, and the length, standardised on the training rows."""
    train = (table.split == "train").to_numpy()
    counter = TfidfVectorizer(analyzer="char", ngram_range=(1, longest), use_idf=False, norm="l1")
    shares = counter.fit(table.sequence[train]).transform(table.sequence).toarray()
    features = np.column_stack([shares, np.log(table.sequence.str.len())])
    return StandardScaler().fit(features[train]).transform(features)


def tuned(table, features, candidates):
    """Return each row's probability from the candidate with the best validation ROC-AUC."""
    train, valid = ((table.split == name).to_numpy() for name in ("train", "valid"))
    answers = [model.fit(features[train], table.label[train]).predict_proba(features)[:, 1] for model in candidates]
    return max(answers, key=lambda answer: roc_auc_score(table.label[valid], answer[valid]))


def classes(split, seeds, settings):
    table = peptides(split)
    held = (table.split == split).to_numpy()
    labels, short = table.label[held].to_numpy(), table.sequence[held].str.len().to_numpy() <= LONGEST_NEGATIVE

    def row(name, odds, seconds):
        right = (odds > 0.5) == labels
        return name, f"{right.mean():.1%}", f"{roc_auc_score(labels, odds):.3f}", f"{right[short].mean():.1%}", seconds

    linear = [LogisticRegression(C=c, max_iter=2000) for c in np.logspace(-3, 2, 6)]
    forests = [RandomForestClassifier(300, min_samples_leaf=leaf, random_state=0) for leaf in (1, 3)]
    rows = []
    for name, longest, candidates in (
        ("composition, logistic regression", 1, linear),
        ("with dipeptides, logistic regression", 2, linear),
        ("composition, random forest", 1, forests),
    ):
        start = time.process_time()
        odds = tuned(table, composition(table, longest), candidates)[held]
        rows.append(row(name, odds, f"{time.process_time() - start:.0f}"))
    for seed in range(seeds):
        run, seconds = fit(table, target="label", seed=seed, **settings)
        rows.append(row(f"polytoken, seed {seed}", run.predict(table[held])["label_prob"].to_numpy(), f"{seconds:.0f}"))
    print_table([f"{held.sum()} {split} rows", "accuracy", "ROC-AUC", f"accuracy, {short.sum()} short", "s"], rows)


def masked(split, seeds, settings):
    rows = []
    for seed in range(seeds):
        run, seconds = fit(peptides(split), objective="masked", seed=seed, **settings)
        nats = (run.report[key][split]["protein"]["nats_per_token"] for key in ("scores", "baseline"))
        rows.append((seed, *(f"{value:.3f}" for value in nats), f"{seconds:.0f}"))
    print_table(["seed", f"nats a hidden {split} residue", "their frequencies", "s"], rows)


def speed(split, seeds, settings):
    letters, rows = np.random.default_rng(0).choice(list("ACDEFGHIKLMNPQRSTVWY"), 35_000), []
    for name, x, unit in (
        ("a random peptide", "".join(letters[:30]), "residue"),
        ("a random sequence as long as titin", "".join(letters), "residue"),
        ("1A8O.cif", PROTEINS / "1A8O.cif", "residue"),
        ("2XHE.pdb.gz", PROTEINS / "2XHE.pdb.gz", "residue"),
        ("2XHE.pdb.gz", PROTEINS / "2XHE.pdb.gz", "atom"),
    ):
        tokenize, seconds = partial(pt.tokenize, "protein", x, unit=unit), []
        for _ in range(11):
            start = time.process_time()
            tokens = tokenize()
            seconds.append(time.process_time() - start)
        rows.append((name, f"{len(tokens):,} {unit}s", f"{1000 * np.median(seconds):.2f}"))
    print_table(["input", "tokens", "ms"], rows)


def main():
    sections = {section.__name__: section for section in (classes, masked, speed)}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(sections))
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], help="a setting of fit, with its value as JSON")
    chosen = parser.parse_args()
    settings = {name: json.loads(value) for name, value in (change.split("=", 1) for change in chosen.set)}
    torch.set_num_threads(1)
    for name in chosen.names:
        sections[name](chosen.split, chosen.seeds, settings)


if __name__ == "__main__":
    main()
