import pytest
import torch

from polytoken.kernels.cross_entropy import IGNORED, linear_cross_entropy, linear_cross_entropy_reference


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(("tokens", "ignored"), [(1, 0), (257, 0.3), (700, 0), (5, 1)])
def test_loss_and_gradients_match_the_reference(tokens, ignored, smoothing):
    torch.manual_seed(0)
    x, weight = (torch.randn(rows, 8, dtype=torch.float64, requires_grad=True) for rows in (tokens, 5000))
    targets = torch.randint(5000, (tokens,)).masked_fill(torch.rand(tokens) < ignored, IGNORED)
    results = []
    for way in (linear_cross_entropy, linear_cross_entropy_reference):
        loss = way(x, weight, targets, smoothing)
        results.append((loss, *torch.autograd.grad(0.3 * loss, (x, weight))))
    torch.testing.assert_close(*results)


def test_autocast_keeps_the_loss_and_gradients_in_float32():
    torch.manual_seed(0)
    x, weight, targets = torch.randn(300, 16), torch.randn(50, 16, requires_grad=True), torch.randint(50, (300,))
    with torch.autocast("cpu", torch.bfloat16):
        loss = linear_cross_entropy(x, weight, targets)
    want = linear_cross_entropy_reference(x, weight, targets)
    torch.testing.assert_close(loss, want, rtol=2e-3, atol=0)
    (got_grad,), (want_grad,) = (torch.autograd.grad(value, weight) for value in (loss, want))
    assert (got_grad - want_grad).norm() < 0.02 * want_grad.norm()
