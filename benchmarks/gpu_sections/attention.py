"""One attention layer beside its peers."""

from functools import partial
from typing import NamedTuple

from torch.nn.attention import SDPBackend

from gpu_sections import attention_ways as ways
from gpu_sections.harness import TOY, Section, attempt, memory, ms, ran, require_close, seconds, times, verdict
from gpu_sections.workloads import CLOUDS, EVEN_FILES, EVEN_MOLECULES, PYTHON_FILES, SMILES, STUDIED, TREE, Samples

LAYERS = 6  # that share a plan, as in `small`


class Timing(NamedTuple):
    layer: float
    planning: float
    extra_bytes: int

    @property
    def total(self):
        return self.layer + self.planning / LAYERS

    def __str__(self):
        return f"{ms(self.layer)} + {ms(self.planning / LAYERS)} ({self.extra_bytes / 2**20:,.0f})"


def time_way(way):
    layer = seconds(way.run)
    before, peak = memory(way.run)
    return Timing(layer, seconds(way.prepare), peak - before)


def time_peer(make, case, expected):
    way = make(case)
    if expected is not None:
        require_close(way.output, expected)
    return time_way(way)


def fastest_without_bias(case, expected=None):
    """Return the name and the timing of PyTorch's best kernel for these lengths, or None for both."""
    makers = {"SDPA": ways.padded_without_bias}
    if not TOY:
        makers["cuDNN"] = partial(ways.padded_without_bias, backend=SDPBackend.CUDNN_ATTENTION)
        makers["FlashAttention"] = ways.packed_without_bias
    found = {name: attempt(time_peer, make, case, expected) for name, make in makers.items()}
    return min((pair for pair in found.items() if ran(pair[1])), key=lambda pair: pair[1].layer, default=(None, None))


def with_bias(parts, head_width, goal):
    case = ways.Case(parts, head_width)
    way = ways.ours(case)
    ours = time_way(way)
    peers = [attempt(time_peer, make, case, way.output) for make in (ways.dense, ways.flex)]
    name, floor = fastest_without_bias(case)
    kernels, planned = (
        min((getattr(peer, part) / getattr(ours, part) for peer in peers if ran(peer)), default=None)
        for part in ("layer", "total")
    )
    slowdown = floor and ours.layer / floor.layer
    cells = [*map(str, (ours, *peers)), f"{ms(floor.layer)}, {name}" if floor else "failed"]
    met = verdict(planned and planned >= goal, slowdown and slowdown <= 1.5)
    return [*cells, times(kernels), times(planned), times(slowdown), met]


def without_bias(samples, causal):
    case = ways.Case([samples], causal=causal)
    way = ways.ours(case)
    ours, (name, peer) = time_way(way), fastest_without_bias(case, way.output)
    speed_up = peer and peer.layer / ours.total
    cell = f"{ms(peer.layer)}, {name}" if peer else "failed"
    return [str(ours), cell, times(peer and peer.layer / ours.layer), times(speed_up), verdict(peer and speed_up >= 1)]


def biased_row(*parts, head_width=64):
    goal = 1.3 if parts == (EVEN_MOLECULES,) else 3
    return f"≥ {goal}x; ≤ 1.5x no bias", partial(with_bias, parts, head_width, goal)


def unbiased_row(count, lengths, causal=False):
    return "≥ 1x", partial(without_bias, Samples("text", count, lengths), causal)


COLUMNS = ["polytoken", "dense", "FlexAttention", "no bias", "speed-up", "with planning", "÷ no bias", "met"]
MIXED = (
    EVEN_MOLECULES._replace(count=512, lengths=(10, 60)),
    CLOUDS._replace(count=32, lengths=(64, 1024)),
    Samples("code", 16, (100, 2048), TREE),
    Samples("text", 128, (5, 200)),
)
SECTIONS = {
    "attention": Section(
        "Attention with a learned bias",
        f"One layer of 8 heads of 64. A cell is the layer's time + its share of planning, which {LAYERS} layers share "
        "(and its extra memory in MiB). Planning goes from arrays on the host to the device, for the peers too, and "
        "is counted as if nothing overlapped it. The speed-up is over the faster peer, and the target counts planning. "
        f"Dense is compiled, and takes uneven lengths in {ways.SORTED_GROUPS} sorted groups. FlexAttention has 64-wide "
        "tiles and a copy of the bias parameters for each query. No bias is the fastest of PyTorch's own kernels. "
        "Molecules have both biases and a relation for every pair, clouds have distances, and files 6 edges a node.",
        COLUMNS,
        {name: biased_row(samples) for name, samples in STUDIED.items()},
    ),
    "attention-other": Section(
        "Attention on other workloads",
        "The same, on workloads that the kernels were not designed around. The heads are 512 wide together.",
        COLUMNS,
        {
            "2,048 molecules with Lipophilicity's lengths, no distances": biased_row(SMILES),
            "16 files with the standard library's lengths, to 8,192": biased_row(
                Samples("code", 16, PYTHON_FILES, TREE)
            ),
            "molecules, clouds, files and texts in one batch": biased_row(*MIXED),
            "32 clouds of 1,500 points, heads of 32": biased_row(
                CLOUDS._replace(count=32, lengths=(1500, 1500)), head_width=32
            ),
            "32 files of 1,000 nodes, heads of 128": biased_row(
                EVEN_FILES._replace(lengths=(1000, 1000)), head_width=128
            ),
            "a small batch: 32 molecules": biased_row(SMILES._replace(count=32)),
        },
    ),
    "no-bias": Section(
        "Attention with no bias",
        "Against the fastest of SDPA, cuDNN and packed FlashAttention, whose preparation is not counted. Where "
        "polytoken hands the batch to one of them, it can only draw level.",
        ["polytoken", "PyTorch", "speed-up", "with planning", "met"],
        {
            "64 samples of 1,024": unbiased_row(64, (1024, 1024)),
            "32 causal texts of 2,048": unbiased_row(32, (2048, 2048), causal=True),
            "32 causal texts of 256–4,096": unbiased_row(32, (256, 4096), causal=True),
            "4,096 texts of 4–30": unbiased_row(4096, (4, 30)),
        },
    ),
}
