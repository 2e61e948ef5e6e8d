"""Scores an XGBoost model by that format's own rules. It shares no code with the export."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit, logit, softmax

from shardfit.export.probes import Columns

_LARGEST = np.finfo(np.float32).max
# Nothing in a string can match this, as its quotes are escaped.
_TREE = re.compile(rb'\{\s*"id":[^{}]*"tree_param":\s*\{[^}]*\}[^}]*\}')

# For each objective: from the base score to a margin, and from margins to scores.
_OBJECTIVES: dict[str, tuple[Any, Any]] = {
    "reg:squarederror": (np.asarray, np.asarray),
    "count:poisson": (np.log, np.exp),
    "binary:logistic": (logit, expit),
    "multi:softprob": (np.asarray, partial(softmax, axis=1)),
}

Cells = Callable[[NDArray[Any], NDArray[Any]], NDArray[np.float32]]  # at some rows and columns


class XGBoostReader:
    def __init__(self, exported: bytes) -> None:
        def span(tree: re.Match[bytes]) -> bytes:
            return b"[%d,%d]" % tree.span()

        # A tree is parsed only while it is scored, since a whole forest would take much memory.
        self._exported, self._learner = exported, json.loads(_TREE.sub(span, exported))["learner"]
        self._encoding = json.loads(self._learner["attributes"]["encoding"])

    def score(self, columns: Columns) -> NDArray[np.float32]:
        """Encodes raw columns as the model says, and sums its trees in float32, as XGBoost does."""
        settings = self._learner["learner_model_param"]
        model = self._learner["gradient_booster"]["model"]
        to_margin, to_scores = _OBJECTIVES[self._learner["objective"]["name"]]
        cells = self._table(columns) if "columns" in self._encoding else self._sparse(columns[0])
        shape = columns[0].shape[0], int(settings["num_class"]) or int(settings["num_target"])
        margins = np.full(shape, to_margin(float(settings["base_score"])), np.float32)
        for (start, end), output in zip(model["trees"], model["tree_info"], strict=True):
            tree = {key: np.array(x) for key, x in json.loads(self._exported[start:end]).items()}
            margins[:, output] += _leaf_values(tree, cells, len(margins))
        scores = to_scores(margins)
        is_one_chance = self._encoding["classes"] and scores.shape[1] == 1
        return np.hstack([1 - scores, scores]) if is_one_chance else scores

    def _table(self, columns: Columns) -> Cells:
        rules = self._encoding["columns"]
        by_name = dict(zip((rule["name"] for rule in rules), columns, strict=False))
        encoded: list[Any] = []
        for rule in rules:
            if rule["type"] == "date_part":
                encoded.append(_date_part(encoded[rule["source"]], rule["part"]))
            else:
                encoded.append(_encoded(by_name[rule["name"]], rule))
        for table in self._encoding.get("tables", ()):
            encoded.extend(_looked_up(encoded, table).T)
        matrix = np.array(encoded, np.float32)
        return lambda rows, columns: matrix[columns, rows]

    def _sparse(self, matrix: csr_array) -> Cells:
        matrix = matrix.sorted_indices()
        width, explicit = self._encoding["width"], np.array(self._encoding["explicit_zeros"], int)
        values = _numbers(matrix.data, self._encoding["missing"])
        places = np.repeat(np.arange(matrix.shape[0]) * width, np.diff(matrix.indptr))
        places, values = np.append(places + matrix.indices, 2**63 - 1), np.append(values, _LARGEST)

        def cells(rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.float32]:
            at = np.searchsorted(places, wanted := rows * width + columns)
            absent = np.where(np.isin(columns, explicit), 0, np.nan)
            return np.where(places[at] == wanted, values[at], absent)

        return cells


def _encoded(column: NDArray[Any], rule: dict[str, Any]) -> Any:
    if rule["type"] == "category":
        return [rule["codes"].get(text, np.nan) for text in column]
    rounded = column.clip(-_LARGEST, _LARGEST).astype(np.float32)
    matched = np.where(np.abs(column) >= 2**24, column, rounded) if "exact" in rule else rounded
    if rule["type"] == "special":
        return sum(place * (matched == code) for place, code in enumerate(rule["codes"], 1))
    return _numbers(matched, rule["missing"])


def _date_part(days: NDArray[np.float32], part: str) -> NDArray[Any]:
    is_known = np.abs(days) <= 3_000_000
    hours = np.floor(np.where(is_known, days, 0).astype(float) * 24 + 1 / 32).astype(int)
    day, month = (hours.astype("M8[h]").astype(f"M8[{unit}]") for unit in "DM")
    values = {
        "hour": hours % 24,
        "weekday": (day.astype(int) + 3) % 7,
        "day": (day - month).astype(int) + 1,
        "month": month.astype(int) % 12 + 1,
    }
    return np.where(is_known, values[part], np.nan)


def _looked_up(encoded: list[Any], table: dict[str, Any]) -> NDArray[Any]:
    def bins_of(source: dict[str, Any]) -> list[int]:
        values, edges = np.array(encoded[source["column"]], np.float32), source["edges"]
        below = values if edges is None else np.searchsorted(np.float32(edges), values)
        return np.where(np.isnan(values), 0, below + 1).astype(int).tolist()

    known = dict(zip(map(tuple, table["bins"]), table["values"], strict=True))
    rows = zip(*map(bins_of, table["sources"]), strict=True)
    return np.array([known.get(bins, table["other"]) for bins in rows])


def _numbers(column: NDArray[Any], missing: list[float]) -> NDArray[Any]:
    numbers = column.clip(-_LARGEST, _LARGEST)
    numbers[np.isin(numbers, missing)] = np.nan
    return numbers


def _leaf_values(tree: dict[str, Any], cells: Cells, n_rows: int) -> NDArray[np.float32]:
    conditions, left = tree["split_conditions"].astype(np.float32), tree["left_children"]
    runs = (tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
    members = [
        node << 32 | code
        for node, start, size in zip(*runs, strict=True)
        for code in tree["categories"][start : start + size]
    ]
    reached, rows = np.zeros(n_rows, np.int64), np.arange(n_rows)
    while len(rows := rows[left[reached[rows]] >= 0]):
        nodes = reached[rows]
        values = cells(rows, tree["split_indices"][nodes])
        is_missing, goes_left = np.isnan(values), values < conditions[nodes]
        if (by_set := (tree["split_type"][nodes] == 1) & ~is_missing).any():
            goes_left[by_set] = ~np.isin(nodes[by_set] << 32 | values[by_set].astype(int), members)
        goes_left[is_missing] = tree["default_left"][nodes[is_missing]]
        reached[rows] = np.where(goes_left, left[nodes], tree["right_children"][nodes])
    return conditions[reached]
