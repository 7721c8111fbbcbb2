"""Attention written densely: the specification, and the oracle of the tests. Its memory is quadratic."""

import torch
from torch import Tensor

KINDS = 16  # relation kinds a domain
POWERS = 4  # terms of the distance polynomial


def attention_reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lo: Tensor,
    hi: Tensor,
    *,
    coords: Tensor | None = None,
    frames: Tensor | None = None,
    edges: Tensor | None = None,
    relations: Tensor | None = None,
    domains: Tensor | None = None,
    key_coords: Tensor | None = None,
    key_frames: Tensor | None = None,
    radii: Tensor | None = None,
    coefficients: Tensor | None = None,
    table: Tensor | None = None,
) -> Tensor:
    """Take the arguments of `plan_attention` and `attention` together, and return [Tq, H, K]."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("ihk,jhk->hij", q, k) * q.shape[-1] ** -0.5
    if coords is not None and radii is not None and coefficients is not None:
        key_coords = coords if key_coords is None else key_coords
        squared = (coords.to(q.dtype)[:, None] - key_coords.to(q.dtype)).square().sum(-1)
        u = (1 + squared / radii[:, None, None] ** 2).rsqrt()
        phi = torch.stack([coefficients[:, n, None, None] * u ** (n + 1) for n in range(POWERS)]).sum(0)
        frames = torch.zeros_like(lo) if frames is None else frames
        key_frames = frames if key_frames is None else key_frames
        scores = scores + phi.where((frames[:, None] == key_frames) & (frames[:, None] >= 0), 0)
    if edges is not None and relations is not None and table is not None:
        related = table.new_zeros(len(q), len(k), KINDS)
        related[edges[0].long(), edges[1].long(), relations.long()] = 1
        domains = torch.zeros_like(lo) if domains is None else domains
        scores = scores + torch.einsum("ijr,ihr->hij", related, table[domains.long()])
    key = torch.arange(len(k), device=k.device)
    seen = (lo[:, None] <= key) & (key < hi[:, None])
    weights = scores.masked_fill(~seen, torch.finfo(scores.dtype).min).softmax(-1) * seen
    return torch.einsum("hij,jhk->ihk", weights.to(v.dtype), v)
