"""Fits a model on one fold, and measures it on the rows that the fold holds out."""

import json
import logging
import math
import time
from dataclasses import asdict, replace
from typing import Any

from shardfit.algorithms.interface import FitContext
from shardfit.algorithms.registry import algorithm
from shardfit.algorithms.summaries import FoldSummary
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.errors import InputError
from shardfit.evaluation.metrics import Scorecards
from shardfit.fields import meta
from shardfit.parallel.launching import Files, Placement, WorkerContext, run_fit
from shardfit.storage.store import Folder


class Untrainable(InputError):
    """The fault is in these settings, so that others may do."""


def measure_fold(
    name: str,
    params: Any,
    fold: Folder,
    binned: Folder,
    placement: Placement,
    seed: int,
    loss: dict[str, Any],
) -> FoldSummary:
    """`loss` is one more metric to take, as `Scorecard` has it. The model itself is not kept."""
    if placement.compute.device == "auto":
        placement = replace(placement, forecast=algorithm(name).forecast(params, binned))
    given = {"name": name, "keys": asdict(params), "urls": [fold.url, binned.url], "seed": seed}
    try:
        files, _ = run_fit(_measure, given | {"loss": loss}, placement, None)
    except InputError as error:
        raise error if isinstance(error, OSError) else Untrainable(str(error)) from None
    summary: FoldSummary = json.loads(files["summary"])
    for metric, value in summary["metrics"].items():
        if not math.isfinite(value):
            raise Untrainable(f"its {metric} on a fold is {value}.")
    return summary


def _measure(
    worker: WorkerContext,
    name: str,
    keys: dict[str, Any],
    urls: list[str],
    seed: int,
    loss: dict[str, Any],
) -> Files:
    logging.getLogger("shardfit").setLevel(logging.WARNING)  # each fit would say the same
    started, chosen, (fold, binned) = time.monotonic(), algorithm(name), map(Folder, urls)
    params = chosen.params(**keys)
    chosen.require_memory(params, binned, worker.compute)
    context = FitContext(worker.compute, seed, checkpoints=worker.checkpoints)
    fit = chosen.fit(chosen.input.open(fold, binned, context), params, context)

    table, fields = PreparedTable.open(fold), meta.FieldMeta.from_json(binned.read(meta.FILE_NAME))
    scorecards = Scorecards(fields.target, loss)
    for rows in table.read("valid"):
        columns = [as_column(rows.column(feature)) for feature in fields.feature_names]
        truths = [own.encode(rows.column(own.name)) for own in fields.target.each]
        scorecards.add(fit.learned.predict(fields, columns), truths, table.weights(rows))
    seconds = round(time.monotonic() - started, 3)
    summary = FoldSummary(metrics=scorecards.result(), kept=chosen.kept(fit), seconds=seconds)
    return {"summary": json.dumps(summary).encode()}
