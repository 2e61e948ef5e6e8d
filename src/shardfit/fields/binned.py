"""Binned rows, in memory and as shards beside their field meta."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.fields import meta
from shardfit.fields.meta import FieldMeta
from shardfit.fields.sparse import Bins, SparseBins, stack_bins
from shardfit.store import Draft, Folder, check_format, to_json

FORMAT = 1


@dataclass(frozen=True)
class BinnedRows:
    numbers: NDArray[np.int64]
    bins: Bins
    target: NDArray[np.float64]  # values, or class numbers
    weight: NDArray[np.float64] | None = None  # above zero

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.ones(len(self)) if self.weight is None else self.weight


class BinnedWriter:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._shards: dict[str, list[str]] = {}

    def add(self, set_name: str, rows: BinnedRows) -> None:
        names = self._shards.setdefault(set_name, [])
        names.append(f"{set_name}-{len(names):05}.npz")
        arrays = {key: value for key, value in vars(rows).items() if value is not None}
        if isinstance(rows.bins, SparseBins):
            stored = rows.bins.stored
            arrays |= {"bins": stored.data, "features": stored.indices, "starts": stored.indptr}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        self._draft.write(names[-1], buffer.getvalue())

    def close(self, fields: FieldMeta) -> None:
        self._draft.write(meta.FILE_NAME, fields.to_json())
        layout = "csr" if fields.vector else "dense"
        index = {"format": FORMAT, "layout": layout, "shards": self._shards}
        self._draft.write("binned.json", to_json(index))


def read_binned(folder: Folder) -> tuple[FieldMeta, dict[str, BinnedRows]]:
    index = folder.read_json("binned.json")
    check_format(index, FORMAT, folder.path("binned.json"))
    fields = FieldMeta.from_json(folder.read(meta.FILE_NAME))
    sets = {}
    for set_name, names in index["shards"].items():
        shards = [_read_shard(folder.read(name), fields) for name in names]
        bins = stack_bins([shard.pop("bins") for shard in shards])
        arrays = {key: np.concatenate([shard[key] for shard in shards]) for key in shards[0]}
        sets[set_name] = BinnedRows(bins=bins, **arrays)
    return fields, sets


def _read_shard(stored: bytes, fields: FieldMeta) -> dict[str, Any]:
    shard = dict(np.load(io.BytesIO(stored), allow_pickle=False))
    if vector := fields.vector:
        parts = shard["bins"], shard.pop("features"), shard.pop("starts")
        shape = len(shard["numbers"]), len(vector.indices)
        shard["bins"] = SparseBins(csr_array(parts, shape), vector.zero_bins)
    return shard
