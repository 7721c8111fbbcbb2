"""A run on disk: a folder of safetensors and JSON."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from polytoken.datasets.examples import Habit, Input, Reader
from polytoken.datasets.targets import Target
from polytoken.files import written_whole
from polytoken.models.model import Model, ModelConfig
from polytoken.registry import get_domain
from polytoken.tokenizers.text import Vocabulary

FORMAT_VERSION = 1
MANIFEST, WEIGHTS, REPORT = "run.json", "model.safetensors", "report.json"


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that `save` would not write, before the work is done."""
    if not overwrite:
        for name in (MANIFEST, WEIGHTS, REPORT):
            if (folder / name).exists():
                held = "a finished run" if name == MANIFEST else name
                raise FileExistsError(f"{folder} already holds {held}; choose another folder, or ask to overwrite it")
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OSError(f"cannot save a run in {folder}: {nearest} is not a folder that can be written")


def check_storable(reader: Reader) -> None:
    _stored_options(reader)


def save(folder: Path, run: Mapping[str, Any], overwrite: bool) -> None:
    """Write the fields of a `Run`. Other files in the folder are left alone."""
    check_destination(folder, overwrite)
    model, reader = run["model"], run["reader"]
    options, files = _stored_options(reader)
    files[WEIGHTS] = safetensors.torch.save({name: weight.cpu() for name, weight in model.state_dict().items()})
    manifest = {
        "format_version": FORMAT_VERSION,
        "polytoken_version": version("polytoken"),
        "inputs": [asdict(spec) for spec in reader.inputs],
        "options": options,
        "habits": {domain: asdict(habit) for domain, habit in reader.habits.items()},
        "targets": [asdict(target) for target in run["targets"]],
        "context": run["context"],
        "model": model.config.to_json(),
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    # Every file is written before any takes its place, and the manifest, opened first, takes its place last.
    with ExitStack() as stack:
        for name, content in {MANIFEST: _json(manifest), REPORT: _json(run["report"]), **files}.items():
            stack.enter_context(written_whole(folder / name)).write_bytes(content)


def load(folder: Path) -> dict[str, Any]:
    """Return the fields of the `Run` saved in `folder`."""
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a run: it has no {MANIFEST}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if (found := manifest["format_version"]) > FORMAT_VERSION:
            raise ValueError(f"its format version is {found}, and this polytoken reads {FORMAT_VERSION}; upgrade it")
        return _restore(folder, manifest)
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot open the run {folder}: {cause}") from error


def _restore(folder: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    def read(name: str) -> bytes:
        content = (folder / name).read_bytes()
        if hashlib.sha256(content).hexdigest() != manifest["sha256"][name]:
            raise ValueError(f"{name} is damaged, or belongs to another run")
        return content

    options = {}
    for number, (domain, stored) in enumerate(manifest["options"].items()):
        options[domain] = get_domain(domain).resolve(stored)
        if _vocabulary_file(number) in manifest["sha256"]:
            options[domain]["vocab"] = Vocabulary(read(_vocabulary_file(number)))
    with torch.random.fork_rng(devices=[]):  # the starting weights are thrown away, and the caller's seed is kept
        model = Model(ModelConfig.from_json(manifest["model"]))
    model.load_state_dict(safetensors.torch.load(read(WEIGHTS)))
    habits = {domain: Habit(**habit) for domain, habit in manifest["habits"].items()}
    return {
        "model": model.eval(),
        "reader": Reader(tuple(Input(**spec) for spec in manifest["inputs"]), options, habits),
        "targets": tuple(Target(**target) for target in manifest["targets"]),
        "context": manifest["context"],
        "report": json.loads((folder / REPORT).read_bytes()),
    }


def _stored_options(reader: Reader) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return each domain's options as JSON can hold them, and the files of their vocabularies."""
    options, files = {}, {}
    for number, (domain, chosen) in enumerate(reader.options.items()):
        options[domain] = dict(chosen)
        if isinstance(chosen.get("vocab"), Vocabulary):
            options[domain]["vocab"] = _vocabulary_file(number)
            files[_vocabulary_file(number)] = chosen["vocab"].tokenizer_json
        try:
            _json(options[domain])
        except TypeError as error:
            raise ValueError(f"the {domain} options cannot be saved with a run: {error}") from error
    return options, files


def _vocabulary_file(domain_number: int) -> str:
    return f"vocabulary-{domain_number}.json"


def _json(content: Any) -> bytes:
    return json.dumps(content, indent=1).encode() + b"\n"
