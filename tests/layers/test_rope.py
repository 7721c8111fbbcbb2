import torch

from polytoken.layers.rope import rotate, rotation


def test_equal_axes_are_ordinary_rope():
    t = torch.tensor([0.0, 1.0, 151.0])
    angles = t[:, None] * 10_000 ** (-torch.arange(0, 8, 2) / 8)
    torch.testing.assert_close(rotation(t[:, None].expand(3, 3), 8, 10_000)[:, 0, :, 1], angles.sin())


def test_scores_depend_on_offsets_alone():
    torch.manual_seed(0)
    x, positions = torch.randn(5, 2, 12), 4 * torch.rand(5, 3)

    def scores(at):
        turned = rotate(x, rotation(at, 12, 100))
        return torch.einsum("ihk,jhk->hij", turned, turned)

    torch.testing.assert_close(scores(positions), scores(positions + torch.tensor([3.0, -2, 7])), atol=1e-4, rtol=0)
    assert not torch.allclose(scores(positions), scores(-positions), atol=0.1)


def test_positions_stay_float32_under_autocast():
    positions = torch.arange(1024.0)[:, None].expand(-1, 3)
    with torch.autocast("cpu", torch.bfloat16):
        turn = rotation(positions, 8, 10_000)
    assert torch.equal(turn, rotation(positions, 8, 10_000))
