import pytest
import torch

from polytoken.layers.dropout import Dropout


@pytest.mark.parametrize("rate", [1e-9, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_element_is_dropped_at_the_rate_and_the_rest_are_scaled(rate, dtype):
    torch.manual_seed(0)
    x = torch.ones(40_001, 5, dtype=dtype, requires_grad=True)
    y = Dropout(rate)(x)
    y.sum().backward()
    dropped = (y == 0).float()
    torch.testing.assert_close(dropped.mean(0), torch.full((5,), rate), rtol=0, atol=0.01)
    assert (dropped[:, 0] * dropped[:, 1]).mean().item() == pytest.approx(rate**2, abs=0.01)
    assert y.max().item() == pytest.approx(1 / (1 - rate), rel=0.005)
    assert y.dtype == dtype and torch.equal(x.grad, y)


def test_the_seed_decides_and_evaluation_drops_nothing():
    dropout, x, runs = Dropout(0.3), torch.randn(7, 9), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        runs.append(dropout(x))
    assert torch.equal(runs[0], runs[1]) and not torch.equal(runs[0], runs[2])
    assert torch.equal(dropout.eval()(x), x)
