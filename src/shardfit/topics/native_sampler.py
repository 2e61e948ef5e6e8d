"""The exact sampler of native/topics/, whose cost follows the topics that a document has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.sparse import csr_array

from shardfit.native import loaded
from shardfit.parallel.sharing import of_every_worker
from shardfit.parallel.workers import padded_size
from shardfit.topics.records import Chain, Priors, Tokens, Visit

_LIBRARY = "topics"
_SYMBOL = "shardfit_sample_topics"
_LANES = 8


class SparseCounts(NamedTuple):
    """Each row lists the topics it has, in groups of 8 places, with room for all it could have."""

    extents: Any  # (rows, 2) int32: the row's first group, and its number of topics
    topics: Any  # (places,) int16: the number of topics marks a free place
    counts: Any  # (places,) int32


@dataclass(frozen=True)
class NativeSampler:
    """Its limit is in seconds."""

    def pack(self, tables: Sequence[csr_array]) -> list[SparseCounts]:
        n_topics = tables[0].shape[1]
        groups = [-(-np.minimum(table.sum(axis=1), n_topics) // _LANES) for table in tables]
        sizes = np.max(of_every_worker([(len(each), each.sum()) for each in groups]), axis=0)
        n_rows, n_places = padded_size(int(sizes[0])), padded_size(int(sizes[1])) * _LANES

        def packed(table: csr_array, groups: NDArray[np.int64]) -> SparseCounts:
            extents = np.zeros((n_rows, 2), np.int32)
            extents[: len(groups)] = np.c_[np.cumsum(groups) - groups, np.diff(table.indptr)]
            topics, counts = np.full(n_places, n_topics, np.int16), np.zeros(n_places, np.int32)
            places = _places(extents)
            topics[places], counts[places] = table.indices, table.data
            return SparseCounts(extents, topics, counts)

        return list(map(packed, tables, groups))

    def unpack(self, counts: SparseCounts, n_topics: int) -> csr_array:
        places, ends = _places(counts.extents), np.cumsum(counts.extents[:, 1])
        cells = counts.counts[places], counts.topics[places], np.r_[0, ends]
        return csr_array(cells, shape=(len(ends), n_topics))

    def sample(
        self, chain: Chain, tokens: Tokens, visit: Visit, priors: Priors, limit: Array
    ) -> tuple[Chain, Array, Array]:
        _register()
        read = jnp.stack(visit), jnp.stack(priors), limit, tokens.words, tokens.documents
        changed, structure = jax.tree.flatten(chain)
        call = jax.ffi.ffi_call(
            _SYMBOL,
            [*changed, visit.size, limit],
            vmap_method="sequential",
            input_output_aliases={len(read) + at: at for at in range(len(changed))},
        )
        *changed, sampled, seconds = call(*read, *changed)
        return jax.tree.unflatten(structure, changed), sampled, seconds


def _places(extents: NDArray[np.int32]) -> NDArray[np.int64]:
    """Those in use, row by row."""
    first_groups, sizes = extents.astype(np.int64).T
    gaps = first_groups * _LANES - (np.cumsum(sizes) - sizes)
    return np.arange(sizes.sum()) + np.repeat(gaps, sizes)


@cache
def _register() -> None:
    handler = jax.ffi.pycapsule(getattr(loaded(_LIBRARY), _SYMBOL))
    jax.ffi.register_ffi_target(_SYMBOL, handler, platform="cpu")
