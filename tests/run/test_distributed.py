import json
import os
import subprocess
import sys

import pytest
import torch

import polytoken as pt

# Blanks, unequal lengths and a batch too small to share make the processes' parts unequal.
TABLE = {
    "text": [f"{'good' if n % 2 else 'bad'} {'thing ' * (n % 5)}{n}" for n in range(40)],
    "y": [None if n % 3 == 0 else n / 10 for n in range(40)],
    "kind": [n % 2 for n in range(40)],
    "split": ["train"] * 30 + ["valid"] * 6 + ["test"] * 4,
}
COMMON = {"inputs": {"text": "text"}, "split_column": "split", "device": "cpu", "precision": "float32"}
COMMON |= {"depth": 1, "width": 16, "heads": 2, "dropout": 0.0, "batch_size": 5, "steps": 20, "learning_rate": 1e-3}
RUNS = {
    "labels": COMMON | {"target": ["y", "kind"], "batch_tokens": 12},
    "next": COMMON | {"objective": "next"},
    "masked": COMMON | {"objective": "masked"},
    "contrastive": COMMON | {"objective": "contrastive", "inputs": {"text": "text", "kind": "text"}},
}

# An ordinary script, but for the stop, which leaves a checkpoint for another number of processes.
SCRIPT = """
import contextlib, json, sys
import polytoken as pt
from polytoken.training.stepping import Stepper

table, runs = json.loads(sys.argv[1])
for name, settings in runs.items():
    pt.fit(table, out=name, resume=True, **settings)
    assert pt.load(name).report["steps"] == 20

real, steps = Stepper.step, iter(range(9))
Stepper.step = lambda *arguments: (next(steps), real(*arguments))[1]
with contextlib.suppress(StopIteration):
    pt.fit(table, out="stopped", **runs["labels"])
"""


@pytest.mark.skipif(os.name != "posix" or not torch.distributed.is_available(), reason="needs torchrun")
def test_two_processes_train_as_one_does_and_either_resumes_the_other(tmp_path, monkeypatch):
    from polytoken.training.stepping import Stepper

    monkeypatch.chdir(tmp_path)
    alone = {name: pt.fit(TABLE, quiet=True, **settings) for name, settings in RUNS.items()}
    real, steps = Stepper.step, iter(range(7))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Stepper, "step", lambda *arguments: (next(steps), real(*arguments))[1])
        pt.fit(TABLE, out="begun_alone", quiet=True, **RUNS["labels"])

    (tmp_path / "script.py").write_text(SCRIPT)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    arguments = json.dumps([TABLE, RUNS | {"begun_alone": RUNS["labels"]}])
    done = subprocess.run(
        [sys.executable, *launch, "--local-addr=127.0.0.1", "script.py", arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("on 2 cpu processes") == 6 and done.stderr.count("Resuming after step 6") == 1

    pt.fit(TABLE, out="stopped", resume=True, quiet=True, **RUNS["labels"])
    for name, want in (alone | dict.fromkeys(("begun_alone", "stopped"), alone["labels"])).items():
        got = pt.load(name, device="cpu")
        losses = ([check["loss"] for check in run.report["history"]] for run in (got, want))
        torch.testing.assert_close(*losses, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(got.model.state_dict(), want.model.state_dict(), atol=2e-3, rtol=0)
