import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

import polytoken as pt
from polytoken.profiling.stand_ins import stand_in

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "docs" / "benchmarks-gpu.md"

toy_run = pytest.mark.skipif(torch.cuda.is_available() or not find_spec("triton"), reason="needs Triton's interpreter")


def gpu_benchmark(*arguments, **environment):
    # The blocked modules are those that a GPU host may lack.
    code = """
import runpy, sys
sys.modules.update(dict.fromkeys("matplotlib pandas PIL rdkit rich scipy tokenizers tree_sitter trimesh typer".split()))
sys.argv[0] = "benchmarks/gpu.py"
sys.path.insert(0, "benchmarks")
runpy.run_path(sys.argv[0], run_name="__main__")
"""
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


@toy_run
def test_every_gpu_row_runs_at_toy_size_and_leaves_the_table_as_published(tmp_path):
    done = gpu_benchmark(OUT=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "failed" not in done.stdout, done.stderr
    table = (tmp_path / TABLE.name).read_text(encoding="utf-8")
    assert table == TABLE.read_text(encoding="utf-8")
    assert done.stdout.count(" s)\n") == table.count("\n| ") - 2 * table.count("\n## ")


@toy_run
def test_a_run_keeps_the_rows_that_it_does_not_measure(tmp_path):
    row = "\n| 131,072 points | linear; trains | "
    head, tail = TABLE.read_text(encoding="utf-8").split(row)
    measured = head + row + "1 | 2 | yes | some card |\n" + tail.partition("\n")[2]
    (tmp_path / "table.md").write_text(measured, encoding="utf-8")
    done = gpu_benchmark("memory", "--missing", "--unchecked", "--out", str(tmp_path / "table.md"))
    assert done.returncode == 0, done.stderr
    assert "131,072" not in done.stdout
    assert (tmp_path / "table.md").read_text(encoding="utf-8") == measured


@pytest.mark.parametrize(
    ("domain", "structure"),
    [("molecule", {"degree": 100, "coords": True}), ("code", {"degree": 2}), ("points", {"coords": True})],
)
def test_the_dense_peer_computes_what_the_model_does(domain, structure, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from dense_peer import DenseTransformer, plain_attention

    config, rng = pt.create_model("tiny", [domain], depth=2).config, np.random.default_rng(0)
    batch = pt.pack([stand_in(domain, config.layouts[domain], length, rng, **structure) for length in (3, 40, 17)])
    for attend in (torch.nn.functional.scaled_dot_product_attention, plain_attention):
        peer = DenseTransformer(config, torch.device("cpu"), "float32", attend)
        torch.testing.assert_close(peer.pooled(*peer.collate(batch)), peer.model(batch).pooled, rtol=1e-4, atol=1e-4)
