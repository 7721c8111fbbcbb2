"""A whole training step of `tiny` on one CPU thread, beside a padded dense-bias Transformer of the same size.

Both pack or pad each batch inside the step, and meet it for the first time. The peer runs in the faster of its two
forms of attention, on the same shuffled batches, and on batches of like size from a sampler that sorts by length.
Neither is compiled, since a CPU would need a C++ compiler for that. Both use fused AdamW; the last column adds, to
polytoken alone, the extra time of Muon, which `polytoken train` uses.

In float32, part of the lead on an AMD processor with AVX-512 comes from the matrix library alone: polytoken's linear
layers call oneDNN, where stock PyTorch calls MKL. The peer is stock, and "same library" lends it those layers.
"""

import csv
import resource
import sys
import sysconfig
from functools import partial
from pathlib import Path

import numpy as np
import torch
from dense_peer import DenseTransformer, plain_attention
from timing import SHARED, print_table, side_by_side

import polytoken as pt
from polytoken.datasets.examples import Example
from polytoken.datasets.targets import Target
from polytoken.kernels.linear import onednn_is_faster
from polytoken.layers.linear import Linear
from polytoken.profiling.device import wall_seconds
from polytoken.training.objectives import Supervised
from polytoken.training.schedule import Schedule
from polytoken.training.stepping import Stepper

LIPOPHILICITY = SHARED / "data/molecules/scaffold/lipophilicity.csv"
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
FORMS = {"SDPA": torch.nn.functional.scaled_dot_product_attention, "products": plain_attention}
SHORT_FILE, LONGEST_FILE = 1024, 4096  # nodes
CPU = torch.device("cpu")


def molecules():
    with LIPOPHILICITY.open() as table:
        return [pt.tokenize("molecule", row["smiles"]) for row in csv.DictReader(table)]


def python_files():
    paths = [path for path in STANDARD_LIBRARY.glob("*/*.py") if path.parent.name not in ("site-packages", "test")]
    files = (pt.tokenize("code", path) for path in sorted(paths) if 0 < path.stat().st_size < 16 * LONGEST_FILE)
    return [tokens for tokens in files if len(tokens) <= LONGEST_FILE]


def make_rounds(sets, batch_size, batches, timed=3):
    """Return rounds of (shuffled, sorted) batches, the first of which warms up. Each spans the data's lengths."""
    rng = np.random.default_rng(0)
    examples = [Example([tokens], rng.normal(size=1)) for tokens in sorted(sets, key=len)]

    def one_round(count):
        # One sample from each quantile keeps a short round true to the data, long tail included.
        drawn = [rng.choice(rows) for rows in np.array_split(np.arange(len(examples)), count * batch_size)]
        middles = np.mean(np.reshape(drawn, (count, batch_size)), 1, keepdims=True).astype(int)
        in_order = middles + np.arange(batch_size) - batch_size // 2
        both = zip(rng.permutation(drawn).reshape(count, batch_size), in_order, strict=True)
        return [[[examples[row] for row in batch] for batch in pair] for pair in both]

    return [one_round(count) for count in (max(1, batches // 3), *[batches] * timed)]


def stock_peer(config, precision, attend):
    peer = DenseTransformer(config, CPU, precision, attend)
    for module in peer.model.modules():
        if isinstance(module, Linear):
            module.__class__ = torch.nn.Linear
    return peer


def peer_step(peer, order, pair):
    batch = pair[order]
    targets = torch.tensor(np.stack([example.values for example in batch]), dtype=torch.float32)
    peer.step(peer.collate(pt.pack([example.sets for example in batch])), targets)


def our_step(stepper, pair):
    stepper.step([Supervised([Target("y", None)])], [pair[0]])


def optimizer_seconds(stepper):
    for weight in stepper.model.parameters():
        weight.grad = torch.randn_like(weight)
    return wall_seconds(lambda: [optimizer.step() for optimizer in stepper.optimizers], CPU)


def compare(name, domain, rounds, precision):
    models = [pt.create_model("tiny", [domain], outputs={"y": 1}) for _ in range(2)]
    muon, adamw = (Stepper(model, Schedule(precision=precision), 1000, 0) for model in models)
    adamw.optimizers = [torch.optim.AdamW(adamw.model.parameters(), 1e-4, fused=True)]
    adamw.schedulers = [torch.optim.lr_scheduler.ConstantLR(adamw.optimizers[0], 1.0)]
    peers = {form: stock_peer(models[0].config, precision, attend) for form, attend in FORMS.items()}
    trial = side_by_side(
        {form: partial(peer_step, peer, 0) for form, peer in peers.items()}, [rounds[0][:1], rounds[0]]
    )
    form = min(trial, key=trial.get)
    ways = [partial(our_step, adamw), partial(peer_step, peers[form], 0), partial(peer_step, peers[form], 1)]
    if precision == "float32" and onednn_is_faster():
        ways.append(partial(peer_step, DenseTransformer(models[0].config, CPU, precision, FORMS[form]), 0))
    ours, shuffled, in_order, *lent = side_by_side(dict(enumerate(ways)), rounds).values()
    alike = lent[0] if lent else shuffled
    extra = optimizer_seconds(muon) - optimizer_seconds(adamw)
    milliseconds = (f"{seconds * 1e3:.0f}" for seconds in (ours, shuffled, in_order))
    ratios = (f"{ratio:.2f}" for ratio in (shuffled / ours, alike / ours, in_order / ours, shuffled / (ours + extra)))
    return name, precision, *milliseconds, form, *ratios


def large_file_memory():
    """Run before anything else, since the peak is that of the whole process."""
    paths = sorted(STANDARD_LIBRARY.glob("*.py"), key=lambda path: abs(path.stat().st_size - 55_000))[:16]
    files = {path.name: pt.tokenize("code", path) for path in paths}
    name = min((name for name in files if len(files[name]) >= 10_000), key=lambda name: len(files[name]))
    pt.create_model("tiny", ["code"])(pt.pack([files[name]])).pooled.square().sum().backward()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (
        f"Forward and backward on {name}, {len(files[name]):,} nodes that all see each other, float32: "
        f"the whole process peaks at {peak / 2**30:.2f} GiB (target: under 2)."
    )


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    memory = large_file_memory()
    files = python_files()
    short = [tokens for tokens in files if len(tokens) <= SHORT_FILE]
    workloads = [
        (f"4 Python files of up to {SHORT_FILE:,} nodes", "code", make_rounds(short, 4, 3, timed=2)),
        (f"2 Python files of up to {LONGEST_FILE:,} nodes", "code", make_rounds(files, 2, 3, timed=1)),
    ]
    if LIPOPHILICITY.exists():
        workloads.append(("32 Lipophilicity molecules", "molecule", make_rounds(molecules(), 32, 12)))
    else:
        print(f"No molecule rows: {LIPOPHILICITY} is missing.")
    rows = [compare(*workload, precision) for workload in workloads for precision in ("float32", "bf16")]
    print(f"torch {torch.__version__}, one thread")
    header = ["batch", "precision", "polytoken, ms", "peer, ms", "sorted peer, ms", "peer's attention"]
    print_table([*header, "speed-up (target 2)", "same library", "over sorted", "with Muon"], rows)
    print(f"\n{memory}")


if __name__ == "__main__":
    main()
