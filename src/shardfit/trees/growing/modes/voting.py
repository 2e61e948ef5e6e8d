"""Each worker holds some rows, and they vote on which features' histograms are worth sending."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from shardfit.parallel.collectives import all_gather, n_workers, own_rank, reduce_scatter
from shardfit.trees.growing.modes.data import DataParallel
from shardfit.trees.growing.modes.mode import best_of_all
from shardfit.trees.kernels.numerics import as_bits, as_float
from shardfit.trees.kernels.sampling import tickets
from shardfit.trees.records import CUTOFF, KEY, SIZE, SLOT, Layout, Rules


class VotingParallel(DataParallel):
    def keep(self, histograms: Array) -> Array:
        return histograms  # local ones, so that a worker with no rows in a node has zeros

    def search(self, pool: Array, queries: Array, rules: Rules) -> Array:
        plan = self.plan
        layouts, places = jax.vmap(self._share_out)(self._elect(pool, queries, rules))
        packed = pool.at[queries[:, SLOT, None], places].get(mode="fill", fill_value=0)
        own_sums = reduce_scatter(packed, axis=1)
        own_layouts = jax.tree.map(lambda part: part[:, own_rank()], layouts)

        def search_one(node: tuple[Array, Array, Layout]) -> Array:
            sums, query, layout = node
            query = query.at[SLOT].min(0)
            return plan.kernels.search(sums[None], query[None], layout, rules, plan.criterion)[0]

        return best_of_all(lax.map(search_one, (own_sums, queries, own_layouts)))

    def _elect(self, pool: Array, queries: Array, rules: Rules) -> Array:
        """(nodes, top_k) features. Each counts by its best local gain times that worker's rows."""
        plan, layout = self.plan, self.held.built
        gains = plan.kernels.feature_gains(pool, queries, layout, _local(rules), plan.criterion)
        scores, nominees = _highest(gains * queries[:, SIZE, None], plan.top_k)
        ballots = all_gather(jnp.stack([as_bits(scores), nominees]))

        # Seats that nobody's gain claims go to the features that the node drew first.
        lateness = jnp.maximum(
            tickets(queries[:, KEY, None], layout.features), queries[:, CUTOFF, None]
        )
        node = jnp.arange(len(queries))[:, None]
        scores = jnp.where(ballots[:, 0] > 0, as_float(ballots[:, 0]), -jnp.inf)
        totals = (-lateness.astype(jnp.float64)).at[node, ballots[:, 1]].max(scores)
        return _highest(totals, plan.top_k)[1]

    def _share_out(self, elected: Array) -> tuple[Layout, Array]:
        """Each worker's layout of its elected features, and where their bins lie in the pool."""
        whole, size = self.held.built, self.plan.elected_bins
        seats = -(-len(elected) // n_workers()) * n_workers()
        features = jnp.pad(elected, (0, seats - len(elected)), constant_values=-1)
        features = features.astype(jnp.int32).reshape(n_workers(), -1)
        sizes = jnp.where(features >= 0, jnp.diff(whole.offsets)[features], 0)
        offsets = jnp.pad(jnp.cumsum(sizes, axis=1, dtype=jnp.int32), ((0, 0), (1, 0)))

        def places(features: Array, offsets: Array) -> Array:
            index = jnp.arange(size, dtype=jnp.int32)
            seat = jnp.searchsorted(offsets, index, side="right") - 1
            place = whole.offsets[features[seat]] + index - offsets[seat]
            return jnp.where(index < offsets[-1], place, self.plan.kept_bins)

        layouts = Layout(offsets, features, whole.kinds[features])
        return layouts, jax.vmap(places)(features, offsets).ravel()


def _highest(scores: Array, count: int) -> tuple[Array, Array]:
    """Ties go to the lower feature."""
    values, features = lax.top_k(scores, count)
    return values, features.astype(jnp.int64)


def _local(rules: Rules) -> Rules:
    """A worker sees only its share of a node's rows."""
    counts = {
        name: jnp.maximum(getattr(rules, name) // n_workers(), 1)
        for name in ("min_rows", "min_category_rows", "min_set_rows")
    }
    weight, zero = rules.min_child_weight / n_workers(), jnp.zeros_like(rules.min_gain)
    return rules._replace(
        min_child_weight=weight, min_gain=zero, min_gain_per_weight=zero, **counts
    )
