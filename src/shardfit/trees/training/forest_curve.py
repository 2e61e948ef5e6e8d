"""A random forest's learning curve, which its training does not measure."""

from dataclasses import replace
from typing import Any

import numpy as np

from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.evaluation.metrics import Scorecard
from shardfit.fields.meta import FieldMeta

_MOST_ROWS = 5000
_N_POINTS = 12


def forest_history(
    forest: Any, fields: FieldMeta, table: PreparedTable, /
) -> list[dict[str, float]]:
    """The metric of the first 1, 2, 4... trees, on rows spread over each set's first shard."""
    metric = {"binary": "auc", "multiclass": "accuracy", "regression": "rmse"}[fields.target.task]
    counts = np.unique(np.geomspace(1, forest.n_rounds, _N_POINTS).round()).astype(int).tolist()
    history: list[dict[str, float]] = [{"trees": count} for count in counts]
    for set_name in (name for name in ("train", "valid") if name in table.shards):
        rows = next(table.read(set_name))
        rows = rows.where(np.arange(len(rows)) % -(-len(rows) // _MOST_ROWS) == 0)
        columns = [as_column(rows.column(name)) for name in fields.feature_names]
        target = fields.target.encode(rows.column(fields.target.name))
        for entry, count in zip(history, counts, strict=True):
            first = forest.first_rounds(count)
            first = replace(first, values=first.values * (forest.n_rounds / count))
            card = Scorecard(fields.target.task)
            card.add(first.predict(fields, columns), target, table.weights(rows))
            if metric in (found := card.result()):
                entry[f"{set_name} {metric}"] = found[metric]
    return history
