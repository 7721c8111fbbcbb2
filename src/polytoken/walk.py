"""The files of a folder that its owner put there: no hidden files, caches or installed packages."""

import os
from collections import deque
from pathlib import Path

_SYSTEM_NAMES = frozenset(
    {
        "$recycle.bin",
        "@eadir",
        "__macosx",
        "__pycache__",
        "desktop.ini",
        "ehthumbs.db",
        "icon\r",
        "lost+found",
        "node_modules",
        "system volume information",
        "thumbs.db",
    }
)
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})


def visible_files(folder: Path) -> list[Path]:
    """Return the files under `folder`, sorted, without hidden and system ones.

    Links are followed, but each folder is read once, at its real place if that lies under `folder`.
    A broken link is listed, so that reading it reports the loss.
    """
    files = []
    seen = set(Path(os.path.realpath(folder)).parents)
    pending = deque([folder])
    while pending:
        current = pending.popleft()
        real = Path(os.path.realpath(current))
        if real in seen:
            continue
        seen.add(real)
        with os.scandir(current) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        if current is not folder and any(entry.name in _ENVIRONMENT_MARKS for entry in entries):
            continue
        for entry in entries:
            if _is_hidden(entry.name):
                continue
            path = current / entry.name
            if entry.is_symlink():
                if path.is_dir():
                    pending.append(path)
                elif path.is_file() or not path.exists():
                    files.append(path)
            elif entry.is_dir():
                pending.appendleft(path)
            elif entry.is_file():
                files.append(path)
    return sorted(files, key=lambda path: path.parts)


def _is_hidden(name: str) -> bool:
    # Office keeps a lock file named ~$... beside each open document.
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES
