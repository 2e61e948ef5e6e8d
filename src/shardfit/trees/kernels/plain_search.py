"""The split search in plain JAX. It scores two candidates at every bin of every feature at once."""

import jax.numpy as jnp
from jax import Array, lax

from shardfit.trees.kernels.criteria import Criterion, Penalties
from shardfit.trees.kernels.numerics import as_bits, as_float
from shardfit.trees.kernels.sampling import drawn_rows_before, tickets
from shardfit.trees.records import BOUNDS, CATEGORY, CUTOFF, KEY, ROWS, Layout, Rules

_NOISE = 2.0**-44  # of the parent's score; a smaller gain is only rounding
_NEVER = 2**40  # above any tier or rank


class NodeSearch:
    """Its arrays have an entry for each bin. Categories are ordered once for each output."""

    def __init__(
        self, histogram: Array, query: Array, layout: Layout, rules: Rules, criterion: Criterion
    ) -> None:
        self._histogram, self._layout = histogram, layout
        self._rules, self._criterion = rules, criterion
        self._penalties = Penalties(rules.l1, rules.l2, *as_float(query[BOUNDS]))
        self._total = running_sums(histogram)[layout.offsets[1]]

        index = jnp.arange(len(histogram), dtype=jnp.int32)
        self._place = jnp.searchsorted(layout.offsets, index, side="right") - 1
        self._first = layout.offsets[self._place]
        self._bin = index - self._first
        self._feature, self._kind = layout.features[self._place], layout.kinds[self._place]
        self._ticket = ticket = tickets(query[KEY], self._feature)
        self._tier = jnp.maximum(ticket - query[CUTOFF], 0)
        self._rank = jnp.where(rules.draws_by_node > 0, ticket, self._feature)

    def feature_gains(self) -> Array:
        gains = jnp.where(self._tier == 0, self._all_gains().max(axis=(0, 2)), 0.0)
        return jnp.zeros(len(self._layout.features)).at[self._place].max(gains, mode="drop")

    def best_split(self) -> Array:
        gains, tier, rank = self._all_gains(), self._tier[:, None], self._rank[:, None]
        is_best = (gains > 0) & ((tier == 0) | (self._rules.draws_by_node > 0))
        is_best &= tier == jnp.where(is_best, tier, _NEVER).min()
        is_best &= gains == jnp.where(is_best, gains, 0.0).max()
        is_best &= rank == jnp.where(is_best, rank, _NEVER).min()
        output, at, variant = jnp.unravel_index(jnp.argmax(is_best), gains.shape)
        left = self._candidates(output)[0][at, variant]

        is_set, first = self._kind[at] == CATEGORY, self._first[at]
        # With no missing rows to learn from, they will follow the majority.
        has_missing = self._histogram[first, ROWS] > 0
        missing_left = jnp.where(has_missing, variant == 1, 2 * left[ROWS] > self._total[ROWS])
        set_size = jnp.where(is_set, self._bin[at] + 1, 0)
        test = [self._feature[at], self._midway(at) * ~is_set, missing_left & ~is_set, set_size]
        merit = [as_bits(gains[output, at, variant]), self._tier[at], self._rank[at]]
        members = nth = jnp.arange(self._criterion.set_width)
        if len(nth):
            order, n_common = self._category_order(output)
            members = self._bin[order[first + jnp.where(variant, n_common[at] - 1 - nth, nth)]]
        head = jnp.concatenate([jnp.stack(test + merit), jnp.where(nth < set_size, members, 0)])
        left = jnp.where(is_best.any(), left, self._total)
        return jnp.concatenate([head * is_best.any(), left, self._total - left])

    def _midway(self, at: Array) -> Array:
        """To the next filled bin, so that rows between the two go to the nearer."""
        is_later = (self._place == self._place[at]) & (self._bin > self._bin[at])
        is_later &= self._histogram[:, ROWS] > 0
        following = jnp.where(is_later.any(), self._bin[is_later.argmax()], self._bin[at] + 1)
        return (self._bin[at] + following - 1) // 2

    def _all_gains(self) -> Array:
        """(orderings, bins, 2), with 0 for a candidate that is not allowed."""
        if self._criterion.n_outputs == 1 or not self._criterion.set_width:
            return self._gains(jnp.int32(0))[None]
        return lax.map(self._gains, jnp.arange(self._criterion.n_outputs))

    def _gains(self, output: Array) -> Array:
        rules, criterion = self._rules, self._criterion
        left, allowed = self._candidates(output)
        children = jnp.stack([left, self._total - left])
        kind = self._kind[:, None]
        l2 = jnp.where(kind == CATEGORY, rules.l2 + rules.category_smoothing, rules.l2)
        penalties = self._penalties._replace(l2=l2)

        scores = criterion.score(children, penalties)
        parent = criterion.score(self._total, self._penalties)
        gains = scores[0] + scores[1] - parent
        least = jnp.maximum(rules.min_gain, _NOISE * jnp.abs(parent))
        least = jnp.maximum(least, rules.min_gain_per_weight * criterion.weight(self._total))

        rows = children[..., ROWS].min(axis=0)
        is_group = (kind == CATEGORY) & (self._bin[:, None] > 0)
        allowed &= (rows >= rules.min_rows) & ~(is_group & (rows < rules.min_set_rows))
        allowed &= criterion.weight(children).min(axis=0) >= rules.min_child_weight
        if criterion.n_outputs == 1:
            before, after = criterion.steps(children, penalties)[..., 0]
            allowed &= (kind == CATEGORY) | (kind * before <= kind * after)
        return jnp.where(allowed & (gains > least), gains, 0.0)

    def _candidates(self, output: Array) -> tuple[Array, Array]:
        """Left sums (bins, 2, width), and which of them to try."""
        left, allowed = self._thresholds()
        if not self._criterion.set_width:
            return left, allowed
        runs, run_allowed = self._category_runs(output)
        is_set = (self._kind == CATEGORY)[:, None]
        return jnp.where(is_set[..., None], runs, left), jnp.where(is_set, run_allowed, allowed)

    def _thresholds(self) -> tuple[Array, Array]:
        """With missing rows right, then left."""
        running = running_sums(self._histogram)
        with_missing = running[1:] - running[self._first]
        missing = self._histogram[self._first]
        is_value = (self._bin > 0) & (self._histogram[:, ROWS] > 0)
        is_value &= self._is_drawn(running[:, ROWS])
        return (
            jnp.stack([with_missing - missing, with_missing], axis=1),
            jnp.stack([is_value, is_value & (missing[:, ROWS] > 0)], axis=1),
        )

    def _is_drawn(self, running: Array) -> Array:
        """Whether a bin or the next filled one holds a drawn row. The last is always tried."""
        start, stop = running[self._first + 1], running[self._first] + self._total[ROWS]
        ends = jnp.where(self._histogram[:, ROWS] > 0, running[1:], running[-1])
        next_end = jnp.append(lax.cummin(ends, reverse=True)[1:], running[-1])
        count = self._rules.random_thresholds.astype(jnp.int64)
        places = jnp.stack([running[:-1], next_end]) - start
        before, after = drawn_rows_before(places, self._ticket, stop - start, count)
        return (before < after) | (running[1:] == stop)

    def _category_runs(self, output: Array) -> tuple[Array, Array]:
        """At bin n, the n + 1 lowest categories, then the n + 1 highest."""
        order, n_common = self._category_order(output)
        running = running_sums(self._histogram[order])
        end, size = self._first + n_common, self._bin + 1
        lowest = running[1:] - running[self._first]
        highest = running[end] - running[jnp.maximum(end - size, 0)]
        allowed = size <= jnp.minimum(self._criterion.set_width, (n_common + 1) // 2)
        return jnp.stack([lowest, highest], axis=1), jnp.stack([allowed, allowed], axis=1)

    def _category_order(self, output: Array) -> tuple[Array, Array]:
        """Each feature's bins, the common ones first by mean gradient; and how many are common."""
        sums, criterion = self._histogram.astype(jnp.float64), self._criterion
        is_common = sums[:, ROWS] >= self._rules.min_category_rows
        hessian = criterion.diagonal(sums)[:, jnp.minimum(output, criterion.n_diagonal - 1)]
        mean = sums[:, output] / (hessian + self._rules.category_smoothing)
        keys = self._place, jnp.where(is_common, mean, jnp.inf), self._first + self._bin
        so_far = running_sums(is_common.astype(jnp.int32))
        n_common = so_far[self._layout.offsets[self._place + 1]] - so_far[self._first]
        return lax.sort(keys, num_keys=3)[2], n_common


def running_sums(values: Array) -> Array:
    """Entry i is the sum of the values before i. Wrapping round cancels in differences."""
    return jnp.concatenate([jnp.zeros_like(values[:1]), jnp.cumsum(values, axis=0)])
