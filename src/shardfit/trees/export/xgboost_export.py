"""A forest as XGBoost's JSON model. Its attribute `encoding` says how raw rows become numbers."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.data.identity import is_wide
from shardfit.export.raw_values import (
    LARGEST,
    fine_bins,
    is_double,
    missing_numbers,
    refuse_long_codes,
)
from shardfit.fields.meta import MISSING_BIN, Field, FieldMeta
from shardfit.trees.encodings import Encoding, n_encoded
from shardfit.trees.export.single_trees import (
    Tree,
    count_nodes,
    limits_of,
    single_tree,
    tree_margins,
)
from shardfit.trees.export.sizes import require_room
from shardfit.trees.forest import Forest, starts_of
from shardfit.trees.links import Link
from shardfit.trees.records import FEATURE, LEFT, MISSING_LEFT

ENCODING_FORMAT = 3  # each is written in the oldest that can hold it
_XGBOOST_VERSION = [2, 1, 0]
_NODE_BYTES, _PARSED_NODE_BYTES = 90, 450
_NO_PARENT = 2**31 - 1
# XGBoost refuses the first three in a name, and misreads JSON's escapes of the others.
_UNFIT_FOR_A_NAME = re.compile(r"[][<\x00-\x1f]")

# Each link's objective, and the base score that is a margin of 0.
_OBJECTIVES: dict[Link, tuple[str, str]] = {
    "identity": ("reg:squarederror", "0"),
    "exp": ("count:poisson", "1"),
    "logistic": ("binary:logistic", "0.5"),
    "softmax": ("multi:softprob", "0"),
}


def export(forest: Forest, fields: FieldMeta) -> bytes:
    refuse_long_codes(fields, "xgboost")
    calibrated = forest.with_calibration(fields)
    assert calibrated, "a run refuses any other calibration before it trains"
    forest = calibrated
    require_room("xgboost", forest, count_nodes(forest), _NODE_BYTES, _PARSED_NODE_BYTES)
    link, n_outputs = forest.link_for(fields.target.task), len(forest.base) // forest.n_bags
    outputs = (tree_margins(forest).ravel() % n_outputs).tolist() or list(range(n_outputs))
    encoding, n_more = _encoding(fields, forest.encodings), n_encoded(forest.encodings)
    if vector := fields.vector:
        needing_zeros = _features_needing_zeros(forest, fields)
        encoding["explicit_zeros"] = vector.indices[needing_zeros].tolist()
    width = encoding.get("width", len(fields.input_fields) + n_more)
    objective, base_score = _OBJECTIVES[link]
    n_classes = n_outputs if link == "softmax" else 0
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(outputs))},
        "iteration_indptr": list(range(0, len(outputs) + 1, n_outputs)),
        "tree_info": outputs,
        "trees": [],  # filled in below, one at a time
    }
    learner = {
        "attributes": {"encoding": json.dumps(encoding, allow_nan=False)},
        **_names_and_types(fields, n_more),
        "learner_model_param": {
            "base_score": base_score,
            "boost_from_average": "0",
            "num_class": str(n_classes),
            "num_feature": str(width),
            "num_target": str(1 if n_classes else n_outputs),
        },
        "objective": {"name": objective, **_objective_settings(link, n_classes)},
        # Not XGBoost 3.1's own table of categories, `cats`: Treelite refuses a model that has it.
        "gradient_booster": {"name": "gbtree", "model": model},
    }
    document = _as_json({"version": _XGBOOST_VERSION, "learner": learner})
    start, _, end = document.rpartition(b"]")  # the trees are the last list
    file = io.BytesIO()
    file.write(start)
    for number, tree in enumerate(_trees(forest, fields, link)):
        file.writelines([b"," * (number > 0), _as_json(_stored_tree(tree, number, width, fields))])
    file.writelines([b"]", end])
    return file.getvalue()


def _trees(forest: Forest, fields: FieldMeta, link: Link) -> Iterator[Tree]:
    """With the base margins in one round's leaves, as XGBoost's own is rounded in a score."""
    base, places = forest.base.reshape(forest.n_bags, -1).mean(axis=0), tree_margins(forest)
    if not places.size:
        yield from map(Tree.leaf, base)
    # XGBoost sums in float32, and `exp` would magnify the rounding of many sums that hold the base.
    first = places.size - len(base) if link == "exp" else 0
    for at, (number, output) in enumerate(np.ndindex(places.shape)):
        tree = single_tree(forest, fields, number, output)
        values = tree.values / forest.n_bags
        if first <= at < first + len(base):
            values += base[at - first] * (tree.left == 0)
        features = fields.vector.indices[tree.features] if fields.vector else tree.features
        yield replace(tree, values=values, features=features)


def _features_needing_zeros(forest: Forest, fields: FieldMeta) -> NDArray[np.int32]:
    """XGBoost takes an entry that a sparse row lacks as missing, which these tell from zero."""
    splits = forest.nodes[forest.nodes[:, LEFT] > 0]
    differs = (splits[:, MISSING_LEFT] > 0) != (limits_of(splits, fields) >= 0)
    return np.unique(splits[differs, FEATURE])


def _stored_tree(tree: Tree, number: int, width: int, fields: FieldMeta) -> dict[str, Any]:
    """XGBoost sends a number left if it is below the condition, and a set's members right.

    So the children change places under a set, and where all numbers go left.
    """
    nodes, is_split = np.arange(len(tree.left)), tree.left > 0
    is_set = np.isin(nodes, list(tree.sets))
    is_turned = is_split & (is_set | (tree.limits >= LARGEST))
    order, turned = nodes.copy(), tree.left[is_turned]
    order[turned], order[turned + 1] = turned + 1, turned
    left = np.where(is_split, tree.left, -1)[order]
    parents = np.full(len(nodes), _NO_PARENT)
    parents[left[left > 0]] = parents[left[left > 0] + 1] = nodes[left > 0]

    above = np.nextafter(tree.limits, LARGEST)
    conditions = np.select([is_set, is_turned, is_split], [0, -LARGEST, above], tree.values)
    codes = [
        _codes(tree.sets[at], fields.features[tree.features[at]]) for at in order[is_set[order]]
    ]
    sizes = np.array([len(own) for own in codes], int)
    return {
        "id": number,
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(width),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
        "left_children": left,
        "right_children": left + (left > 0),
        "parents": parents,
        "split_indices": (tree.features * is_split)[order],
        "split_conditions": conditions[order],
        "default_left": (is_split & (tree.missing_left ^ is_turned))[order].astype(np.uint8),
        "split_type": is_set[order].astype(np.uint8),
        "categories": [code for own in codes for code in own],
        "categories_nodes": nodes[is_set[order]],
        "categories_segments": starts_of(sizes),
        "categories_sizes": sizes,
        "base_weights": tree.values[order],
        "loss_changes": tree.gains.clip(max=LARGEST)[order],
        "sum_hessian": tree.covers.clip(max=LARGEST)[order],
    }


def _codes(bins: list[int], field: Field) -> list[int]:
    """A set may not be empty, so one of missing values alone gets a code that no category has."""
    return [number - 1 for number in bins if number != MISSING_BIN] or [field.n_bins - 1]


def _encoding(fields: FieldMeta, encodings: Sequence[Encoding]) -> dict[str, Any]:
    columns = [_rule(field, fields) for field in fields.features]
    columns += [
        {"name": x.name, "type": "special", "exact": True, "codes": _as_matched(x.unordered)}
        for x in fields.features
        if x.unordered
    ]
    version = 2 if any("exact" in rule for rule in columns) else 1
    parts = [
        {"name": x.name, "type": "date_part", "part": part, "source": at}
        for at, x in enumerate(fields.features)
        for part in x.date_parts or ()
    ]
    columns += parts
    encoding = {"format": version, "classes": fields.target.classes}
    if parts or encodings:
        encoding |= {"format": ENCODING_FORMAT, "tables": [_table(x, fields) for x in encodings]}
    if vector := fields.vector:
        return encoding | {"width": int(vector.indices[-1]) + 1, "missing": columns[0]["missing"]}
    return encoding | {"columns": columns}


def _rule(field: Field, fields: FieldMeta) -> dict[str, Any]:
    rule: dict[str, Any] = {"name": field.name, "type": field.type}
    if field.is_categorical:
        return rule | {"codes": {x: at - 1 for x, at in fine_bins(field, fields).items()}}
    missing = missing_numbers(field, fields).clip(-LARGEST, LARGEST).tolist()
    if field.unordered or (is_double(field, fields) and any(map(is_wide, missing))):
        return rule | {"exact": True, "missing": _as_matched([*missing, *(field.unordered or [])])}
    if field.type == "date" and fields.conventions and fields.conventions.date_format:
        rule["format"] = fields.conventions.date_format
    return rule | {"missing": np.float32(missing).tolist()}


def _table(encoding: Encoding, fields: FieldMeta) -> dict[str, Any]:
    sources = [
        {"column": at, "edges": fields.input_fields[at].edges} for at in encoding.sources.tolist()
    ]
    keys = np.column_stack(np.unravel_index(encoding.keys, encoding.sizes)).tolist()
    *values, other = encoding.table.tolist()
    return {"sources": sources, "bins": keys, "values": values, "other": other}


def _as_matched(codes: list[float]) -> list[float]:
    return [code if is_wide(code) else float(np.float32(code)) for code in codes]


def _names_and_types(fields: FieldMeta, n_more: int) -> dict[str, list[str]]:
    features = [] if fields.vector else list(fields.input_fields)
    taken = {field.name for field in features}
    free = (name for n in count(1) if (name := f"encoded {n}") not in taken)
    features += [Field(name, "feature", "number") for name in islice(free, n_more)]
    names = [field.name for field in features]
    return {
        "feature_names": [] if any(map(_UNFIT_FOR_A_NAME.search, names)) else names,
        "feature_types": ["c" if field.is_categorical else "float" for field in features],
    }


def _objective_settings(link: Link, n_classes: int) -> dict[str, Any]:
    if link == "softmax":
        return {"softmax_multiclass_param": {"num_class": str(n_classes)}}
    if link == "exp":
        return {"poisson_regression_param": {"max_delta_step": "0.7"}}
    return {"reg_loss_param": {"scale_pos_weight": "1"}}


def _as_json(content: dict[str, Any]) -> bytes:
    return json.dumps(
        content, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_list
    ).encode()


def _as_list(array: NDArray[Any]) -> list[Any]:
    return (array.astype(np.float32) if array.dtype.kind == "f" else array).tolist()
