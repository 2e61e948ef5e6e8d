"""The size of a run's data and its missing values, and the same of a stored model's data.

A model whose job watched its missing values keeps their shares in `extract.json`.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardfit.algorithms.summaries import PrepareSummary
from shardfit.data.labelled import Rows
from shardfit.data.shards import PreparedTable
from shardfit.fields import meta
from shardfit.storage.store import Folder, check_format, to_json

FILE_NAME = "extract.json"
FORMAT = 1
# Beside the inputs: the rows that train, after the split and any down-sampling.
TRAINING = "training"

Missing = dict[str, dict[str, float]]  # by input, each column's share of missing values


def usable_rows(prepared: Mapping[str, Any]) -> dict[str, int]:
    """By input, so that neither the split nor down-sampling changes them."""
    counts: Counter[str] = Counter()
    for set_name, n_rows in prepared["rows"].items():
        counts[_input_of(set_name, prepared)] += n_rows
    for name, left_out in prepared["left_out"].items():
        counts[name] += left_out.get("down-sampled", 0) + left_out.get("group in training", 0)
    return dict(counts)


def missing_shares(table: PreparedTable, prepared: PrepareSummary) -> Missing:
    """A row that down-sampling kept counts for those that it stands for."""

    def count(rows: Rows) -> np.ndarray[Any, Any]:
        """For each column and then for the rows: as they count, and as they are stored."""
        stand_for = table.stand_for(rows)
        counts = np.ones(len(rows)) if stand_for is None else stand_for
        gaps = (rows.table[name].is_null().to_numpy() for name in table.types)
        return np.array([*((counts @ x, x.sum()) for x in gaps), (counts.sum(), len(rows))]).T

    sums: dict[str, Any] = {}
    for set_name in table.shards:
        name = _input_of(set_name, prepared)
        counted, stored = np.sum(list(table.map(count, set_name)), axis=0)
        sums[name] = sums.get(name, 0) + counted
        if set_name == "train":
            sums[TRAINING] = stored
    shares = {
        name: dict(zip(table.types, (own[:-1] / own[-1]).tolist(), strict=True))
        for name, own in sums.items()
    }
    return _with_target(shares, table.target.name, prepared)


def to_stored(missing: Missing) -> bytes:
    inputs = {name: own for name, own in missing.items() if name != TRAINING}
    return to_json({"format": FORMAT, "missing": inputs})


def stored_missing_shares(model: Folder) -> Missing:
    """With no `extract.json`, only those of the training rows are known."""
    manifest = model.manifest()
    if FILE_NAME in manifest["files"]:
        stored = model.read_json(FILE_NAME)
        check_format(stored, FORMAT, model.path(FILE_NAME))
        return stored["missing"]
    fields = meta.FieldMeta.from_json(model.read(meta.FILE_NAME))
    shares = {
        field.name: field.statistics["missing"] / field.statistics["rows"]
        for field in fields.fields
        if field.statistics and not field.vector
    }
    shares.pop(fields.target.name, None)
    if "summary" in manifest and shares:
        target = _with_target({"train": {}}, fields.target.name, manifest["summary"])
        shares |= target["train"]
    return {TRAINING: shares}


def _with_target(shares: Missing, target: str, prepared: Mapping[str, Any]) -> Missing:
    """Rows that lack it were left out, so no prepared row does."""
    usable = usable_rows(prepared)
    for name, own in shares.items():
        source = "train" if name == TRAINING else name
        n_lacking = prepared["left_out"][source].get("missing target", 0)
        own[target] = n_lacking / (n_lacking + usable[source])
    return shares


def _input_of(set_name: str, prepared: Mapping[str, Any]) -> str:
    return set_name if set_name in prepared["left_out"] else "train"
