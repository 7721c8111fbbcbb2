from pathlib import Path

import pytest

from polytoken.cli import main
from polytoken.profiling import trace
from polytoken.registry import BUILT_IN

SAVED = Path(__file__).parents[1] / "run/saved"


def test_the_classic_preset_prints_the_textbooks_shapes(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["trace", "--preset", "classic", "--batch", "2", "--length", "8", "--vocab", "30000"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    wanted = ["text ids [2, 8]", "embeddings [2, 8, 512]", "self-attention heads [2, 8, 8, 64]"]
    wanted += ["cross-attention scores [2, 8, 8, 8]", "feed-forward [2, 8, 2048]", "logits [2, 8, 30000]"]
    assert all(any(line.startswith(start) for line in lines) for start in wanted)
    assert lines[2].endswith("15,360,000")


@pytest.mark.parametrize("run", sorted(SAVED.glob("*/*/")), ids=lambda path: path.name)
def test_a_saved_runs_steps_count_each_parameter_once(run):
    found = trace(run, batch=3, length=5)
    assert sum(step.parameters for step in found.steps) == found.parameters
    assert all(step.shape[0] == 3 for step in found.steps if step.shape)


def test_a_preset_reads_any_domain_and_may_have_a_head():
    steps = {step.name.strip(): step.shape for step in trace("tiny", domain="image", length=9, classes=7).steps}
    assert steps["self-attention scores"] == (2, 4, 9, 9) and steps["head classes"] == (2, 7)


@pytest.mark.parametrize("domain", BUILT_IN)
def test_every_domain_can_be_traced(domain):
    assert trace("tiny", domain=domain, classes=2).steps[-2].shape == (2, 2)
