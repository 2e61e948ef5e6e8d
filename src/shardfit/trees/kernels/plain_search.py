"""The split search in plain JAX. It scores two candidates at every bin of every feature at once."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from shardfit.trees.numerics import as_bits
from shardfit.trees.records import GRADIENT, HESSIAN, ROWS, Layout, Rules


class _Places(NamedTuple):
    """For each bin of a histogram: its feature, that feature's first bin, and its own rank."""

    feature: Array
    first: Array
    rank: Array


def best_split(histogram: Array, layout: Layout, rules: Rules, set_width: int) -> Array:
    index = jnp.arange(len(histogram), dtype=jnp.int32)
    feature = jnp.searchsorted(layout.offsets, index, side="right") - 1
    places = _Places(feature, layout.offsets[feature], index - layout.offsets[feature])
    total = _running_sums(histogram)[layout.offsets[1]]
    is_set = layout.is_categorical[feature]

    left, allowed = _thresholds(histogram, places)
    if set_width:
        order, n_common = _category_order(histogram, layout, places, rules)
        runs, run_allowed = _category_runs(histogram[order], places, n_common, set_width)
        left = jnp.where(is_set[:, None, None], runs, left)
        allowed = jnp.where(is_set[:, None], run_allowed, allowed)

    l2 = jnp.where(is_set, rules.l2 + rules.category_smoothing, rules.l2)[:, None]
    gains = jnp.where(allowed, _gains(left, total, l2, rules), 0.0)
    at, variant = jnp.divmod(jnp.argmax(gains), 2)
    left, rank = left[at, variant], places.rank[at]

    # With no missing rows to learn from, they will follow the majority.
    has_missing = histogram[places.first[at], ROWS] > 0
    missing_left = jnp.where(has_missing, variant == 1, 2 * left[ROWS] > total[ROWS])
    set_size = jnp.where(is_set[at], rank + 1, 0)
    test = [feature[at], rank * ~is_set[at], missing_left & ~is_set[at], set_size]
    parts = [jnp.stack([*test, as_bits(gains[at, variant])]), left, total - left]
    if set_width:
        nth = jnp.arange(set_width)
        members = order[places.first[at] + jnp.where(variant == 0, nth, n_common[at] - 1 - nth)]
        parts.append(jnp.where(nth < set_size, places.rank[members], 0))
    return jnp.where(gains[at, variant] > 0, jnp.concatenate(parts), 0)


def _running_sums(values: Array) -> Array:
    """Entry i is the sum of the values before i. Wrapping round cancels in differences."""
    return jnp.concatenate([jnp.zeros_like(values[:1]), jnp.cumsum(values, axis=0)])


def _thresholds(histogram: Array, places: _Places) -> tuple[Array, Array]:
    """Left sums (bins, 2, 3) with missing rows right, then left; and which of them to try."""
    running = _running_sums(histogram)
    with_missing = running[1:] - running[places.first]
    missing = histogram[places.first]
    is_value = (places.rank > 0) & (histogram[:, ROWS] > 0)
    return (
        jnp.stack([with_missing - missing, with_missing], axis=1),
        jnp.stack([is_value, is_value & (missing[:, ROWS] > 0)], axis=1),
    )


def _category_order(
    histogram: Array, layout: Layout, places: _Places, rules: Rules
) -> tuple[Array, Array]:
    """Each feature's bins, the common ones first by mean gradient; and how many are common."""
    sums = histogram.astype(jnp.float64)
    is_common = sums[:, ROWS] >= rules.min_category_rows
    mean = sums[:, GRADIENT] / (sums[:, HESSIAN] + rules.category_smoothing)
    keys = places.feature, jnp.where(is_common, mean, jnp.inf), places.first + places.rank
    common_so_far = _running_sums(is_common.astype(jnp.int32))
    n_common = common_so_far[layout.offsets[places.feature + 1]] - common_so_far[places.first]
    return lax.sort(keys, num_keys=3)[2], n_common


def _category_runs(
    ordered: Array, places: _Places, n_common: Array, set_width: int
) -> tuple[Array, Array]:
    """Left sums (bins, 2, 3) of the lowest, then the highest, rank + 1 categories."""
    running = _running_sums(ordered)
    end, size = places.first + n_common, places.rank + 1
    lowest = running[1:] - running[places.first]
    highest = running[end] - running[jnp.maximum(end - size, 0)]
    allowed = size <= jnp.minimum(set_width, (n_common + 1) // 2)
    return jnp.stack([lowest, highest], axis=1), jnp.stack([allowed, allowed], axis=1)


def _gains(left: Array, total: Array, l2: Array, rules: Rules) -> Array:
    right = total[None, None] - left
    smaller = jnp.minimum(left, right).astype(jnp.float64)
    is_large_enough = (smaller[..., ROWS] >= rules.min_rows) & (
        smaller[..., HESSIAN] >= rules.min_child_weight
    )
    gains = _score(left, l2) + _score(right, l2) - _score(total, rules.l2)
    return jnp.where(is_large_enough, gains, 0.0)


def _score(sums: Array, l2: Array) -> Array:
    sums = sums.astype(jnp.float64)
    return jnp.square(sums[..., GRADIENT]) / (sums[..., HESSIAN] + l2)
