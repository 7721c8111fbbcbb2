"""Each way to one attention layer: polytoken, and PyTorch's own at their best."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from dense_peer import dense_bias, pad_structure
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import sdpa_kernel

from gpu_sections.harness import DEVICE, DTYPE, TOY, compiled
from polytoken.batch import pack
from polytoken.kernels import attention
from polytoken.kernels.transfer import pad, upload
from polytoken.models.planning import plan
from polytoken.profiling.operations import differentiated

WIDTH = 512  # of all heads together
SORTED_GROUPS = 4  # of a batch of uneven lengths, for the dense peer
SMALL_BATCH = 4096  # tokens, below which launching several groups costs more than the padding
FLEX_BLOCK = 128
# Its default tiles run out of shared memory with a relation table.
FLEX_OPTIONS = {"num_stages": 2, "num_warps": 4} | {f"BLOCK_{side}": 64 for side in ("M", "N", "M1", "N1", "M2", "N2")}


class Case:
    """One batch and one layer's inputs. Samples come sorted by length, which only the dense peer gains from."""

    def __init__(self, parts, head_width=64, causal=False):
        self.sets = sorted((tokens for part in parts for tokens in part.make()), key=len)
        self.layouts = {part.domain: part.layout() for part in parts}
        self.structure, self.causal, self.heads = pack(self.sets).structure, causal, 2 if TOY else WIDTH // head_width
        self.even = self.structure.lengths.min() == self.structure.lengths.max()
        size = int(self.structure.ends[-1]), self.heads, head_width
        self.qkv = [torch.randn(size, device=DEVICE, dtype=DTYPE) for _ in range(3)]
        self.radii = 2 ** torch.linspace(0, 3, self.heads, device=DEVICE)
        self.coefficients, self.table = (torch.randn(self.heads, size, device=DEVICE) for size in (4, 16))
        # The peers take one unit of length, and one table for all domains.
        self.unit = parts[0].layout().unit
        self.structure.units[:] = self.unit


class Way(NamedTuple):
    prepare: Callable[[], object]  # from the batch's arrays on the host to what every layer shares
    run: Callable[[], object]  # forward and backward
    output: Tensor  # [T, H, K]


def _way(prepare, forward, inputs, packed=lambda out: out, weights=()):
    run, _ = differentiated(forward, inputs, weights)
    # With gradients, or a compiled peer would be compiled a second time.
    return Way(prepare, run, packed(forward(*(x.detach().requires_grad_() for x in inputs))).detach())


def ours(case):
    def prepare():
        return plan(case.structure, case.layouts, case.causal, DEVICE)[0]

    def forward(q, k, v, coefficients, table):
        return attention(q, k, v, planned, radii=case.radii, coefficients=coefficients, table=table)

    planned = prepare()
    return _way(prepare, forward, [*case.qkv, case.coefficients, case.table.repeat(len(case.layouts), 1, 1)])


def dense(case):
    """Compiled, in groups of similar length that hold about as many tokens."""
    ends = case.structure.ends
    count = 1 if case.even or (ends[-1] < SMALL_BATCH and not TOY) else SORTED_GROUPS
    group_of = (ends - 1) * count // ends[-1]
    groups = [pack(compress(case.sets, group_of == group)).structure for group in np.unique(group_of)]

    def prepare():
        return [pad_structure(group, case.heads, DEVICE, DTYPE, case.unit) for group in groups]

    def forward(coefficients, table, *qkv):
        biases = [dense_bias(batch, case.radii, coefficients, table, DTYPE) for batch in batches]
        return [F.scaled_dot_product_attention(*qkv[3 * n : 3 * n + 3], bias) for n, bias in enumerate(biases)]

    def packed(outs):
        return torch.cat([batch.unpad(out.transpose(1, 2)) for batch, out in zip(batches, outs, strict=True)])

    batches = prepare()
    parts = [x.split([len(batch.rows) for batch in batches]) for x in case.qkv]
    qkv = [batch.pad(x[n]).clone().transpose(1, 2) for n, batch in enumerate(batches) for x in parts]
    return _way(prepare, compiled(forward), [case.coefficients, case.table, *qkv], packed)


