"""The usual way to a structural bias: pad the batch, write the bias to memory, and hand it to PyTorch's attention."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polytoken.kernels.reference import KINDS
from polytoken.kernels.transfer import upload
from polytoken.layers.rope import rotate, rotation
from polytoken.models.model import Model
from polytoken.training.acceleration import autocast

DENSE_EDGES = 1 / 8  # from this share of the padded pairs, one product over all pairs beats scattering the edges


class Padded(NamedTuple):
    """A batch of B samples, each padded to L tokens."""

    rows: Tensor  # [T] where each token lies among the B * L
    real: Tensor  # [B, L]
    coords: Tensor | None = None  # [B, L, 3]
    placed: Tensor | None = None  # [B] which samples have coords, unless all do
    kinds: Tensor | None = None  # [B, L, L, 16] or [E, 16], 1 for each relation
    pairs: Tensor | None = None  # [H, E] where each edge lies in the bias

    def pad(self, x):
        """[T, ...] -> [B, L, ...]."""
        if len(x) < self.real.numel():
            x = x.new_zeros(self.real.numel(), *x.shape[1:]).index_copy(0, self.rows, x)
        return x.unflatten(0, self.real.shape)

    def unpad(self, x):
        return x.flatten(0, 1)[self.rows]


def pad_structure(structure, heads, device, dtype, unit=1.0):
    s = structure
    multiple = 8 if device.type == "cuda" else 1  # which the fused kernels want of a bias's rows
    samples, longest = len(s.lengths), int(-(-s.lengths.max() // multiple) * multiple)
    rows = np.arange(s.ends[-1]) + s.per_token(np.arange(samples) * longest - s.starts)
    batch = Padded(upload(rows, device), upload(np.arange(longest) < s.lengths[:, None], device))
    if s.coords is not None:
        placed = None if s.frames.min() >= 0 else upload(s.frames >= 0, device)
        batch = batch._replace(coords=batch.pad(upload(s.coords / unit, device)), placed=placed)
    if s.edges is not None:
        queries, keys = batch.rows[upload(s.edges, device).long()]
        pairs, kinds = queries * longest + keys % longest, upload(s.relations, device).long()
        if len(pairs) > DENSE_EDGES * samples * longest**2:
            dense = torch.zeros(samples, longest, longest, KINDS, dtype=dtype, device=device)
            dense.view(-1).index_fill_(0, pairs * KINDS + kinds, 1)
            return batch._replace(kinds=dense)
        skipped = queries // longest * (heads - 1) + torch.arange(heads, device=device)[:, None]
        one_hot = (kinds[:, None] == torch.arange(KINDS, device=device)).to(dtype)
        return batch._replace(kinds=one_hot, pairs=pairs + skipped * longest**2)
    return batch


def dense_bias(batch, radii, coefficients, table, dtype):
    """Return [B, H, L, L]. The table enters through a product, whose backward pass needs no atomics."""
    (samples, longest), heads = batch.real.shape, len(radii)
    bias = torch.where(batch.real, 0.0, -torch.inf)[:, None, None]
    if batch.coords is not None:
        squared = (batch.coords[:, :, None] - batch.coords[:, None]).square().sum(-1)[:, None]
        u, c = (1 + squared / radii[:, None, None] ** 2).rsqrt(), coefficients[:, :, None, None]
        u = u if batch.placed is None else u * batch.placed[:, None, None, None]
        bias = bias + u * (c[:, 0] + u * (c[:, 1] + u * (c[:, 2] + u * c[:, 3])))
    if batch.kinds is not None and batch.pairs is None:
        bias = bias.to(dtype) + (batch.kinds @ table.T.to(dtype)).permute(0, 3, 1, 2)
    bias = bias.to(dtype).expand(samples, heads, longest, longest).contiguous()
    if batch.pairs is not None:
        values = table.to(dtype) @ batch.kinds.T
        bias = bias.flatten().scatter_add(0, batch.pairs.flatten(), values.flatten()).view(bias.shape)
    return bias


def plain_attention(q, k, v, bias):
    """On a CPU a learned bias sends `scaled_dot_product_attention` down a slow path, which this can beat."""
    scores = torch.baddbmm(bias.flatten(0, 1), q.flatten(0, 1), k.flatten(0, 1).mT, alpha=q.shape[-1] ** -0.5)
    return torch.bmm(scores.softmax(-1), v.flatten(0, 1)).view(q.shape)


def _norm(x, module):
    return F.rms_norm(x, module.weight.shape, module.weight, 1e-6)


def _block(block, x, bias, turn, attend):
    heads = block.attention.heads
    qk, v = block.attention.qkv(_norm(x, block.attention_norm)).unflatten(-1, (3 * heads, -1)).split(2 * heads, 2)
    q, k = rotate(qk, turn).transpose(1, 2).chunk(2, 1)
    x = x + block.attention.out(attend(q, k, v.transpose(1, 2), bias).transpose(1, 2).flatten(2))
    return x + block.feed_forward(_norm(x, block.feed_forward_norm))


class DenseTransformer:
    """Trains the weights of a polytoken model of one domain and one head, padded, with one bias for all layers.

    Its encoder reads the packed tokens, which is kinder than most padded models are to themselves.
    """

    def __init__(self, config, device, precision, attend=F.scaled_dot_product_attention, compiled=lambda f: f):
        self.model, self.precision, self.attend = Model(config).to(device), precision, attend
        self.dtype = torch.float32 if precision == "float32" else torch.bfloat16
        self.block, self.bias = compiled(_block), compiled(dense_bias)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)

    def collate(self, batch):
        model, s = self.model, batch.structure
        ((content, layout),) = zip(batch.contents.values(), model.config.layouts.values(), strict=True)
        padded = pad_structure(s, model.config.backbone.heads, model.device, self.dtype, layout.unit)
        return content.to(model.device), padded, upload(s.positions, model.device) if s.positions.any() else None

    def pooled(self, content, padded, positions):
        backbone, shape = self.model.backbone, self.model.config.backbone
        x = padded.pad(self.model.encoders[0](content).float())
        turn = None if positions is None else padded.pad(rotation(positions, shape.head_width, shape.rope_base))
        bias = self.bias(padded, backbone.radii, backbone.distance_bias[0], self.model.relation_bias[0][0], self.dtype)
        for block in backbone.blocks:
            x = self.block(block, x, bias, turn, self.attend)
        real = padded.real[..., None]
        return (_norm(x, backbone.norm) * real).sum(1) / real.sum(1)

    def step(self, collated, targets):
        with autocast(self.precision, self.model.device):
            loss = F.mse_loss(self.model.heads[0](self.pooled(*collated)), targets)
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
