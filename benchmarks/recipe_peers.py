"""Each field's usual tool, on the splits that recipes.py uses.

    python benchmarks/recipe_peers.py [NAME ...]

The networks train for a fixed time with a one-cycle schedule, so run nothing else meanwhile.
Needs `pip install timm`, and for Chemprop `pip install chemprop`.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import public_data
import torch
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from timing import print_table
from torch import nn

MOLECULE_SETS = ("esol", "freesolv", "lipophilicity", "bbbp", "bace")


def molecule_score(truth, predicted):
    if truth.nunique() == 2:
        return f"roc_auc {roc_auc_score(truth, predicted):.3f}"
    return f"rmse {root_mean_squared_error(truth, predicted):.3f}"


def forest(name, scratch):
    from rdkit import Chem
    from rdkit.Chem import Descriptors, rdFingerprintGenerator
    from sklearn.ensemble import RandomForestRegressor

    table, morgan = pd.read_csv(public_data.molecules(name)), rdFingerprintGenerator.GetMorganGenerator(2)
    rows = [
        [*morgan.GetCountFingerprintAsNumPy(molecule), *Descriptors.CalcMolDescriptors(molecule).values()]
        for molecule in map(Chem.MolFromSmiles, table["smiles"])
    ]
    x, train, test = np.nan_to_num(rows).clip(-1e30, 1e30), table["split"] == "train", table["split"] == "test"
    model = RandomForestRegressor(500, max_features=0.3, n_jobs=-1, random_state=0).fit(x[train], table["y"][train])
    return molecule_score(table["y"][test], model.predict(x[test]))


def chemprop(name, scratch):
    table = pd.read_csv(public_data.molecules(name)).replace({"split": {"valid": "val"}})
    table.to_csv(scratch / "data.csv", index=False)
    task = "classification" if table["y"].nunique() == 2 else "regression"
    columns = ["--smiles-columns", "smiles", "--target-columns", "y", "--splits-column", "split"]
    command = [Path(sys.executable).with_name("chemprop"), "train", "-i", scratch / "data.csv", "-o", scratch / "run"]
    subprocess.run([*command, "--task-type", task, *columns], check=True, capture_output=True)
    predicted = pd.read_csv(next((scratch / "run").rglob("test_predictions.csv")))["y"]
    return molecule_score(table["y"][table["split"] == "test"], predicted)


def linear_svm(scratch):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    table = pd.read_csv(public_data.DATA / "text/banking77.csv")
    train, test = (table[table["split"] == split] for split in ("train", "test"))
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    scores = [
        make_pipeline(features, LinearSVC()).fit(train["text"], train["label"]).score(test["text"], test["label"])
        for features in (words, make_union(words, letters))
    ]
    return "accuracy {:.1%}; with character n-grams too {:.1%}".format(*scores)


def train_for(minutes, model, train, test, augment, batch_size, rate, clock=time.perf_counter):
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.05, fused=True)
    (x, y), start, seen = train, clock(), 0
    while (done := (clock() - start) / (60 * minutes)) < 1:
        optimizer.param_groups[0]["lr"] = rate * min(done / 0.1 + 0.01, (1 - done) / 0.9)
        batch = torch.randperm(len(x))[:batch_size]
        nn.functional.cross_entropy(model(augment(x[batch])), y[batch], label_smoothing=0.1).backward()
        optimizer.step()
        optimizer.zero_grad()
        seen += batch_size
    with torch.no_grad():
        chosen = torch.cat([model.eval()(part) for part in test[0].split(32)]).argmax(1)
    return f"accuracy {(chosen == test[1]).float().mean():.1%} after {seen / len(x):.0f} epochs"


def resnet(scratch):
    import timm
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    folder = public_data.clothing(scratch)
    read = v2.Compose([v2.ToImage(), v2.Resize((64, 48)), v2.ToDtype(torch.float32, scale=True)])

    def arrays(split):
        pictures, labels = zip(*ImageFolder(folder / split, read), strict=True)
        return 4 * torch.stack(pictures) - 2, torch.tensor(labels)

    def reframed(x):  # a shift, a stretch and a mirror for each picture
        zoom = torch.empty(len(x), 2).uniform_(-0.15, 0.15).exp()
        zoom[:, 0] *= torch.randint(2, (len(x),)) * 2 - 1
        frames = torch.cat([zoom.diag_embed(), torch.empty(len(x), 2, 1).uniform_(-0.2, 0.2)], 2)
        grid = nn.functional.affine_grid(frames, x.shape, align_corners=False)
        moved = nn.functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
        return moved.contiguous(memory_format=torch.channels_last)

    model = timm.create_model("resnet18", num_classes=10).to(memory_format=torch.channels_last)
    return train_for(10, model, arrays("train"), arrays("test"), reframed, 64, 2e-3)


def dense(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.LeakyReLU(0.2))


class PointNet(nn.Module):
    """With no input transform, which upright shapes do not need."""

    def __init__(self):
        super().__init__()
        self.points = nn.Sequential(dense(3, 64), dense(64, 128), dense(128, 256))
        self.head = nn.Sequential(dense(256, 256), nn.Dropout(0.3), nn.Linear(256, 14))

    def forward(self, x):
        x = x[:, :512]
        return self.head(self.points(x.flatten(0, 1)).unflatten(0, x.shape[:2]).max(1).values)


class DGCNN(nn.Module):
    """Narrower than the paper's and on 256 points, so that a CPU gets through enough epochs."""

    def __init__(self):
        super().__init__()
        self.edges = nn.ModuleList([dense(6, 32), dense(64, 64), dense(128, 64)])
        self.points = dense(160, 256)
        self.head = nn.Sequential(dense(512, 256), nn.Dropout(0.3), nn.Linear(256, 14))

    def forward(self, x):
        x, levels = x[:, :256], []
        for layer in self.edges:
            near = torch.cdist(x.detach(), x.detach()).topk(10, largest=False).indices
            rows = near + x.shape[1] * torch.arange(len(x))[:, None, None]
            others = x.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, near.shape)
            own = x[:, :, None].expand_as(others)
            x = layer(torch.cat([others - own, own], 3).flatten(0, 2)).unflatten(0, near.shape).max(2).values
            levels.append(x)
        x = self.points(torch.cat(levels, 2).flatten(0, 1)).unflatten(0, x.shape[:2])
        return self.head(torch.cat([x.max(1).values, x.mean(1)], 1))


