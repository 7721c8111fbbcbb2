from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.utils import clip_grad_norm_
from torch.optim import AdamW

from polytoken.batch import pack
from polytoken.datasets.examples import Example
from polytoken.datasets.targets import Target
from polytoken.kernels import dispatch
from polytoken.layers.config import BackboneConfig
from polytoken.models.model import Model, ModelConfig
from polytoken.profiling.stand_ins import stand_in
from polytoken.registry import get_domain
from polytoken.training.acceleration import choose_device, choose_precision, training_twin
from polytoken.training.objectives import NextToken, Supervised
from polytoken.training.schedule import Schedule
from polytoken.training.stepping import Stepper

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy, on far places

STRUCTURES = {
    "molecule": {"degree": 1000, "coords": True},
    "code": {"degree": 3},
    "points": {"coords": True},
    "image": {},
    "text": {},
}
LARGE_BATCH = 2**30


def make_model(*domains, window=None, causal=False, **shape):
    torch.manual_seed(0)
    layouts = {name: get_domain(name).layout() for name in domains}
    if window:
        layouts["points"] = replace(layouts["points"], window=window)
    backbone = BackboneConfig(depth=2, width=32, heads=2, **shape)
    return Model(ModelConfig(backbone=backbone, layouts=layouts, outputs={"y": 1, "class": 2}, causal=causal))


def samples(model, lengths, seed=0):
    rng, layouts = np.random.default_rng(seed), model.config.layouts
    return [stand_in(name, layouts[name], int(n), rng, **STRUCTURES[name]) for name in layouts for n in lengths]


def gradients(model, batch):
    model.zero_grad()
    tokens = model(batch).tokens
    (tokens * torch.linspace(-1, 1, tokens.numel()).view_as(tokens)).sum().backward()
    return {name: weight.grad for name, weight in model.named_parameters()}


@pytest.fixture
def compiler(monkeypatch):
    """Make `torch.compile` refuse graph breaks, count its graphs and note its modes, and generate no code."""
    torch.compiler.reset()
    counter, real = CompileCounterWithBackend("aot_eager"), torch.compile
    counter.modes = []

    def compile(function, mode):
        counter.modes.append(mode)
        return real(function, backend=counter, fullgraph=True)

    monkeypatch.setattr(torch, "compile", compile)
    yield counter
    torch.compiler.reset()


@pytest.fixture
def triton_on_cpu(monkeypatch):
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("needs Triton's interpreter")
    monkeypatch.setattr(dispatch, "_obstacle", lambda device: None)


@pytest.fixture
def idle_kernels(triton_on_cpu, monkeypatch):
    """Plan for Triton but launch nothing, so that batches can have real sizes."""
    from triton.runtime.interpreter import InterpretedFunction

    monkeypatch.setattr(InterpretedFunction, "__getitem__", lambda self, grid: lambda *args, **kwargs: None)


def test_choices_are_checked():
    assert choose_precision("auto", choose_device("cpu")) in ("bf16", "float32")
    with pytest.raises(ValueError, match="unknown precision"):
        choose_precision("int4", torch.device("cpu"))
    with pytest.raises(ValueError, match="cannot use device"):
        choose_device("abacus")


def test_compiled_blocks_give_the_eager_gradients_and_never_a_cuda_graph_without_triton(compiler):
    model = make_model("molecule", "code", checkpointing=True)
    batch = pack(samples(model, [5, 9]))
    twin = training_twin(model, "float32", compile=True, batch_tokens=1)
    torch.testing.assert_close(gradients(twin, batch), gradients(model, batch), rtol=1e-4, atol=1e-4)
    assert compiler.modes == [None, None]
    assert compiler.frame_count == 2  # the first block has no residual yet


def test_a_graphed_backbone_gives_the_eager_gradients_and_marks_one_step_for_two_calls(
    compiler, triton_on_cpu, monkeypatch
):
    model, events = make_model("points", window=4), []
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", partial(events.append, "step"))
    batch = pack(samples(model, [20]))
    twin = training_twin(model, "float32", compile=True, batch_tokens=1)
    twin.backbone.register_forward_pre_hook(lambda *_: events.append("backbone"))
    torch.testing.assert_close(gradients(twin, batch), gradients(model, batch), rtol=1e-4, atol=1e-4)
    assert events == ["step", "backbone", "backbone"]
    assert (compiler.modes, compiler.frame_count) == (["reduce-overhead"], 1)


def test_blocks_are_not_compiled_again_after_the_first_batch(compiler, idle_kernels):
    model, rng = make_model("code"), np.random.default_rng(0)
    twin = training_twin(model, "float32", compile=True, batch_tokens=LARGE_BATCH)
    for seed in range(25):
        gradients(twin, pack(samples(model, rng.lognormal(rng.uniform(1, 5), 1, rng.integers(1, 9)) + 2, seed)))
        assert compiler.frame_count == 2


def test_a_stream_of_molecules_compiles_once_and_needs_few_cuda_graphs(compiler, idle_kernels):
    model, rng, shapes = make_model("molecule"), np.random.default_rng(0), set()
    twin = training_twin(model, "float32", compile=True, batch_tokens=1)
    twin.backbone.register_forward_pre_hook(lambda _, inputs: shapes.add(tuple(x.shape for x in inputs[1].layout)))
    molecules = samples(model, rng.lognormal(np.log(26), 0.32, 500))  # as in Lipophilicity
    for _ in range(100):
        twin(pack([molecules[i] for i in rng.integers(len(molecules), size=32)]))
    assert compiler.frame_count == 1
    assert len(shapes) <= 12


@pytest.mark.parametrize("causal", [False, True])
def test_a_step_reads_nothing_back_from_the_device(causal, idle_kernels, monkeypatch):
    """The meta device holds no values, so `.item()`, `.cpu()`, `nonzero` and boolean indexing all raise on it."""
    # Nor has it autocast or the fused optimiser calls.
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *args, foreach: clip_grad_norm_(*args))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device=None: False)
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    monkeypatch.setattr(torch.optim, "AdamW", lambda *args, fused, **kwargs: AdamW(*args, **kwargs))
    model = make_model("text", causal=True) if causal else make_model(*STRUCTURES, window=4)
    examples = [Example([tokens], np.array([0.5, 1])) for tokens in samples(model, [3, 40])]
    objective = NextToken("text", np.ones(1)) if causal else Supervised([Target("y", None), Target("class", "ab")])
    stepper = Stepper(model.to("meta"), Schedule(precision="float32"), 10, 100)
    loss = stepper.step([objective], [examples])
    with pytest.raises(RuntimeError, match="meta"):
        loss.item()
