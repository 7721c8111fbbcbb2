"""Well-known data sets by name.

torch-geometric and torchvision download them. Their files are then read like any user's, so that a faulty row is
reported and not dropped, and the targets keep their names and units.
"""

from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from polytoken.datasets.adapters import INPUT_COLUMN, LABEL_COLUMN
from polytoken.datasets.cache import cache_folder
from polytoken.datasets.tables import Table, read_table
from polytoken.files import read_text

PREFIX = "public:"
_MOLECULENET = (
    "esol",
    "freesolv",
    "lipo",
    "hiv",
    "bace",
    "bbbp",
    "tox21",
    "toxcast",
    "sider",
    "clintox",
    "muv",
    "pcba",
)
_DOMAINS = {
    **dict.fromkeys((*_MOLECULENET, "qm9"), "molecule"),
    **dict.fromkeys(("modelnet10", "modelnet40"), "points"),
    **dict.fromkeys(("cifar10", "cifar100"), "image"),
}


@dataclass(frozen=True)
class PublicSet:
    data: Any  # a table, a folder or a dict of data sets
    inputs: dict[str, str] | None  # None for a folder
    targets: list[str]
    domain: str | None = None


def public_name(data: Any) -> str | None:
    """Return the name in `public:NAME`, or None for any other data."""
    if not isinstance(data, str) or not data.startswith(PREFIX):
        return None
    name = data.removeprefix(PREFIX).lower().replace("-", "").replace("lipophilicity", "lipo")
    if name not in _DOMAINS:
        raise ValueError(f"unknown public data set {data!r}; choose from {', '.join(_DOMAINS)}")
    return name


def open_public(name: str) -> PublicSet:
    root = cache_folder() / "public"
    try:
        if name in _MOLECULENET:
            return _moleculenet(root / "moleculenet", name)
        if name == "qm9":
            return _qm9(root / name)
        if _DOMAINS[name] == "points":
            return PublicSet(_downloaded("ModelNet", root / name, name[-2:]).raw_dir, None, [], "points")
        kind = getattr(_library("torchvision"), name.upper())
        splits = {split: kind(root / name, train=split == "train", download=True) for split in ("train", "test")}
        return PublicSet(splits, {INPUT_COLUMN: "image"}, [LABEL_COLUMN])
    except (OSError, RuntimeError) as error:
        raise OSError(f"cannot download {name} to {root}: {error}") from error


def _moleculenet(root: Path, name: str) -> PublicSet:
    dataset = _downloaded("MoleculeNet", root, name)
    table = read_table(dataset.raw_paths[0])
    names, (smiles, targets) = list(table.columns), dataset.names[name][3:]
    chosen = names[targets] if isinstance(targets, slice) else [names[targets]]
    return PublicSet(table, {names[smiles]: "molecule"}, chosen)


def _qm9(root: Path) -> PublicSet:
    structures, properties, doubtful = _downloaded("QM9", root).raw_paths
    molecules, values = read_table(structures), read_table(properties)
    if len(molecules) != len(values):
        raise ValueError(f"{structures} and {properties} differ in length; delete them to download them again")
    # Its authors list, by number, the molecules whose geometry does not match their bonds.
    numbers = [words[0] for words in map(str.split, read_text(Path(doubtful)).splitlines()) if words]
    errors = {int(number) - 1: "failed QM9's own consistency check" for number in numbers if number.isdigit()}
    errors = {row: cause for row, cause in errors.items() if 0 <= row < len(molecules)} | molecules.errors
    table: Table = replace(molecules, columns=molecules.columns | values.columns, errors=errors)
    return PublicSet(table, {"molecule": "molecule"}, list(values.columns)[1:20])


def _downloaded(kind: str, root: Path, *arguments: str) -> Any:
    """Return one of torch-geometric's data sets with its raw files in place, and not converted to graphs."""
    raw_only = {"has_process": False, "load": lambda self, path: None}
    return type(kind, (getattr(_library("torch_geometric"), kind),), raw_only)(str(root), *arguments)


def _library(name: str) -> Any:
    try:
        return import_module(f"{name}.datasets")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f'this data set needs {name}: pip install ".[public]"') from error
