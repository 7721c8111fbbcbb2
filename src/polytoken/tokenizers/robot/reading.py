"""Episodes from files: LeRobot's data sets and Parquet files, and NumPy's."""

import io
import json
import os
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from polytoken.files import MAX_FILE_BYTES, as_path, read_bytes, read_text, suffix
from polytoken.tokenizers.robot.episode import ROLES, Episode, column_name
from polytoken.tokenizers.robot.urdf import urdf_text
from polytoken.walk import visible_files

MAX_VALUES = MAX_FILE_BYTES // 8
EPISODE_SUFFIXES = (".parquet", ".npz", ".npy")

_INFO = Path("meta", "info.json")
_NUMBERING = ("episode_index", "frame_index", "task_index")
# Row numbers, and what followed a step: as input, a reward or a success flag would give the answer away.
_NEVER_INPUT = ("index", "__index_level_", "next.", "annotation.")

_Arrays = dict[str, Any]


def read_episodes(path: str | os.PathLike[str], *, urdf: str | os.PathLike[str] | None = None) -> list[Episode]:
    """Return the episodes of a file, a folder of files or a LeRobot data set, in order. `urdf` is their robot."""
    return [episode for _, episode in _numbered(as_path(path), None if urdf is None else urdf_text(urdf), None)]


def as_episode(x: Any, number: int | None) -> Episode:
    """Return any one input of the domain as an episode. `number` chooses among a file's several."""
    if isinstance(x, str) and x.lstrip().startswith("<"):
        raise ValueError("a str is a path; give a URDF's XML as {'urdf': text}")
    if isinstance(x, str | os.PathLike):
        path = as_path(x)
        if suffix(path) in (".urdf", ".xml", ".xacro"):
            return Episode({}, urdf=path)
        found = _numbered(path, None, number)
        if not found:
            raise ValueError(f"{path}: has no episode {number}")
        if len(found) > 1:
            advice = "choose one with the option episode, or take all with read_episodes"
            raise ValueError(f"{path}: holds {len(found):,} episodes, from number {found[0][0]}; {advice}")
        return found[0][1]
    if isinstance(x, Episode):
        return x
    if hasattr(x, "keys"):  # a dict, a data frame or an opened .npz
        return _episode({key: value for key, value in dict(x).items() if value is not None})
    if getattr(x, "ndim", 2) != 2 or not hasattr(x, "__len__"):
        raise ValueError("an episode is an Episode, a dict, a file or an array [steps, values]; pass arrays in a list")
    return Episode({"state": x})


def _episode(arrays: Mapping[str, Any], **facts: Any) -> Episode:
    """Make an episode of columns, among which may be its `urdf`, `task` and `names`."""
    own = {key: arrays[key] for key in ("urdf", "task", "names") if key in arrays}
    own = {key: str(value) if isinstance(value, np.ndarray) else value for key, value in own.items()}
    if isinstance(own.get("urdf"), str) and "<" not in own["urdf"]:  # a data file may not make a model open others
        raise ValueError("the urdf inside an episode must be XML text or a Path; name a file with the option urdf")
    return Episode({key: value for key, value in arrays.items() if key not in own}, **facts | own)


def _numbered(path: Path, urdf: str | None, wanted: int | None) -> list[tuple[int, Episode]]:
    files = [path]
    if path.is_dir():
        listed = visible_files(path / "data" if (path / _INFO).is_file() else path)
        files = [file for file in listed if suffix(file) in EPISODE_SUFFIXES]
        # Of a folder of data sets, the indices under meta/ are Parquet files too.
        files = [file for file in files if not any((up / "info.json").is_file() for up in _folders(file, "meta"))]
        if not files:
            raise ValueError(f"{path}: holds no files that end in {', '.join(EPISODE_SUFFIXES)}")
    found, unread = list[tuple[int, Episode]](), set[str]()
    for file in files:
        try:
            arrays, names, tasks = _read_file(file, unread)
            episodes = _split(arrays, len(found))
        except ValueError as error:
            raise ValueError(f"{file}: {str(error).removeprefix(f'{file}: ')}") from error
        for number, task, columns in episodes:
            try:
                if wanted in (None, number):
                    found.append((number, _episode(columns, names=names, urdf=urdf, task=tasks.get(task))))
            except ValueError as error:
                raise ValueError(f"{file}{f', episode {number}' * (len(episodes) > 1)}: {error}") from error
    if unread:
        warnings.warn(f"{_data_set(files[0]) or path}: not read: {', '.join(sorted(unread))}", stacklevel=3)
    return found


def _read_file(path: Path, unread: set[str]) -> tuple[_Arrays, dict[str, Any], dict[Any, str]]:
    """Return a file's columns, their values' names and its tasks by number. What it leaves out joins `unread`."""
    kind = suffix(path)
    if kind not in EPISODE_SUFFIXES:
        path.stat()  # a missing file is the likelier mistake
        raise ValueError(f"not a robot's file; those end in .urdf, {', '.join(EPISODE_SUFFIXES)}")
    arrays = _read_parquet(path) if kind == ".parquet" else _read_numpy(path)
    held = [key for key in arrays if not key.startswith(_NEVER_INPUT)]
    kept = {key: arrays[key] for key in held if _is_wanted(key) and arrays[key] is not None and arrays[key].ndim < 3}
    if not any(column_name(key) or key == "urdf" for key in kept):
        roles = ", ".join(ROLES)
        raise ValueError(f"none of {held!r:.200} is a column: numbers [steps, values] under a name from {roles}")
    unread |= set(held) - kept.keys()
    root = _data_set(path) if kind == ".parquet" else None
    if root is None:
        return kept, {}, {}
    try:
        features = json.loads(read_text(root / _INFO))["features"]
        unread |= {key for key, feature in features.items() if feature["dtype"] == "video"}
        names = {key: _value_names(features.get(key, {}), kept[key]) for key in kept if column_name(key)}
        return kept, names, _tasks(root)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"the description in {root / 'meta'} is damaged ({error!r:.200})") from error


