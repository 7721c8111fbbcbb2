import os
import signal
import subprocess
import sys

import pytest
import torch

import polytoken as pt
from polytoken.run import destination
from polytoken.training import checkpoints, loop
from polytoken.training.stepping import Stepper

# Text has dropout and augmentation, so every random state matters.
TABLE = {
    "text": [f"{'good fine' if n % 2 else 'bad poor'} thing number {n} of many" for n in range(40)],
    "y": [n % 2 for n in range(40)],
    "split": ["train"] * 30 + ["valid"] * 6 + ["test"] * 4,
}
SETTINGS = {"inputs": {"text": "text"}, "target": "y", "split_column": "split", "quiet": True, "device": "cpu"}
SETTINGS |= {"depth": 1, "width": 16, "heads": 2, "batch_size": 4, "steps": 30}

# Each patch kills the process, as the system would, inside its nth call: a step, a checkpoint, the final save.
KILLED_RUN = """
import os, pathlib, signal, sys
import safetensors.torch, torch
import polytoken as pt
from polytoken.training.stepping import Stepper

torch.set_num_threads({threads})
owner, name = {place}
real, calls = getattr(owner, name), []

def dying(*arguments, **options):
    result = real(*arguments, **options)
    calls.append({counts})
    if sum(calls) == {nth}:
        if name == "save_file":
            os.truncate(arguments[1], 100)
        os.kill(os.getpid(), signal.SIGKILL)
    return result

setattr(owner, name, dying)
pt.fit({table}, out=sys.argv[1], resume=True, **{settings})
"""
KILLS = [
    ("Stepper, 'step'", "1", 8),
    ("safetensors.torch, 'save_file'", "1", 3),
    ("pathlib.Path, 'replace'", "arguments[1].name == 'model.safetensors'", 1),
]


def fit(out, **changes):
    return pt.fit(TABLE, out=out, **SETTINGS | changes)


def assert_same(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)
    assert first.report["history"] == second.report["history"]


@pytest.fixture
def interrupted(monkeypatch):
    def run(out, after, **changes):
        real, calls = Stepper.step, iter(range(after))

        def step(self, *arguments):
            # A time budget first tries some steps, before there is anything to resume.
            if (out / checkpoints.FILE_NAME).exists() and next(calls, None) is None:
                raise KeyboardInterrupt
            return real(self, *arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Stepper, "step", step)
            fit(out, **changes)

    return run


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(tmp_path):
    for place, counts, nth in KILLS:
        fields = {"place": place, "counts": counts, "nth": nth, "table": TABLE, "settings": SETTINGS}
        script = KILLED_RUN.format(threads=torch.get_num_threads(), **fields)
        result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
        assert result.returncode == -signal.SIGKILL, result.stderr
    fit(tmp_path, resume=True)
    assert_same(pt.load(tmp_path, device="cpu"), fit(None))
    assert not list(tmp_path.glob(f"*{checkpoints.FILE_NAME}"))


def test_an_ensemble_resumes_inside_its_second_model(tmp_path, interrupted):
    interrupted(tmp_path, after=40, ensemble=2)
    resumed, unbroken = fit(tmp_path, resume=True, ensemble=2), fit(None, ensemble=2)
    torch.testing.assert_close(*([m.state_dict() for m in run.models] for run in (resumed, unbroken)), atol=0, rtol=0)
    assert not list(tmp_path.glob("*checkpoint*"))


def test_tensorboard_has_each_step_once_after_resuming_and_after_overwriting(tmp_path, interrupted):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def curve(tag):
        return {
            event.step: event.value for event in EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars(tag)
        }

    interrupted(tmp_path, after=13)
    history = fit(tmp_path, resume=True).report["history"]
    assert list(curve("loss")) == list(range(1, 31))
    assert curve("valid/y/accuracy") == pytest.approx({c["step"]: c["valid"]["y"]["accuracy"] for c in history})
    fit(tmp_path, overwrite=True, steps=7)
    assert list(curve("loss")) == list(range(1, 8))


@pytest.mark.parametrize("precision", ["float32", "fp16"])
def test_a_save_between_validations_resumes_too(tmp_path, interrupted, monkeypatch, precision):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 0)
    interrupted(tmp_path, after=13, precision=precision)
    assert_same(fit(tmp_path, resume=True, precision=precision), fit(None, precision=precision))


def test_a_time_budget_becomes_a_step_count_that_resuming_keeps(tmp_path, interrupted, monkeypatch):
    interrupted(tmp_path, after=0, steps=None, minutes=0.01)
    monkeypatch.delattr(loop, "_steps_within")
    resumed = fit(tmp_path, resume=True, steps=None, minutes=0.01)
    assert_same(resumed, fit(None, steps=resumed.report["steps"]))


def test_other_data_or_settings_cannot_resume(tmp_path, interrupted):
    interrupted(tmp_path, after=3)
    with pytest.raises(ValueError, match="other data or settings"):
        fit(tmp_path, resume=True, seed=1)
    with pytest.raises(ValueError, match="other data or settings"):
        pt.fit(TABLE | {"y": [1, *TABLE["y"][1:]]}, out=tmp_path, resume=True, **SETTINGS)
    finished = fit(tmp_path, resume=True)
    assert fit(tmp_path, resume=True).report == finished.report
    with pytest.raises(FileExistsError, match="finished run of other"):
        fit(tmp_path, resume=True, seed=1)


def test_long_unfinished_work_is_not_lost_unasked(tmp_path, interrupted, monkeypatch):
    interrupted(tmp_path, after=3)
    monkeypatch.setattr(destination, "_SECONDS_WORTH_KEEPING", 0)
    with pytest.raises(FileExistsError, match="unfinished run"):
        fit(tmp_path)
    assert_same(fit(tmp_path, overwrite=True, seed=1), fit(None, seed=1))


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    real, calls = Stepper.step, iter(range(1, 99))

    def step(self, *arguments):
        if next(calls) == 11:
            self.weights[-1].data.fill_(torch.nan)
        return real(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(ValueError, match="not finite at step 11"):
        patch.setattr(Stepper, "step", step)
        fit(tmp_path)
    assert_same(fit(tmp_path, resume=True), fit(None))


def test_patience_stops_a_run_that_no_longer_gains():
    table = {"text": ["good", "bad"] * 2, "y": [1.5, 2.5, 2.5, 1.5], "split": ["train"] * 2 + ["valid"] * 2}
    report = pt.fit(table, **SETTINGS, patience=2).report
    assert (report["kept_step"], report["steps"]) == (3, 9)
