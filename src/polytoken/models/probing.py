"""Reading attention's weights out of the fused kernel, which never holds them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from polytoken.batch import Batch
from polytoken.kernels import Plan, attention
from polytoken.layers.attention import Bias, SelfAttention
from polytoken.models.model import Model, Output


class Probe(NamedTuple):
    """What one layer gave the kernel. Its output is linear in the values, so chosen values reveal the weights."""

    q: Tensor  # [T, H, K]
    k: Tensor  # [T, H, K], grouped heads repeated
    plan: Plan
    bias: Bias

    @torch.no_grad()
    def weights(self) -> Tensor:
        """Return how much each query takes from each key, [H, T, T]. One-hot values give K keys a pass."""
        count, heads, width = self.q.shape
        keys = nn.functional.pad(torch.eye(count, device=self.q.device), (0, -count % width))
        parts = [self._mix(part[:, None].repeat(1, heads, 1)) for part in keys.split(width, 1)]
        return torch.cat(parts, 2)[..., :count].transpose(0, 1)

    @torch.enable_grad()
    def received(self, queries: Sequence[int]) -> Tensor:
        """Return the mean of those rows of `weights`, [H, T], in linear memory: it is the values' gradient."""
        values = torch.zeros_like(self.q, requires_grad=True)
        taken = self._mix(values)[list(queries), :, 0].sum() / len(queries)
        return torch.autograd.grad(taken, values)[0][..., 0].T

    def _mix(self, values: Tensor) -> Tensor:
        return attention(self.q, self.k, values, self.plan, **self.bias._asdict())


@torch.no_grad()
def probe(model: Model, batch: Batch) -> tuple[Output, list[Probe]]:
    """Run `model`, and return a probe of each layer of its backbone."""
    layers = [module for module in model.backbone.modules() if isinstance(module, SelfAttention)]
    found: dict[nn.Module, Probe] = {}

    def record(layer: SelfAttention, arguments: tuple[Any, ...]) -> None:
        x, plan, turn, bias = arguments
        if layer not in found:  # a large scene is read again, ever coarser
            q, k, _ = layer.project(x, turn)
            k = k.repeat_interleave(layer.heads // layer.key_heads, 1)
            found[layer] = Probe(q.float().contiguous(), k.float(), plan, Bias(*(part.detach() for part in bias)))

    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    try:
        return model.eval()(batch), [found[layer] for layer in layers]
    finally:
        for hook in hooks:
            hook.remove()
