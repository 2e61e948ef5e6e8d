"""Requests, model sets and nets as Shifu writes them, and a plain reading of its formulas."""

import json

import numpy as np
import pandas as pd
import pytest

from shardfit.errors import InputError
from shardfit.job.loading import load_job
from shardfit.nets.net import Layer, Net

NET = {
    "nn.propagation": "r",
    "nn.hidden.layers": "2",
    "nn.hidden.nodes": "4, 3",
    "nn.act.funcs": "tanh,Sigmoid",
    "bagging.num": "2",
    "tmp.model.output": "tmp",
}
TREES = {
    "input.delimeter": "|",
    "target.column.name": "late",
    "positive.tags": "yes, y",
    "negative.tags": "no",
    "bagging.sample.rate": "1",
    "cross.validation.rate": "0.25",
    "tree.treenum": "12",
    "tree.maxdepth": "4",
    "tree.featuresubsetstrategy": "ALL",
    "tree.impurity": "variance",
    "tree.loss": "squared",
    "tree.learningrate": "0.2",
    "tree.mininstancespernode": "5",
    "tree.mininfogain": "0",
}


def trips(n_rows=400):
    random = np.random.default_rng(0)
    km, mode = random.integers(0, 90, n_rows), random.choice(["rail", "road", "air"], n_rows)
    is_late = 1.0 * (km >= 25) + (mode == "road") + random.normal(0, 0.3, n_rows) > 1.3
    late = np.where(is_late, "yes", "no")
    return pd.DataFrame({"id": np.arange(n_rows), "km": km, "late": late, "mode": mode})


def normalised(table):
    columns = table.late == "yes", (table.km - 45) / 26, table["mode"] == "road"
    return pd.DataFrame(dict(zip(("late", "km", "mode"), columns, strict=True))).astype(float)


def field_meta():
    def field(num, name, op_type, usage, stats=None):
        basics = {"num": num, "name": name, "opType": op_type, "dataType": None}
        return {"fieldBasics": basics, "fieldControl": {"usageType": usage}, "fieldStats": stats}

    edges = {"continuousStats": {"binBoundaries": ["NaN", "-Infinity", 25, 25, "NaN", 60]}}
    categories = {"discreteStats": {"categories": ["", "rail", "road@^air"]}}
    return [
        field(3, "late", "CATEGORICAL", "TARGET"),
        field(1, "id", "CONTINUOUS", "SUPPLEMENTARY"),
        field(2, "km", "CONTINUOUS", "ACTIVE", edges),
        field(4, "mode", "CATEGORICAL", "ACTIVE", categories),
    ]


def write_request(folder, algorithm="nn", changes=None, rows=None, fields=None, **others):
    """`changes` has keys without their prefix, and None takes one out."""
    if rows is None:
        rows = normalised(trips()) if algorithm == "nn" else trips()
    (folder / "input").mkdir(parents=True, exist_ok=True)
    rows.to_csv(folder / "input" / "part-0", sep="|", header=False, index=False)
    (folder / "meta.json").write_text(json.dumps({"fields": fields or field_meta()}))
    own = {"algorithm": algorithm, "input": "input", "model.output": "out", "epoch": "45"}
    own |= (NET if algorithm == "nn" else TREES) | (changes or {})
    params = {f"shifu.dtrain.{key}": value for key, value in own.items() if value is not None}
    params |= {"pathFieldMeta": "meta.json", "pathModelsLocal": "local", **others}
    (folder / "request.json").write_text(json.dumps({"name": "Late trips", "params": params}))
    return folder / "request.json"


def faults(path, *overrides):
    with pytest.raises(InputError) as raised:
        load_job(path, overrides)
    return [line.removeprefix(f"{path}: ") for line in str(raised.value).splitlines()]


def assert_all_reported_at_once(path, messages_by_override):
    lines = faults(path, *messages_by_override)
    assert len(lines) == len(messages_by_override)
    assert all(any(message in line for line in lines) for message in messages_by_override.values())


def random_net(*sizes, activations=("tanh", "sigmoid"), seed=0):
    random = np.random.default_rng(seed)
    return Net(
        tuple(
            Layer(random.normal(size=(units, inputs)), random.normal(size=units), activation)
            for inputs, units, activation in zip(sizes[:-1], sizes[1:], activations, strict=True)
        )
    )


def encog_forward(path, inputs):
    """Encog's own way through a file of tanh and sigmoid layers: by indices, with bias units."""
    lines = path.read_text().splitlines()
    keys = {k: v.split(",") for k, _, v in (line.partition("=") for line in lines if "=" in line)}
    feeds, counts, layer_at, weight_at = (
        list(map(int, keys[key]))
        for key in ("layerFeedCounts", "layerCounts", "layerIndex", "weightIndex")
    )
    names = lines[lines.index("[BASIC:ACTIVATION]") + 1 :]
    weights = np.array(keys["weights"], float)
    units = np.tile(np.array(keys["output"], float), (len(inputs), 1))
    units[:, layer_at[-1] : layer_at[-1] + feeds[-1]] = inputs
    for at in reversed(range(len(feeds) - 1)):
        block = weights[weight_at[at] : weight_at[at + 1]].reshape(feeds[at], counts[at + 1])
        sums = units[:, layer_at[at + 1] : layer_at[at + 1] + counts[at + 1]] @ block.T
        values = np.tanh(sums) if "TANH" in names[at] else 1 / (1 + np.exp(-sums))
        units[:, layer_at[at] : layer_at[at] + feeds[at]] = values
    return units[:, 0]