def block_mask(sample):
    """What `create_block_mask` gives for packed samples, without looking at every pair."""
    from torch.nn.attention.flex_attention import BlockMask

    def listed(blocks):
        order = blocks.int().argsort(dim=1, descending=True, stable=True)
        return blocks.sum(1).int()[None, None], order.int()[None, None]

    first, last = sample[::FLEX_BLOCK], sample[FLEX_BLOCK - 1 :: FLEX_BLOCK]
    touched = (first[:, None] <= last) & (first <= last[:, None])
    full = (first[:, None] == last) & (first == last[:, None])
    return BlockMask.from_kv_blocks(
        *listed(touched & ~full), *listed(full), FLEX_BLOCK, lambda b, h, i, j: sample[i] == sample[j]
    )


def flex(case):
    """Packed. Its backward pass adds to a parameter atomically, so each query gets a copy; their sum is left out."""
    from torch.nn.attention.flex_attention import flex_attention

    s, tokens = case.structure, len(case.qkv[0])
    size = -(-tokens // FLEX_BLOCK) * FLEX_BLOCK

    def send(array):
        return upload(pad(array, size), DEVICE)

    def prepare():
        sample = np.append(s.per_token(np.arange(len(s.lengths))), np.full(size - tokens, len(s.lengths)))
        place, axes, placed, kinds = send((np.arange(tokens) - s.per_token(s.starts)).astype(np.int32)), [], None, None
        if s.coords is not None:
            axes = [send(axis) for axis in s.coords.T / case.unit]
            placed = None if s.frames.min() >= 0 else send(s.per_token(s.frames >= 0).astype(np.float32))
        if s.edges is not None:
            queries, keys = upload(s.edges, DEVICE).long()
            kinds = torch.zeros(size, int(s.lengths.max()), dtype=torch.uint8, device=DEVICE)
            kinds[queries, place[keys].long()] = upload(s.relations, DEVICE) + 1
        return block_mask(send(sample.astype(np.int32))), place, axes, placed, kinds

    def spread(parameter):
        return parameter[:, None].expand(-1, size, *parameter.shape[1:]).contiguous().requires_grad_(not TOY)

    mask, place, axes, placed, kinds = prepare()
    inverse = case.radii**-2
    c = [spread(column) for column in case.coefficients.T] if axes else []
    table = [] if kinds is None else [spread(F.pad(case.table, (1, 0)))]

    def score(value, b, h, i, j):
        if c:
            x, y, z = axes
            u = (1 + ((x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 + (z[i] - z[j]) ** 2) * inverse[h]).rsqrt()
            u = u if placed is None else u * placed[i]
            value = value + u * (c[0][h, i] + u * (c[1][h, i] + u * (c[2][h, i] + u * c[3][h, i])))
        return value + table[0][h, i, kinds[i, place[j]].int()] if table else value

    def forward(q, k, v):
        return attend(q, k, v, score, mask, kernel_options=FLEX_OPTIONS)

    def packed(out):
        return out[0, :, :tokens].transpose(0, 1)

    attend = compiled(flex_attention)
    qkv = [F.pad(x, (0, 0, 0, 0, 0, size - tokens)).transpose(0, 1)[None] for x in case.qkv]
    if TOY:  # a CPU has only the forward pass
        return Way(prepare, prepare, packed(forward(*qkv)))
    return _way(prepare, forward, qkv, packed, c + table)


def padded_without_bias(case, backend=None):
    s = case.structure
    real = upload(np.arange(s.lengths.max()) < s.lengths[:, None], DEVICE)
    mask = None if case.even or case.causal else real[:, None, None]

    def forward(q, k, v):
        with nullcontext() if backend is None else sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, mask, is_causal=case.causal)

    qkv = [x.new_zeros(*real.shape, *x.shape[1:]).index_put((real,), x).transpose(1, 2) for x in case.qkv]
    return _way(lambda: None, forward, qkv, lambda out: out.transpose(1, 2)[real])


def packed_without_bias(case):
    from torch.nn.attention.varlen import varlen_attn

    offsets = upload(np.append(0, case.structure.ends).astype(np.int32), DEVICE)
    longest, window = int(case.structure.lengths.max()), (-1, 0) if case.causal else (-1, -1)

    def forward(q, k, v):
        return varlen_attn(q, k, v, offsets, offsets, longest, longest, window_size=window)

    return _way(lambda: None, forward, case.qkv)