def _is_wanted(key: str) -> bool:
    return column_name(key) is not None or key in (*_NUMBERING, "urdf")


def _read_numpy(path: Path) -> _Arrays:
    stream = io.BytesIO(read_bytes(path))
    try:
        if not zipfile.is_zipfile(stream):
            stream.seek(0)
            return {"state": np.lib.format.read_array(stream)}
        with np.lib.npyio.NpzFile(stream) as archive:
            if sum(member.file_size for member in zipfile.ZipFile(stream).infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"unpacks to more than the limit of {MAX_FILE_BYTES // 2**30} GiB")
            return {key: np.asarray(archive[key]) if _is_wanted(key) else None for key in archive}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot be read as NumPy arrays ({error})") from error


def _read_parquet(path: Path) -> _Arrays:
    """Return each column of numbers or of lists of them, and None for the others: pictures are never loaded."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def is_list(kind: Any) -> bool:
        return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)

    def is_numeric(kind: Any) -> bool:
        kind = kind.value_type if is_list(kind) else kind
        return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)

    def array(key: str, column: Any) -> np.ndarray:
        lengths = column.value_lengths().fill_null(0).to_numpy() if is_list(column.type) else np.ones(len(column), int)
        if (lengths != lengths[0]).any():
            row = (lengths != lengths[0]).argmax()
            raise ValueError(f"{key} has {lengths[0]} values in row 1, and {lengths[row]} in row {row + 1}")
        values = column.flatten() if is_list(column.type) else column
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).reshape(len(column), -1)

    with io.BytesIO(read_bytes(path)) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream)
            if not file.metadata.num_rows:
                raise ValueError("has no rows")
            keys = [field.name for field in file.schema_arrow if _is_wanted(field.name) and is_numeric(field.type)]
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(g.column(i).num_values for g in groups for i in range(g.num_columns)) > MAX_VALUES:
                raise ValueError(f"holds more than the limit of {MAX_VALUES:,} values")
            table = file.read(keys, use_threads=False)
            return dict.fromkeys(file.schema_arrow.names) | {k: array(k, table[k].combine_chunks()) for k in keys}
        except (pa.ArrowException, OSError, KeyError) as error:
            raise ValueError(f"cannot be read as Parquet ({error})") from error


def _split(arrays: _Arrays, first: int) -> list[tuple[int, Any, _Arrays]]:
    """Return each episode's number, its task's number, and its columns in the order of their frames."""
    numbering = {key: arrays.pop(key).ravel() for key in _NUMBERING if key in arrays}
    if not numbering:
        return [(first, None, arrays)]
    count = max(map(len, numbering.values()))
    for key, values in numbering.items():
        if values.dtype.kind not in "iuf" or not 0 < len(values) == count or not np.isfinite(values).all():
            raise ValueError(f"{key} must have a number in every row")
    episodes, tasks = numbering.get("episode_index", np.full(count, first)), numbering.get("task_index")
    if "frame_index" in numbering and "timestamp" not in map(column_name, arrays):
        arrays["timestamp"] = numbering["frame_index"]
    by_row = [key for key, values in arrays.items() if values.shape[:1] == (count,)]
    if short := [key for key, values in arrays.items() if key not in by_row and values.ndim == 2]:
        raise ValueError(f"{short[0]} has {len(arrays[short[0]]):,} rows, and {next(iter(numbering))} has {count:,}")
    order = np.lexsort((numbering.get("frame_index", np.arange(count)), episodes))
    return [
        (
            int(episodes[rows[0]]),
            None if tasks is None else tasks[rows[0]],
            arrays | {k: arrays[k][rows] for k in by_row},
        )
        for rows in np.split(order, np.flatnonzero(np.diff(episodes[order])) + 1)
    ]


def _folders(file: Path, name: str) -> list[Path]:
    """Return the folders of that name that hold `file`, at most as deep as in data/chunk-000/."""
    return [folder for folder in file.absolute().parents[:3] if folder.name == name]


def _data_set(file: Path) -> Path | None:
    return next((data.parent for data in _folders(file, "data") if (data.parent / _INFO).is_file()), None)


def _value_names(feature: Mapping[str, Any], values: np.ndarray) -> list[str] | None:
    """Return the names of a column's values. In their place a description may name the axes, or nothing."""
    names = feature.get("names")
    if isinstance(names, dict):  # {"motors": [...]}
        names = [name for group in names.values() if isinstance(group, list) for name in group]
    fits = isinstance(names, list) and len(set(map(str, names))) == len(names) == values.shape[1]
    return names if fits else None


def _tasks(root: Path) -> dict[Any, str]:
    if (lines := root / "meta/tasks.jsonl").is_file():  # version 2
        records = [json.loads(line) for line in read_text(lines).split("\n") if line.strip()]
        return {record["task_index"]: record["task"] for record in records}
    if (table := root / "meta/tasks.parquet").is_file():  # version 3, whose texts are the index
        import pandas as pd

        frame = pd.read_parquet(table)
        return dict(zip(frame["task_index"], map(str, frame.get("task", frame.index)), strict=True))
    return {}
