"""Data sets of other libraries, and public ones from small files in their real layouts. Nothing is downloaded."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset

import polytoken as pt

SMALL = {"depth": 1, "width": 16, "heads": 2, "steps": 2, "quiet": True, "device": "cpu"}


@pytest.fixture
def lay(tmp_path, monkeypatch):
    pytest.importorskip("torch_geometric")
    monkeypatch.setenv("POLYTOKEN_CACHE", str(tmp_path))
    monkeypatch.setattr("urllib.request.urlopen", lambda *_, **__: (_ for _ in ()).throw(OSError("no network")))

    def write(name, content):
        (path := tmp_path / "public" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return write


def test_moleculenet_keeps_its_targets_names_and_reports_a_bad_row(lay):
    rows = [f"{'C' * n},{n % 2},{'' if n == 3 else n // 6}" for n in range(1, 12)]

    lay("moleculenet/clintox/raw/clintox.csv", "\n".join(["smiles,FDA_APPROVED,CT_TOX", "C(,1,0", *rows]))
    with pytest.warns(UserWarning, match="clintox.csv, row 1"):
        run = pt.fit("public:ClinTox", **SMALL)
    assert list(run.report["tasks"]) == ["FDA_APPROVED", "CT_TOX"]
    with pytest.warns(UserWarning, match="not a valid SMILES"):
        assert list(pt.fit("public:clintox", target="CT_TOX", **SMALL).report["tasks"]) == ["CT_TOX"]


def test_qm9_joins_structures_to_properties_and_leaves_out_its_doubtful_molecules(lay):
    from rdkit import Chem
    from rdkit.Chem import AllChem

    molecules = [Chem.AddHs(Chem.MolFromSmiles("C" * n + "O")) for n in range(1, 7)]
    for molecule in molecules:
        AllChem.EmbedMolecule(molecule, randomSeed=0)
    names = "A,B,C,mu,alpha,homo,lumo,gap,r2,zpve,u0,u298,h298,g298,cv,u0_atom,u298_atom,h298_atom,g298_atom"
    lay("qm9/raw/gdb9.sdf", "".join(Chem.MolToMolBlock(molecule) + "$$$$\n" for molecule in molecules))
    lay("qm9/raw/gdb9.sdf.csv", "\n".join([f"mol_id,{names}", *(f"gdb_{n}" + f",{n}.5" * 19 for n in range(1, 7))]))
    header = "3054 molecules from the 133885 failed the check\n" + "=====\n" * 7 + "Index GDB17 SMILES\n"
    lay("qm9/raw/uncharacterized.txt", header + "     2   CCO   C=C.O   CCO   28.1\n=====\n")
    with pytest.warns(UserWarning, match="consistency"):
        run = pt.fit("public:qm9", **SMALL)
    assert list(run.report["tasks"]) == names.split(",") and run.report["skipped"] == [1]
    assert run.reader.habits["molecule"].coords


def test_modelnet_keeps_its_own_split(lay):
    classes = ["bathtub", "bed", "chair", "desk", "dresser", "monitor", "night_stand", "sofa", "table", "toilet"]
    for height, name in enumerate(classes, 1):
        for split in ("train", "test"):  # ModelNet runs its header into the counts
            lay(f"modelnet10/raw/{name}/{split}/{name}.off", f"OFF3 1 0\n0 0 0\n1 0 0\n0 {height} 1\n3 0 1 2\n")
    run = pt.fit("public:modelnet10", groups=4, samples=64, **SMALL)
    assert run.report["examples"] == {"train": 10, "valid": 0, "test": 10} and run.targets[0].classes == classes


def test_cifar_has_its_class_names_and_its_test_set(lay, monkeypatch):
    pytest.importorskip("torchvision")
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    rng = np.random.default_rng(0)
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        batch = {"data": rng.integers(256, size=(2, 3072), dtype=np.uint8), "labels": [0, 1]}
        lay(f"cifar10/cifar-10-batches-py/{name}", pickle.dumps(batch))
    lay("cifar10/cifar-10-batches-py/batches.meta", pickle.dumps({"label_names": ["airplane", "bird"]}))
    run = pt.fit("public:cifar-10", **SMALL)
    assert run.report["examples"]["test"] == 2 and run.targets[0].classes == ["airplane", "bird"]
    assert run.evaluate("public:cifar10")["scores"] == run.report["scores"]["test"]


def test_a_wrong_name_or_a_failed_download_is_explained(lay):
    with pytest.raises(ValueError, match="choose from esol"):
        pt.fit("public:esoll")
    with pytest.raises(OSError, match=r"cannot download esol.*no network"):
        pt.fit("public:esol")


def test_a_pytorch_data_set_of_pairs_trains_predicts_and_evaluates():
    clouds = torch.randn(12, 20, 3, generator=torch.Generator().manual_seed(0))
    data = TensorDataset(clouds, torch.arange(12) % 3)
    run = pt.fit({"train": Subset(data, range(9)), "val": Subset(data, range(9, 12))}, domain="points", **SMALL)
    assert run.report["examples"] == {"train": 9, "valid": 3, "test": 0}
    assert run.predict(data)["label_prob"].tolist() == run.predict(clouds)["label_prob"].tolist()
    assert run.evaluate(Subset(data, range(9, 12)))["scores"] == run.report["scores"]["valid"]


def test_graphs_bring_their_own_labels():
    geometric = pytest.importorskip("torch_geometric.data")
    edges = torch.tensor([[0, 1, 2], [1, 2, 3]])
    for y, task in [
        (lambda n: torch.tensor([n / 3]), "regression"),
        (lambda n: torch.arange(4) % 2, "for each element"),
    ]:
        data = Subset(
            [geometric.Data(x=torch.full((4, 2), n / 5), edge_index=edges, y=y(n)) for n in range(8)], range(8)
        )
        assert task in pt.fit(data, domain="graph", **SMALL).report["tasks"]["label"]


def test_hugging_face_data_sets_keep_their_splits_class_names_and_pictures():
    datasets = pytest.importorskip("datasets")
    kinds = {"words": datasets.List(datasets.Value("string")), "picture": datasets.Image()}
    kinds |= {
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "tags": datasets.List(datasets.ClassLabel(names=["O", "X"])),
    }
    rows = {"words": [["a"] * n for n in range(1, 7)], "picture": [Image.new("L", (8, 8), n) for n in range(6)]}
    rows |= {"label": [0, 1, 0, 1, 0, 1], "tags": [[n % 2] * n for n in range(1, 7)]}
    whole = datasets.Dataset.from_dict(rows, datasets.Features(kinds))
    data = datasets.DatasetDict(train=whole.select(range(4)), test=whole.select([4, 5]))
    run = pt.fit(data, inputs={"words": "text", "picture": "image"}, target=["label", "tags"], **SMALL)
    assert run.report["examples"] == {"train": 4, "valid": 0, "test": 2}
    assert [(t.classes, t.per_token) for t in run.targets] == [(["no", "yes"], False), (["O", "X"], True)]
    assert run.predict(whole.to_iterable_dataset())["error"].isna().all()
