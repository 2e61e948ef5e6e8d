"""Binned rows, in memory and as shards beside their field meta."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfit.fields import meta
from shardfit.fields.meta import FieldMeta
from shardfit.fields.sparse import Bins, as_arrays, from_arrays, n_bytes, stack_bins
from shardfit.parallel import peers
from shardfit.storage.store import Draft, Folder, check_format, to_json

FORMAT = 1
_INDEX = "binned.json"


@dataclass(frozen=True)
class BinnedRows:
    numbers: NDArray[np.int64]
    bins: Bins
    target: NDArray[np.float64]  # values, or class numbers
    weight: NDArray[np.float64] | None = None  # above zero
    fold: NDArray[np.int8] | None = None  # of training rows, for a fit that needs folds

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.ones(len(self)) if self.weight is None else self.weight

    def where(self, is_kept: NDArray[np.bool_]) -> "BinnedRows":
        kept = np.flatnonzero(is_kept)
        return BinnedRows(**{x: own[kept] for x, own in vars(self).items() if own is not None})


class Shard(NamedTuple):
    name: str
    n_rows: int
    bin_bytes: int


def write_shard(draft: Draft, set_name: str, number: int, rows: BinnedRows) -> Shard:
    name, bins = f"{set_name}-{number:05}.npz", as_arrays(rows.bins)
    arrays: Any = {key: value for key, value in vars(rows).items() if value is not None} | bins
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    draft.write(name, buffer.getvalue())
    return Shard(name, len(rows), n_bytes(rows.bins))


class BinnedWriter:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._shards: dict[str, list[Shard]] = {}

    def add(self, set_name: str, rows: BinnedRows) -> None:
        number = len(self._shards.get(set_name, []))
        self.note(set_name, write_shard(self._draft, set_name, number, rows))

    def note(self, set_name: str, shard: Shard) -> None:
        """The set's next shard, which is written already."""
        self._shards.setdefault(set_name, []).append(shard)

    def close(self, fields: FieldMeta, is_by_time: bool = False) -> None:
        self._draft.write(meta.FILE_NAME, fields.to_json())
        index = {
            "format": FORMAT,
            "layout": "csr" if fields.vector else "dense",
            "is_by_time": is_by_time,
            "shards": {name: [x.name for x in own] for name, own in self._shards.items()},
            "sizes": {shard.name: shard[1:] for own in self._shards.values() for shard in own},
        }
        self._draft.write(_INDEX, to_json(index))


def list_shards(folder: Folder) -> dict[str, list[Shard]]:
    index = folder.read_json(_INDEX)
    check_format(index, FORMAT, folder.path(_INDEX))

    def shard(name: str) -> Shard:
        if "sizes" in index:
            return Shard(name, *index["sizes"][name])
        arrays = _read_arrays(folder, name)  # which an earlier release wrote
        return Shard(name, len(arrays["numbers"]), arrays["bins"].nbytes)

    return {set_name: list(map(shard, names)) for set_name, names in index["shards"].items()}


def is_split_by_time(folder: Folder) -> bool:
    """Whether the rows' folds are periods."""
    return folder.read_json(_INDEX).get("is_by_time", False)


def read_binned(folder: Folder) -> tuple[FieldMeta, dict[str, BinnedRows]]:
    """On a cluster, each process reads an even run of the rows, from the shards that hold it."""
    sets = list_shards(folder)
    fields = FieldMeta.from_json(folder.read(meta.FILE_NAME))
    return fields, {name: _read_run(folder, shards, fields) for name, shards in sets.items()}


def _read_run(folder: Folder, shards: list[Shard], fields: FieldMeta) -> BinnedRows:
    zero_bins = fields.vector.zero_bins if fields.vector else None
    parts: dict[str, list[Any]] = {}
    for shard, rows in _own_parts(shards):
        arrays = _read_arrays(folder, shard.name)
        arrays["bins"] = from_arrays(arrays, zero_bins)
        for key in arrays.keys() - {"features", "starts"}:
            is_whole = rows == slice(0, shard.n_rows)
            parts.setdefault(key, []).append(arrays[key] if is_whole else arrays[key][rows])
    bins = stack_bins(parts.pop("bins"))
    return BinnedRows(bins=bins, **{key: np.concatenate(own) for key, own in parts.items()})


def _own_parts(shards: list[Shard]) -> Iterator[tuple[Shard, slice]]:
    run, start = peers.own_run(sum(shard.n_rows for shard in shards)), 0
    if run.start == run.stop:  # no row, but arrays of the right kind
        yield shards[0], slice(0)
    for shard in shards:
        first, last = max(run.start - start, 0), min(run.stop - start, shard.n_rows)
        if first < last:
            yield shard, slice(first, last)
        start += shard.n_rows


def _read_arrays(folder: Folder, name: str) -> dict[str, Any]:
    return dict(np.load(io.BytesIO(folder.read(name)), allow_pickle=False))
