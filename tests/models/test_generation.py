import pytest
import torch

from polytoken.models.generation import sample

LOGITS = torch.tensor([0.1, 0.5, 0.15, 0.25]).log()


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "drawn"),
    [(0, None, 1, {1}), (1, None, 1, {0, 1, 2, 3}), (1, 2, 1, {1, 3}), (1, 99, 0.8, {1, 2, 3}), (1e-30, None, 1, {1})],
)
def test_what_can_be_drawn(temperature, top_k, top_p, drawn):
    generator = torch.Generator().manual_seed(0)
    assert {sample(LOGITS, temperature, top_k, top_p, generator) for _ in range(200)} == drawn
