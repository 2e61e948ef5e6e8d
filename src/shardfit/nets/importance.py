"""Permutation importance: how much the loss rises when one column's values are shuffled."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from shardfit.algorithms.interface import Permuted
from shardfit.algorithms.streams import ValueRows, value_rows
from shardfit.data.labelled import Rows
from shardfit.data.shards import PreparedTable
from shardfit.data.target import Target
from shardfit.evaluation.metrics import by_target
from shardfit.fields.meta import FieldMeta
from shardfit.hashing import row_hashes
from shardfit.nets.ensemble import Ensemble
from shardfit.nets.net import Floats

_FEWEST_HELD_OUT = 20  # rows; shuffling fewer shows next to nothing
_FEWEST_ROWS, _MOST_ROWS = 256, 100_000
_MOST_REPEATS = 5
_MOST_SHARDS = 8
_MOST_CELLS = 1 << 23  # in the inputs, or in one layer of all the bags
_BUDGET = 4e8  # values of units, in all; it takes a few seconds
_WEIGHTS_TO_A_UNIT = 64  # so many products take as long as one unit's value


def permutation_importance(
    ensemble: Ensemble, fields: FieldMeta, table: PreparedTable, seed: int
) -> Permuted:
    """Samples the validation rows, or else the test rows, or else those trained on."""
    n_rows, n_passes = affordable(ensemble)
    for set_name in ("valid", "test", "train"):
        rows = _sample(table, set_name, n_rows, seed)
        if rows is not None and len(rows) >= _FEWEST_HELD_OUT:
            break
    assert rows is not None
    repeats = min(max(n_passes // len(rows), 1), _MOST_REPEATS)
    given = value_rows(table, fields, rows)
    loss_name, loss = _loss(fields.target, given)
    with threadpool_limits(1, "blas"):  # on a busy machine, threads slow such small products down
        unshuffled, rises = _rises(ensemble, fields.target, given, loss, seed, repeats)
    facts = {"set": set_name, "rows": len(rows), "repeats": repeats, "loss": loss_name}
    return Permuted(rises, facts | {"unshuffled": unshuffled})


def affordable(ensemble: Ensemble) -> tuple[int, int]:
    """The rows to sample, and how many rows each feature may have scored over all its repeats."""
    n_inputs, *units = ensemble.nets[0].sizes
    n_features = len(ensemble.widths)
    n_weights = n_inputs / n_features * units[0] + sum(a * b for a, b in pairwise(units))
    cost = ensemble.n_bags * (sum(units) + n_weights / _WEIGHTS_TO_A_UNIT) + 8 * units[-1]
    n_passes = int(_BUDGET / cost / n_features)
    fitting = _MOST_CELLS // max(n_inputs, ensemble.n_bags * max(units))
    return max(min(n_passes, fitting, _MOST_ROWS), _FEWEST_ROWS), n_passes


def _sample(table: PreparedTable, set_name: str, n_rows: int, seed: int) -> Rows | None:
    """The rows with the least hashes, of shards that are spread evenly over the set."""
    shards, kept = table.shards.get(set_name, []), None
    for at in np.linspace(0, len(shards) - 1, min(len(shards), _MOST_SHARDS)).round():
        rows = table.read_shard(set_name, shards[int(at)])
        if kept is not None:
            numbers = np.concatenate([kept.numbers, rows.numbers])
            rows = replace(rows, numbers=numbers, table=pa.concat_tables([kept.table, rows.table]))
        least = np.argsort(row_hashes(seed, "importance", rows.numbers))[:n_rows]
        kept = replace(rows, numbers=rows.numbers[least], table=rows.table.take(least))
    return kept


def _rises(
    ensemble: Ensemble,
    target: Target,
    rows: ValueRows,
    loss: Callable[[Floats], float],
    seed: int,
    repeats: int,
) -> tuple[float, Floats]:
    """The loss as it is, and its mean rise for each feature.

    Only a feature's own terms of the first layer are computed again, so that the cost does not
    grow with the square of the table's width.
    """
    firsts = [net.layers[0] for net in ensemble.nets]
    sums = [rows.inputs @ first.weights.T + first.biases for first in firsts]
    unshuffled = loss(ensemble.predict_from(sums, target.task))
    orders = [np.argsort(row_hashes(seed, f"shuffle {n}", rows.numbers)) for n in range(repeats)]
    rises = np.zeros(len(ensemble.widths))
    for feature, (start, stop) in enumerate(pairwise(np.cumsum([0, *ensemble.widths]))):
        own = rows.inputs[:, start:stop].astype(np.float64)
        for order in orders:
            change = own[order] - own
            moved = (
                before + np.dot(change, first.weights[:, start:stop].T)
                for before, first in zip(sums, firsts, strict=True)
            )
            rises[feature] += loss(ensemble.predict_from(moved, target.task)) - unshuffled
    return unshuffled, rises / repeats


def _loss(target: Target, rows: ValueRows) -> tuple[str, Callable[[Floats], float]]:
    """Its name, and its weighted mean over the rows and the targets."""
    shares, truths = rows.weights / rows.weights.sum(), rows.target

    def log_loss(predicted: Floats) -> float:
        at, parts = np.arange(len(truths)), by_target(target, predicted)
        chances = np.array([x[at, own] for x, own in zip(parts, classes, strict=True)])
        return float(-(np.log(chances.clip(np.finfo(np.float64).eps)) @ shares).mean())

    def squared_error(predicted: Floats) -> float:
        return float((shares @ np.square(predicted - truths) / scales).mean())

    if target.task != "regression":
        classes = truths.T.astype(np.intp)
        return "log loss", log_loss
    scales = np.ones(truths.shape[1])
    if not target.others:
        return "mean squared error", squared_error
    # Or the target with the largest unit would decide alone.
    variances = shares @ np.square(truths - shares @ truths)
    scales = np.where(np.ptp(truths, axis=0) > 0, variances, np.inf)
    return "unexplained share of variance", squared_error
