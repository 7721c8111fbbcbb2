"""What sharing weights gives: joint training beside training alone, and masked pretraining beside none.

    python benchmarks/sharing.py [joint] [pretraining]

Both sides of a comparison have the same model, settings and steps on the labelled rows.
"""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
import public_data
from timing import print_table

import polytoken as pt
from polytoken.training.metrics import format_metrics

SHARED = {"depth": 2, "hidden": 256, "dropout": 0.1, "pooling": "mean", "rope_base": 10_000.0}
SHARED |= {"steps": 600, "batch_size": 32, "learning_rate": 3e-3, "weight_decay": 0.05, "quiet": True, "workers": 1}


def score(run):
    return format_metrics(*run.report["scores"]["test"].values())


def table(path, column, domain, target):
    return {"path": path, "inputs": {column: domain}, "target": target, "split_column": "split"}


def joint(scratch):
    sets = {
        **{name: table(public_data.molecules(name), "smiles", "molecule", "y") for name in ("esol", "freesolv")},
        "banking77": table(public_data.DATA / "text/banking77.csv", "text", "text", "label"),
        "ldraw14": {"path": public_data.ldraw(scratch), "domain": "points"},
    }
    lines = []
    for name, keys in sets.items():
        lines += [f"[data.{name}]", *(f"{k} = {json.dumps(str(v))}" for k, v in keys.items() if k != "inputs")]
        lines += [f"inputs.{column} = {json.dumps(domain)}" for column, domain in keys.get("inputs", {}).items()]
    (scratch / "plan.toml").write_text("\n".join(lines))
    together = pt.fit_joint(scratch / "plan.toml", **SHARED)
    rows = [
        [name, score(pt.fit(keys.pop("path"), **keys, **SHARED)), score(together[name])] for name, keys in sets.items()
    ]
    print_table(["data", "alone", "joint"], rows)


def pretraining(scratch):
    """Ten labelled rows a class, and the other training rows without their labels."""
    rows = pd.read_csv(public_data.DATA / "text/banking77.csv")
    few = (rows["split"] != "train") | (rows.groupby(["split", "label"]).cumcount() < 10)
    how = {"inputs": {"text": "text"}, "split_column": "split", "quiet": True}
    start = pt.fit(rows, objective="masked", epochs=10, **how)
    vocabulary = start.reader.options["text"]["vocab"]
    scores = [
        score(pt.fit(rows[few], target="label", epochs=20, **how, **own))
        for own in ({"vocab": vocabulary}, {"init": start})
    ]
    print_table(["data", "from nothing", "pretrained"], [["banking77, 10 labels a class", *scores]])


if __name__ == "__main__":
    for name in sys.argv[1:] or ("joint", "pretraining"):
        with tempfile.TemporaryDirectory() as folder:
            {"joint": joint, "pretraining": pretraining}[name](Path(folder))
