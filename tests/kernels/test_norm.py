from functools import partial
from importlib.util import find_spec

import pytest
import torch
from torch.nn import functional as F

from polytoken.kernels import add_norm, add_norm_reference

TRITON = pytest.param(True, marks=pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton"))
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


@pytest.fixture(params=[False, TRITON], ids=["pytorch", "triton"])
def path(request):
    """The choice of kernels and its device. Deterministic mode fills `torch.empty` with NaN."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield request.param, "cuda" if request.param and torch.cuda.is_available() else "cpu"
    torch.use_deterministic_algorithms(False)


def operands(shape, device="cpu", dtype=torch.float32, stream=torch.float32, bias=False):
    width = shape[-1]
    x = torch.randn(*shape[:-1], width + 2).to(device, dtype)[..., :width]
    residual = None if stream is None else (torch.randn(shape) + 1).to(device, stream)
    return x, residual, torch.randn(width, device=device), torch.randn(width, device=device) if bias else None


def outputs_and_gradients(function, tensors, loss):
    leaves = [None if x is None else x.detach().requires_grad_() for x in tensors]
    outputs = function(*leaves)
    loss(*outputs).backward()
    return [*outputs, *(None if x is None else x.grad for x in leaves)]


def compare(function, tensors, centre=False, loss=None):
    ups = torch.randn(2, *tensors[0].shape, device=tensors[0].device)
    loss = loss or (lambda normed, summed: (normed * ups[0] + summed * ups[1]).sum())
    got, want = (
        outputs_and_gradients(partial(f, centre=centre), tensors, loss) for f in (function, add_norm_reference)
    )
    for found, expected in zip(got, want, strict=True):
        scale = 1 if expected is None or not expected.numel() else max(1, expected.abs().max().item())
        torch.testing.assert_close(found, expected, rtol=0, atol=scale * TOLERANCE[tensors[0].dtype])


def test_the_reference_is_pytorchs_norms():
    x, residual, weight, bias = operands((5, 12), bias=True)
    torch.testing.assert_close(add_norm_reference(x, residual, weight)[0], F.rms_norm(x + residual, [12], weight, 1e-6))
    layer_norm = F.layer_norm(x, [12], weight, bias, 1e-6)
    torch.testing.assert_close(add_norm_reference(x, None, weight, bias, centre=True)[0], layer_norm)


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("shape", [(1, 3), (70, 128), (2, 5, 100), (19, 769), (3, 8192), (0, 8), (16,)], ids=str)
def test_output_and_gradients_match_the_reference(shape, centre, path):
    compare(partial(add_norm, triton=path[0]), operands(shape, path[1], bias=centre), centre)


@pytest.mark.parametrize("stream", [torch.float32, torch.float16, None])
def test_half_precision_beside_any_stream(stream, path):
    compare(partial(add_norm, triton=path[0]), operands((9, 96), path[1], torch.float16, stream, bias=True))


@pytest.mark.parametrize("output", [0, 1])
def test_an_expanded_gradient_of_one_output_alone(output, path):
    compare(partial(add_norm, triton=path[0]), operands((9, 40), path[1]), loss=lambda *both: both[output].sum())


def test_the_cast(path):
    normed, summed = add_norm(*operands((4, 32), path[1]), dtype=torch.float16, triton=path[0])
    assert (normed.dtype, summed.dtype) == (torch.float16, torch.float32)


def test_float64_and_autocast():
    tensors = [x.double().requires_grad_() for x in operands((3, 7), bias=True)]
    assert torch.autograd.gradcheck(add_norm, tensors)
    with torch.autocast("cpu", torch.bfloat16):
        compare(add_norm, operands((9, 96), dtype=torch.bfloat16))


@pytest.mark.parametrize("stream", [torch.float32, None])
def test_operator_registration(stream, path):
    tensors = [x if x is None else x.requires_grad_() for x in operands((3, 20), path[1], torch.float16, stream, True)]
    arguments = (*tensors, 1e-6, stream is None, torch.float16, path[0])
    assert set(torch.library.opcheck(torch.ops.polytoken.add_norm.default, arguments).values()) == {"SUCCESS"}


def test_one_graph(path):
    compiled = torch.compile(add_norm, fullgraph=True, backend="aot_eager")
    compare(partial(compiled, triton=path[0] or None), operands((5, 24), path[1]))


def test_mismatched_shapes_are_refused():
    x, residual, weight, _ = operands((4, 8))
    with pytest.raises(ValueError, match="the residual is"):
        add_norm(x, residual[:1], weight)
    with pytest.raises(ValueError, match=r"must be \[8\]"):
        add_norm(x, residual, weight[:4])


@pytest.mark.gpu
@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("width", [128, 768, 1000, 8192])
def test_bfloat16_on_a_device(width, centre):
    compare(add_norm, operands((4099, width), "cuda", torch.bfloat16, bias=centre), centre)
