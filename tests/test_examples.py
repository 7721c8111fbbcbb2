import pickle
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import polytoken as pt


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "arguments"), [("own_loop", [0]), ("in_lightning", [])])
def test_an_example_learns(name, arguments, monkeypatch, tmp_path):
    if name == "in_lightning":
        pytest.importorskip("lightning")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    losses = import_module(name).main(*arguments)
    assert sum(losses[-4:]) < sum(losses[:4]) / 3


@pytest.mark.filterwarnings("ignore")
def test_batches_come_whole_from_a_loaders_worker(samples, scrambled):
    sets, model = [pt.tokenize(domain, inputs[0]) for domain, inputs in samples.items()], scrambled()
    (batch,) = DataLoader(pickle.loads(pickle.dumps(sets)), batch_size=5, collate_fn=pt.pack, num_workers=1)
    torch.testing.assert_close(model(batch).pooled, model(pt.pack(sets)).pooled)
