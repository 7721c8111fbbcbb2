"""A run on disk: a folder of safetensors and JSON."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, entry_points, version
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from polytoken.datasets.examples import Habit, Input, Reader
from polytoken.datasets.targets import Target
from polytoken.files import check_writable, write_together
from polytoken.models.model import Model, ModelConfig
from polytoken.registry import domains, get_domain
from polytoken.run import card
from polytoken.run.arguments import checked
from polytoken.tokenizers.text import Vocabulary
from polytoken.training.objectives.seq2seq import Answer

FORMAT_VERSION = 2
_FORMAT_1_DEFAULTS = {"answer": None, "aligned": False}
MANIFEST, WEIGHTS, REPORT = "run.json", "model.safetensors", "report.json"
PAGES = ("report.html", "polytoken-report.html")  # the second where a file of the user's has the first name
PAGE_MARK = "<!doctype html><!-- Written by polytoken, which replaces this file unless this comment is deleted. -->"
# What reads an input or computes an answer. Their versions explain a prediction that differs on another machine.
_LIBRARIES = ("polytoken", "torch", "numpy", "tokenizers", "tree-sitter", "pillow", "trimesh", "rdkit")


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that `save` would not write, before the work is done."""
    if (held := _run_files(folder)) and not checked("overwrite", overwrite, bool):
        what = "a finished run" if held[0].name == MANIFEST else held[0].name
        raise FileExistsError(f"{folder} already holds {what}; choose another folder, or ask to overwrite it")
    for name in (MANIFEST, WEIGHTS, REPORT):
        check_writable(folder / name)


def is_page(path: Path) -> bool:
    """Return whether `path` is a report page that training wrote."""
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(len(PAGE_MARK)) == PAGE_MARK.encode()
    return False


def check_storable(reader: Reader) -> None:
    _stored_options(reader)