def shapes(network, scratch):
    def distorted(x):  # as polytoken's recipe does: a stretch, and sometimes other axes
        turns = torch.eye(3)[torch.rand(len(x), 3).argsort(1)] * (torch.randint(2, (len(x), 1, 3)) * 2 - 1)
        turns = torch.where(torch.rand(len(x), 1, 1) < 0.4, turns, torch.eye(3))
        return x[:, torch.randperm(x.shape[1])] @ turns * torch.empty(len(x), 1, 3).uniform_(-0.1, 0.1).exp()

    train, test = (tuple(map(torch.from_numpy, split)) for split in public_data.ldraw_arrays().values())
    return train_for(5, network(), train, test, distorted, 16, 2e-3)


PEERS = {
    **{f"{peer.__name__}-{name}": partial(peer, name) for peer in (forest, chemprop) for name in MOLECULE_SETS},
    "svm-banking77": linear_svm,
    "resnet18-clothing48": resnet,
    "pointnet-ldraw14": partial(shapes, PointNet),
    "dgcnn-ldraw14": partial(shapes, DGCNN),
}


def main():
    rows = []
    for name in sys.argv[1:] or PEERS:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            rows.append((name, PEERS[name](Path(scratch)), f"{time.perf_counter() - start:.0f}"))
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print_table(["peer", "test score", "seconds"], rows)


if __name__ == "__main__":
    main()
