from types import SimpleNamespace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from polytoken.kernels import linear as kernel
from polytoken.kernels.linear import linear, onednn_is_faster


@pytest.fixture
def products(monkeypatch):
    """Send every product that may go there to oneDNN, on any processor, and list the calls."""
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("needs oneDNN")
    torch.manual_seed(0)
    calls, product = [], kernel._product
    monkeypatch.setattr(kernel, "onednn_is_faster", lambda: True)
    monkeypatch.setattr(kernel, "SMALLEST_PRODUCT", 1)
    monkeypatch.setattr(kernel, "_product", lambda a, b: calls.append(a.shape) or product(a, b))
    return calls


@pytest.mark.parametrize("rows", [(1,), (67,), (3, 5)])
@pytest.mark.parametrize(("inputs", "outputs"), [(32, 96), (96, 32), (7, 7), (1, 5), (5, 1)])
@pytest.mark.parametrize("strided", [False, True])
def test_output_and_gradients_match_pytorchs(rows, inputs, outputs, strided, products):
    step = 1 + strided
    x, weight = (torch.randn(*size, inputs * step)[..., ::step].requires_grad_() for size in (rows, (outputs,)))
    up = torch.randn(outputs).expand(*rows, -1) if strided else torch.randn(*rows, outputs)
    got, want = linear(x, weight), x @ weight.T
    found, expected = ((y, *torch.autograd.grad(y, (x, weight), up)) for y in (got, want))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert len(products) == 3


def test_a_frozen_weight_costs_no_product(products):
    x, weight = torch.randn(9, 8, requires_grad=True), torch.randn(4, 8)
    linear(x, weight).mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, 2 * weight.sum(0).expand(9, 8))
    assert len(products) == 2


def test_other_precisions_counters_and_compilers_get_the_public_operator(products, monkeypatch):
    x, weight = torch.randn(9, 8), torch.randn(4, 8)
    assert linear(x.double(), weight.double()).dtype == torch.float64
    with torch.autocast("cpu", torch.bfloat16):
        assert linear(x, weight).dtype == torch.bfloat16
    with FlopCounterMode(display=False) as counter:
        linear(x, weight)
    assert counter.get_total_flops() == 2 * 9 * 8 * 4
    torch.testing.assert_close(torch.compile(linear, backend="eager", fullgraph=True)(x, weight), x @ weight.T)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    linear(x, weight)
    assert not products


@pytest.mark.parametrize("cpu", [{"cpu_name": "Intel Xeon", "avx512_f": True}, {"cpu_name": "AMD Ryzen"}, {}])
def test_other_processors_keep_pytorchs_choice(cpu, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    assert not onednn_is_faster.__wrapped__()


def test_a_build_without_the_operator_keeps_pytorchs_choice(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD EPYC", "avx512_f": True})
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    assert not onednn_is_faster.__wrapped__()


@pytest.mark.parametrize(("rows", "outputs"), [(1, 1024), (16, 1024), (3, 1025)])
def test_a_decoding_step_gives_the_plain_product(rows, outputs):
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(count, 256, generator=generator) for count in (rows, outputs))
    with torch.inference_mode():
        torch.testing.assert_close(linear(x, weight), x @ weight.T, atol=1e-4, rtol=1e-4)
