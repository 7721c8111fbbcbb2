"""The one place that calls LanceDB: rows of text columns, each with a unit vector. Every write is one transaction."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polytoken.files import storable

# `metadata` is JSON. `path` is the file that an indexed entry came from, `input` the side of the run that read it,
# and `stamp` a digest of its source and metadata.
COLUMNS = ("id", "source", "text", "metadata", "language", "path", "input", "stamp")
MOST_UNINDEXED = 20_000  # rows that a search reads in full

Columns = Mapping[str, Sequence[str | None]]

_TABLE, _INDEX = "entries", "vector_idx"
_ROWS_A_PARTITION, _BITS = 4096, 5
_CANDIDATES_A_HIT, _LEAST_CANDIDATES, _MOST_CANDIDATES = 4, 64, 10_000
_ROUNDING = 1e-6  # of a squared distance in float32
_MOST_SMALL_FILES, _ROWS_A_FILE = 64, 4096
_MOST_IN_A_FILTER = 10_000  # planning takes longer for more ids than reading them all does
_READERS_FINISH = timedelta(seconds=30)  # how long replaced files are kept for searches in other processes


def library() -> ModuleType:
    os.environ.setdefault("LANCEDB_LOG", "error")  # its warnings are about its own insides
    try:
        import lancedb
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('a memory needs LanceDB: pip install ".[memory]"') from error
    return lancedb


class Store:
    def __init__(self, folder: Path) -> None:
        try:
            self._table = _connect(folder).open_table(_TABLE)
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"{folder} is damaged: {error}") from error
        self._schema = self._table.schema

    @staticmethod
    def create(folder: Path, width: int) -> None:
        vector = pa.list_(pa.float32(), width + -width % 8)  # the index packs eight dimensions to a byte
        schema = pa.schema([*((name, pa.string()) for name in COLUMNS), ("vector", vector)])
        _connect(folder).create_table(_TABLE, schema=schema)

    def __len__(self) -> int:
        return self._table.count_rows()

    def read(self, columns: Sequence[str], ids: Sequence[str] | None = None) -> pa.Table:
        """Return those columns of the rows with `ids`, or of all rows."""
        query = self._table.search().select(list(columns)).limit(None)
        return (query if ids is None else query.where(_among(ids))).to_arrow()

    def taken(self, ids: Sequence[str]) -> list[str]:
        """Return those of `ids` that rows have."""
        if len(ids) <= _MOST_IN_A_FILTER:
            return self.read(["id"], ids)["id"].to_pylist() if ids else []
        stored = self.read(["id"])["id"]
        return stored.filter(pc.is_in(stored, pa.array(map(storable, ids)))).to_pylist()

    def append(self, columns: Columns, vectors: np.ndarray) -> None:
        """Add rows. A column that is not given is null."""
        if len(vectors):
            self._table.add(self._rows({name: [None] * len(vectors) for name in COLUMNS} | dict(columns), vectors))

    def change(self, columns: Columns, vectors: np.ndarray | None = None) -> None:
        """Set the given columns of the rows that `columns["id"]` names."""
        if columns["id"]:
            self._table.merge_insert("id").when_matched_update_all().execute(self._rows(columns, vectors))

    def delete(self, ids: Sequence[str]) -> int:
        return self._table.delete(_among(ids)).num_deleted_rows if ids else 0

    def nearest(self, vector: np.ndarray, k: int, columns: Sequence[str]) -> list[dict[str, Any]]:
        """Return the `k` nearest rows, each with its cosine similarity as `score`."""
        if not (count := len(self)):
            return []
        vector, index = self._padded(vector[None])[0], self._table.index_stats(_INDEX)

        def candidates(wanted: int, only_indexed: bool) -> tuple[pa.Table, np.ndarray]:
            # Every partition is read, so recall does not depend on how well the vectors cluster.
            query = self._table.search(vector).nprobes(count).limit(min(wanted, count))
            rows = (query.fast_search() if only_indexed else query).select([*columns, "vector", "_distance"]).to_arrow()
            whole = pc.list_flatten(rows["vector"]).to_numpy().reshape(-1, len(vector))
            return rows, np.square(whole - vector).sum(1)

        wanted = max(_CANDIDATES_A_HIT * k, _LEAST_CANDIDATES)
        while index:  # asked alone, since beside unindexed rows it does not tell its own distances
            rows, exact = candidates(wanted, only_indexed=True)
            if len(rows) < wanted or wanted > _MOST_CANDIDATES or _settled(rows["_distance"].to_numpy(), exact, k):
                break
            wanted *= 8
        if not index or index.num_unindexed_rows:
            rows, exact = candidates(wanted, only_indexed=False)
        best = exact.argsort(kind="stable")[:k]
        scores = (1 - exact[best] / 2).tolist()  # from the squared distance of unit vectors
        found = rows.select(columns).take(best).to_pylist()
        return [row | {"score": score} for row, score in zip(found, scores, strict=True)]

    def tidy(self) -> None:
        """Index new rows and merge small files, once there are enough of either to slow a search."""
        count, index = len(self), self._table.index_stats(_INDEX)
        indexed = index.num_indexed_rows if index else 0
        behind = count - indexed > MOST_UNINDEXED
        # Codes are offsets from the partitions' centres, so those are found anew each time that the rows double.
        retrain = behind and count.bit_length() > indexed.bit_length()
        if retrain:
            partitions = -(-count // _ROWS_A_PARTITION)
            config = library().index.IvfRq(num_partitions=partitions, num_bits=_BITS, max_iterations=10, sample_rate=64)
            self._table.create_index("vector", config=config, name=_INDEX)
        small_files = self._table.stats()["fragment_stats"]["num_fragments"] - count // _ROWS_A_FILE
        if (behind and not retrain) or small_files > _MOST_SMALL_FILES:
            sizes = {"target_rows_per_fragment": _ROWS_A_FILE}
            self._table.optimize(cleanup_older_than=_READERS_FINISH, compaction_options=sizes)

    def _rows(self, columns: Columns, vectors: np.ndarray | None) -> pa.Table:
        arrays = {
            name: pa.array([cell and storable(cell) for cell in columns[name]], pa.string())
            for name in COLUMNS
            if name in columns
        }
        if vectors is not None:
            padded = self._padded(vectors)
            arrays["vector"] = pa.FixedSizeListArray.from_arrays(padded.ravel(), padded.shape[1])
        return pa.table(arrays)

    def _padded(self, vectors: np.ndarray) -> np.ndarray:
        missing = self._schema.field("vector").type.list_size - vectors.shape[1]
        return np.pad(vectors, ((0, 0), (0, missing))) if missing else vectors


def _settled(rough: np.ndarray, exact: np.ndarray, k: int) -> bool:
    """Return whether the `k` best lie among candidates with these distances, by the index's codes and in truth.

    The candidates show how far the codes err, and other rows may err twice that. Among near copies it is further than
    they lie apart, so a row past the last candidate could still be among the best.
    """
    return rough.max() - 2 * np.abs(rough - exact).max() >= np.sort(exact)[k - 1] - _ROUNDING


def _connect(folder: Path) -> Any:
    # An absolute path is never taken for the address of a server. Each read sees what other processes have written.
    return library().connect(folder.absolute(), read_consistency_interval=timedelta(0))


def _among(ids: Sequence[str]) -> Any:
    """Return a filter as an expression, in which ids are values and never SQL."""
    return library().col("id").isin(list(map(storable, ids)))
