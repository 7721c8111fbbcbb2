"""Time attention and add_norm on a CPU, forward and backward, beside PyTorch's own ways.

Attention is four layers of 4 heads of 32, as in `tiny`. Planning counts, and so does the peer's padding and the
dense bias, which it builds once for all layers. Inputs are generated, with the shapes of real batches.
"""

import torch
from timing import print_table, side_by_side
from torch.nn import functional as F

from polytoken.kernels import add_norm, attention, plan_attention

LAYERS, HEADS, WIDTH = 4, 4, 32
RADII = torch.tensor([0.5, 1.0, 2.0, 4.0])
COEFFICIENTS = torch.randn(HEADS, 4, requires_grad=True)
TABLE = torch.randn(1, HEADS, 16, requires_grad=True)
WORKLOADS = {
    "32 molecules of 5-60 atoms, an edge a pair": {"samples": 32, "lengths": (5, 60), "edges": "all"},
    "the same, sorted to 28-32 atoms": {"samples": 32, "lengths": (28, 32), "edges": "all"},
    "64 texts of 4-20 tokens": {"samples": 64, "lengths": (4, 20)},
    "32 images of 48 patches": {"samples": 32, "lengths": (48, 48)},
    "32 clouds of 64 points, distance bias": {"samples": 32, "lengths": (64, 64), "coords": True},
    "8 causal texts of 256": {"samples": 8, "lengths": (256, 256), "causal": True},
    "4 files of 100-1,000 nodes, 6 edges a node": {"samples": 4, "lengths": (100, 1000), "edges": "few"},
    "the same, window of 256": {"samples": 4, "lengths": (100, 1000), "edges": "few", "reach": 128},
}


def make_batch(samples, lengths, edges=None, coords=False, causal=False, reach=None):
    lengths = torch.randint(lengths[0], lengths[1] + 1, (samples,))
    sample = torch.repeat_interleave(lengths)
    own, hi = torch.arange(len(sample)), lengths.cumsum(0)[sample]
    lo = first = hi - lengths[sample]
    parts = {"coords": torch.randn(len(own), 3)} if coords else {}
    if edges == "all":
        parts["edges"] = (sample[:, None] == sample).nonzero().T.contiguous()
    elif edges == "few":
        pairs = torch.stack([own.repeat(6), (lo + torch.rand(6, len(own)) * (hi - lo)).long().flatten()])
        parts["edges"] = pairs.unique(dim=1).contiguous()
    if edges:
        parts["relations"] = torch.randint(10, parts["edges"].shape[1:])
    if reach:
        lo, hi = lo.maximum(own - reach), hi.minimum(own + reach + 1)
    qkv = torch.randn(len(own), 3, HEADS, WIDTH)
    return {"lo": lo, "hi": own + 1 if causal else hi, "parts": parts, "qkv": qkv} | {
        "place": (sample, own - first),
        "shape": (samples, int(lengths.max())),
        "whole": None if reach or lengths.min() < lengths.max() else "causal" if causal else "open",
    }


def ours(batch):
    plan = plan_attention(batch["lo"], batch["hi"], **batch["parts"])
    q, k, v = (x.requires_grad_() for x in batch["qkv"].unbind(1))
    outs = [attention(q, k, v, plan, radii=RADII, coefficients=COEFFICIENTS, table=TABLE) for _ in range(LAYERS)]
    torch.autograd.backward(outs, [out.detach() for out in outs])
    return outs[0]


def padded(batch):
    (sample, rank), (samples, longest), parts = batch["place"], batch["shape"], batch["parts"]

    def pad(x):
        if len(x) == samples * longest:
            return x.view(samples, longest, *x.shape[1:])
        return x.new_zeros(samples, longest, *x.shape[1:]).index_put_((sample, rank), x)

    bias = None
    if not batch["whole"]:
        lo, hi = (pad(batch[name] - torch.arange(len(rank)) + rank)[:, None, :, None] for name in ("lo", "hi"))
        bias = torch.where((lo <= torch.arange(longest)) & (torch.arange(longest) < hi), 0.0, -1e9)
    if "coords" in parts:
        distances = torch.cdist(*[pad(parts["coords"])] * 2, compute_mode="donot_use_mm_for_euclid_dist")
        u = (1 + (distances[:, None] / RADII[:, None, None]).square()).rsqrt()
        c1, c2, c3, c4 = COEFFICIENTS.T[..., None, None]
        bias = u * (c1 + u * (c2 + u * (c3 + u * c4))) + (0 if bias is None else bias)
    if "edges" in parts:
        i, j = parts["edges"]
        bias = torch.zeros(HEADS, samples, longest, longest) + (0 if bias is None else bias[:, 0])
        pairs = (sample[i] * longest + rank[i]) * longest + rank[j]
        values = TABLE[0].index_select(1, parts["relations"])
        bias = bias.flatten(1).scatter_add(1, pairs.expand_as(values), values).view(bias.shape).transpose(0, 1)
    q, k, v = (x.requires_grad_() for x in pad(batch["qkv"]).permute(2, 0, 3, 1, 4))
    causal = batch["whole"] == "causal"
    outs = [F.scaled_dot_product_attention(q, k, v, bias, is_causal=causal) for _ in range(LAYERS)]
    torch.autograd.backward(outs, [out.detach() for out in outs])
    return outs[0]


def norm_step(norm):
    def step(tensors):
        outputs = norm(*tensors)
        torch.autograd.grad(outputs, tensors, [output.detach() for output in outputs])

    return step


def native_norm(x, residual, weight):
    summed = x + residual
    return F.rms_norm(summed, weight.shape, weight, 1e-6), summed


def row(name, ways, rounds):
    mine, peer = side_by_side(dict(enumerate(ways)), rounds).values()
    return name, f"{mine * 1e3:.2f}", f"{peer * 1e3:.2f}", f"{peer / mine:.2f}"


def main():
    torch.manual_seed(0)
    rows = []
    for name, workload in WORKLOADS.items():
        rounds = [[make_batch(**workload)] for _ in range(8)]
        first = rounds[0][0]
        torch.testing.assert_close(ours(first), padded(first).transpose(1, 2)[first["place"]], rtol=1e-4, atol=1e-4)
        rows.append(row(f"attention: {name}", (ours, padded), rounds))
    for shape in ((64, 128), (1024, 128), (2048, 512), (2048, 4096)):
        tensors = [torch.randn(size, requires_grad=True) for size in (shape, shape, shape[1:])]
        rows.append(row(f"add_norm: {shape}", map(norm_step, (add_norm, native_norm)), [[tensors] * 2] * 6))
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    print_table(["workload", "polytoken, ms", "PyTorch, ms", "speed-up"], rows)


if __name__ == "__main__":
    main()