def save(folder: Path, run: Mapping[str, Any], overwrite: bool) -> None:
    """Write the fields of a `Run`. Other files in the folder are left alone."""
    check_destination(folder, overwrite)
    models, reader = run["models"], run["reader"]
    options, files = _stored_options(reader)
    for member, model in enumerate(models):
        files[_weights_file(member)] = safetensors.torch.save({k: v.cpu() for k, v in model.state_dict().items()})
    files[REPORT] = _json(run["report"])
    plug_ins = _plug_ins(reader, models[0].config)
    manifest = {
        "format_version": FORMAT_VERSION,
        "versions": _versions(filter(None, plug_ins.values())),
        "plug_ins": plug_ins,
        "inputs": [asdict(spec) for spec in reader.inputs],
        "options": options,
        "habits": {domain: asdict(habit) for domain, habit in reader.habits.items()},
        "targets": [asdict(target) for target in run["targets"]],
        "context": run["context"],
        "answer": run["answer"] and asdict(run["answer"]),
        "aligned": run["aligned"],
        "model": models[0].config.to_json(),
        "ensemble": len(models),
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    replacing, readme = _run_files(folder), folder / card.FILE_NAME
    replacing += [readme] * card.is_ours(readme)
    pages = [folder / name for name in PAGES if is_page(folder / name)]
    if not ((folder / REPORT).is_file() and (folder / REPORT).read_bytes() == files[REPORT]):
        replacing += pages  # they describe the run that goes
    if readme in replacing or not readme.exists():
        files[card.FILE_NAME] = card.model_card(run)
    write_together(folder, files | {MANIFEST: _json(manifest)}, replacing)


def load(folder: Path) -> dict[str, Any]:
    """Return the fields of the `Run` saved in `folder`."""
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a run: it has no {MANIFEST}")
    return load_files(str(folder), folder.joinpath)


def load_files(name: str, fetch: Callable[[str], Path]) -> dict[str, Any]:
    """The same for a run whose files `fetch` finds by their names."""
    try:
        manifest = json.loads(fetch(MANIFEST).read_bytes())
        if (found := manifest["format_version"]) > FORMAT_VERSION:
            raise ValueError(f"its format version is {found}, and this polytoken reads {FORMAT_VERSION}; upgrade it")
        return _restore(fetch, _FORMAT_1_DEFAULTS | manifest)
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        understood = isinstance(error, ValueError) and not isinstance(error, json.JSONDecodeError)
        cause = error if understood else f"{MANIFEST} is damaged ({error!r:.200})"
        raise ValueError(f"cannot open the run {name}: {cause}") from error


def _restore(fetch: Callable[[str], Path], manifest: dict[str, Any]) -> dict[str, Any]:
    def read(name: str) -> bytes:
        content = fetch(name).read_bytes()
        if hashlib.sha256(content).hexdigest() != manifest["sha256"][name]:
            raise ValueError(f"{name} is damaged, or belongs to another run")
        return content

    for domain, package in manifest.get("plug_ins", {}).items():  # the first runs of format 1 have no such key
        _require_plug_in(domain, package)
    options = {}
    for number, (domain, stored) in enumerate(manifest["options"].items()):
        options[domain] = get_domain(domain).resolve(stored)
        if _vocabulary_file(number) in manifest["sha256"]:
            controls = stored["vocab"]["controls"]
            options[domain]["vocab"] = Vocabulary(read(_vocabulary_file(number)), controls and tuple(controls))
    with torch.random.fork_rng(devices=[]):  # the starting weights are thrown away, and the caller's seed is kept
        models = []
        for member in range(manifest["ensemble"]):
            models.append(Model(ModelConfig.from_json(manifest["model"])).eval())
            models[-1].load_state_dict(safetensors.torch.load(read(_weights_file(member))))
    habits = {domain: Habit(**habit) for domain, habit in manifest["habits"].items()}
    return {
        "models": tuple(models),
        "reader": Reader(tuple(Input(**spec) for spec in manifest["inputs"]), options, habits),
        "targets": tuple(Target(**target) for target in manifest["targets"]),
        "context": manifest["context"],
        "answer": manifest["answer"] and Answer(**manifest["answer"]),
        "aligned": manifest["aligned"],
        "report": json.loads(read(REPORT)),
    }


def _plug_ins(reader: Reader, config: ModelConfig) -> dict[str, str | None]:
    """Return the package of each domain from outside that the run needs; None for one that a script registered."""
    needed = [*reader.options, *(domain for domain, layout in config.layouts.items() if layout.encoder is None)]
    outside = [domain for domain in needed if not get_domain(domain).built_in]
    installed = entry_points(group="polytoken.domains") if outside else ()
    packages = {point.name: point.dist.name for point in installed if point.dist}
    return {domain: packages.get(domain) for domain in outside}


def _require_plug_in(domain: str, package: str | None) -> None:
    # A built-in domain of the same name would make other tokens.
    if domain not in domains() or get_domain(domain).built_in:
        remedy = f"install the package {package!r}" if package else "first run the code that registers it"
        raise ValueError(f"it reads the domain {domain!r}, whose plug-in is missing; {remedy}")


def _stored_options(reader: Reader) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return each domain's options as JSON can hold them, and the files of their vocabularies."""
    options, files = {}, {}
    for number, (domain, chosen) in enumerate(reader.options.items()):
        options[domain] = dict(chosen)
        if isinstance(chosen.get("vocab"), Vocabulary):
            options[domain]["vocab"] = {"file": _vocabulary_file(number), "controls": chosen["vocab"].controls}
            files[_vocabulary_file(number)] = chosen["vocab"].tokenizer_json
        try:
            _json(options[domain])
        except TypeError as error:
            raise ValueError(f"the {domain} options cannot be saved with a run: {error}") from error
    return options, files


def _run_files(folder: Path) -> list[Path]:
    """Return the files in `folder` that have the names of a run's, the manifest first."""
    named = [folder / name for name in (MANIFEST, WEIGHTS, REPORT)]
    numbered = ("vocabulary-[0-9].json", "model-[1-9].safetensors", "model-[1-9][0-9].safetensors")
    return [path for path in (*named, *(path for name in numbered for path in folder.glob(name))) if path.is_file()]


def _versions(plug_ins: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in (*_LIBRARIES, *plug_ins):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def _weights_file(member: int) -> str:
    return f"model-{member}.safetensors" if member else WEIGHTS


def _vocabulary_file(domain_number: int) -> str:
    return f"vocabulary-{domain_number}.json"


def _json(content: Any) -> bytes:
    return json.dumps(content, indent=1).encode() + b"\n"
