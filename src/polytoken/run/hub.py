"""Finding what `load` names: a run or a public model, in a folder or on the Hugging Face hub."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from polytoken.datasets.examples import Input, Reader
from polytoken.datasets.folders import FILE_COLUMN
from polytoken.datasets.targets import Target
from polytoken.files import as_path
from polytoken.models.pretrained import CONFIG, import_model
from polytoken.registry import get_domain
from polytoken.run import storage

_HUB_NAME = re.compile(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*", re.ASCII)


def is_hub_name(name: object) -> bool:
    """`runs/assay` is spelt like one, so a name whose first part is a folder here is never sent to the hub."""
    match = _HUB_NAME.fullmatch(name) if isinstance(name, str) else None
    return match is not None and match["owner"] != "runs" and not Path(match["owner"]).is_dir()


def open_run(name: Any) -> dict[str, Any]:
    """Return the fields of a `Run`."""
    if is_hub_name(name):
        fetch = partial(_download, name)
        try:
            fetch(CONFIG)
        except FileNotFoundError:
            return storage.load_files(name, fetch)
        return _imported(name, fetch)
    folder = as_path(name)
    if (folder / CONFIG).is_file() and not (folder / storage.MANIFEST).is_file():
        return _imported(str(folder), folder.joinpath)
    return storage.load(folder)


def _download(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # the client's errors have no narrower base in common
        cause = str(error).strip().partition("\n")[0]
        # Offline, a file that may exist must not pass for one that does not: it could change the pooling.
        unknown = isinstance(error, LocalEntryNotFoundError) and try_to_load_from_cache(name, file) is None
        kind = FileNotFoundError if isinstance(error, EntryNotFoundError) and not unknown else OSError
        raise kind(f"{name} is no folder here, and the hub did not give its {file} ({cause})") from error


def _imported(name: str, fetch: Callable[[str], Path]) -> dict[str, Any]:
    model, imported = import_model(name, fetch)
    (domain,) = model.config.layouts
    declared = get_domain(domain)
    targets = tuple(Target(head, list(range(size))) for head, size in model.config.outputs.items())
    tasks = {target.name: target.describe() for target in targets}
    spec = Input(domain if declared.written else FILE_COLUMN, domain, files=not declared.written)
    return {
        "models": (model,),
        "reader": Reader((spec,), {domain: declared.resolve(imported.options)}),
        "targets": targets,
        "context": imported.options["limit"] if model.config.causal else None,
        "report": {"tasks": {domain: "next token"} if model.config.causal else tasks},
    }
