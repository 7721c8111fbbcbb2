"""The TOML file that names the data sets of joint training."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from polytoken.datasets.public import public_name
from polytoken.files import as_path, read_text
from polytoken.run.hub import is_hub_name
from polytoken.run.request import Request
from polytoken.training import logs
from polytoken.training.schedule import LENGTHS

_ARGUMENTS = ("out", "overwrite", "resume", "device", "workers", "quiet")


def read_plan(path: Path, changes: Mapping[str, Any]) -> tuple[dict[str, Request], dict[str, Any]]:
    """Return the request of each `[data.NAME]` table, and the shared settings with `changes` in place."""
    text = read_text(path)
    try:
        shared = tomllib.loads(text)
        tables = shared.pop("data", None)
        if not (isinstance(tables, dict) and tables and all(isinstance(table, dict) for table in tables.values())):
            raise ValueError("give each data set a table [data.NAME]")
        if len({name.casefold() for name in tables}) < len(tables):
            raise ValueError("the names of two data sets differ only in letter case")
        if taken := [name for name in _ARGUMENTS if name in shared]:
            raise ValueError(f"{taken[0]} is an argument of the command, not a setting")
        requests = {name: _request(name, table, path.parent) for name, table in tables.items()}
        if "init" in shared and (not is_hub_name(init := shared["init"]) or (path.parent / init).exists()):
            shared["init"] = path.parent / as_path(shared["init"])
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    replaced = LENGTHS if changes.keys() & set(LENGTHS) else ()
    # A sum suits molecules alone, and the data sets share one pooling.
    return requests, {"pooling": "mean"} | {k: v for k, v in shared.items() if k not in replaced} | dict(changes)


def _request(name: str, table: dict[str, Any], folder: Path) -> Request:
    if not re.fullmatch(r"\w[\w-]*", name) or name.casefold() == logs.FOLDER_NAME:
        raise ValueError(f"a data set cannot be called {name!r}; its name is its run's folder")
    known = ["path", *(field.name for field in fields(Request) if field.name != "data")]
    try:
        if unknown := [key for key in table if key not in known]:
            raise ValueError(f"has no key {unknown[0]!r}; choose from {', '.join(known)}, and put settings at the top")
        if "path" not in table:
            raise ValueError("needs a path")
        data = table.pop("path")
        return Request(data=data if public_name(data) else folder / as_path(data), **table)
    except ValueError as error:
        raise ValueError(f"[data.{name}] {error}") from error
