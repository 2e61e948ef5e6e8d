"""Binned rows, in memory and as shards beside their field meta."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.fields import meta
from shardfit.fields.meta import FieldMeta
from shardfit.store import Draft, Folder, check_format, to_json

FORMAT = 1


@dataclass(frozen=True)
class BinnedRows:
    numbers: NDArray[np.int64]
    bins: NDArray[Any]  # (rows, features)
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
        buffer = io.BytesIO()
        np.savez(buffer, **{key: value for key, value in vars(rows).items() if value is not None})
        self._draft.write(names[-1], buffer.getvalue())

    def close(self, fields: FieldMeta) -> None:
        self._draft.write(meta.FILE_NAME, fields.to_json())
        # A shard is a bag of named arrays, so another layout, such as CSR, needs no new format.
        index = {"format": FORMAT, "layout": "dense", "shards": self._shards}
        self._draft.write("binned.json", to_json(index))


def read_binned(folder: Folder) -> tuple[FieldMeta, dict[str, BinnedRows]]:
    index = folder.read_json("binned.json")
    check_format(index, FORMAT, folder.path("binned.json"))
    sets = {}
    for set_name, names in index["shards"].items():
        shards = [
            dict(np.load(io.BytesIO(folder.read(name)), allow_pickle=False)) for name in names
        ]
        arrays = {key: np.concatenate([shard[key] for shard in shards]) for key in shards[0]}
        sets[set_name] = BinnedRows(**arrays)
    return FieldMeta.from_json(folder.read(meta.FILE_NAME)), sets
