import pytest
import torch

from polytoken.training.optimizers import Muon


@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (16, 16)])
def test_muon_takes_the_steps_that_pytorchs_does(shape):
    torch.manual_seed(0)
    start = torch.randn(3, *shape)
    ours, theirs = ([torch.nn.Parameter(matrix.clone()) for matrix in start] for _ in range(2))
    optimizers = [
        Muon(ours, 0.01, 0.1, torch.float32),
        torch.optim.Muon(theirs, 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn(shape)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    got, want = (torch.stack(matrices).detach() - start for matrices in (ours, theirs))
    assert (got - want).norm() < 0.05 * want.norm()
