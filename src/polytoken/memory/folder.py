"""A memory on disk: a manifest, a copy of the run, and the store."""

import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from polytoken.files import check_writable
from polytoken.memory.store import Store
from polytoken.run import Run
from polytoken.walk import visible_files

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT_VERSION = 1
MANIFEST, RUN, STORE = "memory.json", "run", "store"
_UNFINISHED = ".memory.json"  # written first and renamed last, so that a folder is a whole memory or none


def write_lock(folder: Path) -> "BaseFileLock":
    """Return the lock that makes writers take turns. The system frees it if its holder is killed."""
    from filelock import FileLock

    return FileLock(folder / ".lock")


def create(folder: Path, run: Run, fingerprint: str) -> None:
    """Make `folder` a memory of `run`, unless it is a memory already."""
    manifest, unfinished = folder / MANIFEST, folder / _UNFINISHED
    if manifest.exists():
        return
    check_writable(manifest)
    if folder.exists() and visible_files(folder) and not (unfinished.exists() or manifest.exists()):
        raise FileExistsError(f"{folder} holds other files and is not a memory; choose a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    with write_lock(folder):
        if manifest.exists():
            return
        if unfinished.exists():
            shutil.rmtree(folder / STORE, ignore_errors=True)
        with unfinished.open("w") as stream:
            print(json.dumps({"format_version": FORMAT_VERSION, "model": fingerprint}, indent=1), file=stream)
            stream.flush()
            os.fsync(stream.fileno())
        if not (folder / ".gitignore").exists():  # a memory often lies in the repository that it describes
            (folder / ".gitignore").write_text("*\n")
        run.save(folder / RUN, overwrite=True)
        Store.create(folder / STORE, run.model.config.backbone.width)
        unfinished.replace(manifest)


def stored_fingerprint(folder: Path) -> str:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a memory: it has no {MANIFEST}; to make one, index with a run")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if (found := manifest["format_version"]) <= FORMAT_VERSION:
            return str(manifest["model"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot open the memory {folder}: {MANIFEST} is damaged ({error!r:.200})") from error
    raise ValueError(f"{folder} has format version {found}, and this polytoken reads {FORMAT_VERSION}; upgrade it")
