"""Tells the groups of `data.group` apart, and finds those that lie on both sides of a split."""

import hashlib
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.identity import texts_by_value

Keys = NDArray[np.int64]


def group_keys(groups: pa.Array, as_written: bool = False) -> Keys:
    """A hash of each row's group, or 0 if it has none."""
    encoded = pc.dictionary_encode(groups)
    names = encoded.dictionary if as_written else texts_by_value(encoded.dictionary)
    digests = (hashlib.blake2b(x.encode(), digest_size=8).digest() for x in names.to_pylist())
    keys = np.frombuffer(b"".join([*digests, bytes(8)]), "<i8")
    return keys[encoded.indices.fill_null(-1).to_numpy()]


class GroupsBySet:
    """It takes 8 bytes for each group."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._parts: dict[str, list[Keys]] = defaultdict(lambda: [np.empty(0, np.int64)])

    def add(self, set_name: str, groups: pa.Array) -> None:
        parts = self._parts[set_name]
        parts.append(group_keys(pc.unique(groups).drop_null()))
        if sum(map(len, parts[1:])) > len(parts[0]):
            self._keys(set_name)

    def trains(self, groups: pa.Array) -> NDArray[np.bool_]:
        """Whether each row's group has a training row."""
        known, keys = self._keys("train"), group_keys(groups)
        return np.searchsorted(known, keys) < np.searchsorted(known, keys, "right")

    def warnings(self) -> list[str]:
        found = []
        for set_name in ("valid", "test"):
            own = self._keys(set_name)
            if n_shared := len(np.intersect1d(own, self._keys("train"), assume_unique=True)):
                found.append(
                    f"{n_shared:,} of the {len(own):,} groups of {self.name!r} in the {set_name} "
                    "rows lie on both sides: they have training rows too, so the metrics flatter "
                    "the model on new groups. To keep them apart, set data.separate_groups: true."
                )
        return found

    def _keys(self, set_name: str) -> Keys:
        """Sorted, and each only once."""
        if len(parts := self._parts[set_name]) > 1:
            parts[:] = [np.unique(np.concatenate(parts))]
        return parts[0]
