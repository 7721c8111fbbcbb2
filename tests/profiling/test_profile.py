import subprocess
import sys

import numpy as np
import pytest
import torch

import polytoken as pt
from polytoken.cli import main
from polytoken.layers.config import PRESETS
from polytoken.profiling import Operation, Profile, measuring, profile
from polytoken.profiling.stand_ins import stand_in

QUICK = {"length": 8, "samples": 2, "seconds": 0.001, "precision": "float32", "device": "cpu"}


@pytest.fixture(autouse=True)
def known_limits(request, monkeypatch):
    if "command" not in request.node.name:
        monkeypatch.setattr(measuring, "bandwidth", lambda *args, **kwargs: 1e10)
        monkeypatch.setattr(measuring, "matrix_rate", lambda *args: 1e11)


@pytest.mark.parametrize("domain", ["text", "code", "image", "points", "molecule", "graph"])
def test_every_domain_is_profiled_and_the_counts_follow_the_shapes(domain):
    state, shape = torch.get_rng_state(), PRESETS["tiny"]
    found = {operation.name: operation for operation in profile("tiny", domain=domain, **QUICK).operations}
    assert all(operation.seconds > 0 and operation.intensity > 0 for operation in found.values())
    assert ("RoPE" in found) == (domain not in ("molecule", "graph"))
    assert found["output projection"].flops == shape.depth * 6 * 16 * shape.width**2
    assert found["attention"].flops == shape.depth * 12 * (2 * 8 * 8) * shape.width
    assert torch.equal(state, torch.get_rng_state())


def test_a_run_is_profiled_from_its_folder_and_keeps_its_weights(tmp_path):
    (tmp_path / "play.txt").write_text("to be or not to be, that is the question\n" * 200)
    run = pt.fit(tmp_path / "play.txt", domain="text", objective="next", steps=1, depth=1, out=tmp_path / "run")
    before = {name: weight.clone() for name, weight in run.model.state_dict().items()}
    for model in (run, tmp_path / "run"):
        found = profile(model, **QUICK)
        assert "next-token loss" in str(found) and found.subject.startswith("1 layer of")
    torch.testing.assert_close(run.model.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(ValueError, match="this run reads text"):
        profile(run, domain="image")


def test_the_report_derives_shares_and_distances_and_admits_a_loss():
    norm, product = Operation("add + norm + cast", 0.002, 1e6, 1e7), Operation("product", 0.006, 2e8, 1e6)
    found = Profile(
        subject="a model",
        device="a device",
        bandwidth=1e10,
        matrix_rate=1e11,
        step_seconds=0.01,
        planning_seconds=0.001,
        operations=(norm, product),
        unfused_norm=Operation(norm.name, 0.001, 1e6, 1e7),
    )
    assert (found.ridge, found.share(norm, "seconds")) == (10, 0.25)
    assert [found.distance(norm), found.distance(product)] == pytest.approx([2, 3])
    assert "fusion loses 1.00 ms, or 10.0% of the step" in " ".join(str(found).split())


@pytest.mark.parametrize(
    "options",
    [
        {"model": "huge"},
        {"model": None},
        {"domain": "smell"},
        {"length": 0},
        {"samples": 1.5},
        {"length": 10**9},
        {"precision": "fp8"},
        {"device": "abacus"},
        {"seconds": float("nan")},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError):
        profile(**options)


def test_stand_ins_have_distinct_edges_and_ids_in_range():
    layout = pt.create_model("tiny", ["code"], depth=1).config.layouts["code"]
    for length in (1, 6, 7, 300):
        tokens = stand_in("code", layout, length, np.random.default_rng(length), degree=6)
        assert len(tokens) == length and (tokens.ids < torch.tensor(layout.id_sizes)).all()
        assert tokens.edges.unique(dim=1).shape == tokens.edges.shape and tokens.edges.max() < length


def test_the_command_prints_the_table_and_writes_the_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(profile.__kwdefaults__, "seconds", 0.001)
    for arguments, code in ((["--plot", "plot.docx"], 1), (["tiny", "--samples", "2"], 0)):
        with pytest.raises(SystemExit) as stop:
            main(["profile", *arguments])
        assert stop.value.code == code
    out, err = capsys.readouterr()
    assert "must end in .png" in err and "from roofline" in out
    assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")


def test_the_module_of_the_subcommand_imports_nothing_heavy():
    code = "import sys, polytoken.cli.profile; print({'torch', 'matplotlib', 'numpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
