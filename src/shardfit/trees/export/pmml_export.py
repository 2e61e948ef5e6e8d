"""A forest as PMML: for each margin, a MiningModel that sums TreeModels."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from shardfit.data.settings import Task
from shardfit.errors import InputError
from shardfit.export.pmml_document import Document
from shardfit.export.pmml_elements import (
    apply,
    element,
    mining_schema,
    output_field,
    ref,
    segmentation,
    sigmoid,
    text_element,
    up_to,
)
from shardfit.export.pmml_transforms import without_unordered
from shardfit.export.raw_values import fine_bins
from shardfit.fields.meta import MISSING_BIN, FieldMeta
from shardfit.trees.export.single_trees import Tree, single_trees
from shardfit.trees.forest import Forest
from shardfit.trees.links import Link
from shardfit.trees.records import FEATURE, LEFT

_MAX_NODES = 5_000_000  # some 500 MB of text, which takes ten times that to read


def export(forest: Forest, fields: FieldMeta) -> bytes:
    # PMML wants at least one input in every model, even in a constant one.
    used = np.unique(forest.nodes[forest.nodes[:, LEFT] > 0, FEATURE]).tolist() or [0]
    document = Document(fields, used)
    names = {feature: _tested_field(document, fields, feature) for feature in used}
    by_margin = [[Tree.leaf(margin, base)] for margin, base in enumerate(forest.base)]
    for tree in single_trees(forest, fields):
        by_margin[tree.margin].append(tree)
    if (n_nodes := sum(len(tree.left) for tree in chain(*by_margin))) > _MAX_NODES:
        raise InputError(
            f"The model's {n_nodes:,} nodes are too many for PMML, which takes {_MAX_NODES:,}. "
            "Limit model.max_depth or model.min_rows, or leave 'pmml' out of `export`."
        )
    margins = np.array([_add_sum(document, trees, names) for trees in by_margin], object)
    if factor := forest.odds_factor:
        scaled = apply("*", margins[0], factor)
        margins[0] = apply("/", scaled, apply("+", apply("-", 1, margins[0]), scaled))
    task = fields.target.task
    by_bag = [
        _predictions(document, list(own), forest.link_for(task), task)
        for own in margins.reshape(forest.n_bags, -1)
    ]
    means = [apply("avg", *own) if own[1:] else own[0] for own in zip(*by_bag, strict=True)]
    return document.finish(means)


def _tested_field(document: Document, fields: FieldMeta, feature: int) -> str:
    """The name of a field that has the feature's number, or its category's bin."""
    if not fields.vector and fields.features[owner := fields.input_owners[feature]].unordered:
        usual, place = without_unordered(document, owner, fields)
        return usual if owner == feature else place
    if not fields.inputs.is_categorical[feature]:
        return document.number(feature)
    field = fields.features[feature]
    bins = document.look_up(feature, fine_bins(field, fields), MISSING_BIN, MISSING_BIN)
    return document.derive(f"bin({field.name})", bins, "integer")


def _add_sum(document: Document, trees: Sequence[Tree], names: Mapping[int, str]) -> str:
    """Returns a reference to the margin."""
    margin = document.free_name("margin")
    model = element(
        "MiningModel",
        mining_schema(names.values()),
        element("Output", output_field(margin, "predictedValue", isFinalResult="false")),
        segmentation("sum", (_tree_model(tree, names) for tree in trees)),
        functionName="regression",
    )
    document.add_model(model, [margin])
    return ref(margin)


def _tree_model(tree: Tree, names: Mapping[int, str]) -> str:
    """A test of a missing value fails, so the side that takes those comes second, with no test."""
    left, features, rows = tree.left.tolist(), tree.features.tolist(), tree.rows.tolist()
    children: dict[int, list[str]] = {}

    def node(at: int, test: str = "<True/>") -> str:
        score = None if left[at] else tree.values[at]
        return element("Node", test, *children.pop(at, ()), score=score, recordCount=int(rows[at]))

    splits = np.flatnonzero(tree.left).tolist()
    for at in reversed(splits):
        first, second, name = left[at], left[at] + 1, names[features[at]]
        if at in tree.sets:
            bins = text_element("Array", " ".join(map(str, tree.sets[at])), type="int")
            test = element("SimpleSetPredicate", bins, field=name, booleanOperator="isIn")
        else:
            test = _number_test(name, tree.limits[at], tree.missing_left[at])
            first, second = (second, first) if tree.missing_left[at] else (first, second)
        children[at] = [node(first, test), node(second)]
    tested = sorted({features[at] for at in splits}) or [min(names)]
    inputs = mining_schema(names[feature] for feature in tested)
    return element(
        "TreeModel", inputs, node(0), functionName="regression", splitCharacteristic="binarySplit"
    )


@lru_cache(1 << 16)
def _number_test(name: str, limit: np.float32, missing_left: bool) -> str:
    """That of the side which takes no missing value."""
    if np.isinf(limit):
        only_numbers = element("SimplePredicate", field=name, operator="isNotMissing")
        return "<False/>" if missing_left else only_numbers
    operator = "greaterThan" if missing_left else "lessOrEqual"
    return element("SimplePredicate", field=name, operator=operator, value=up_to(limit))


def _predictions(document: Document, margins: list[str], link: Link, task: Task) -> list[str]:
    """As `shardfit.trees.links.predictions`, but of two classes only the positive."""
    if link == "logistic":
        return [sigmoid(*margins)]
    if link == "softmax":
        top = document.work_out("top", apply("max", *margins))
        powers = [document.work_out("power", apply("exp", apply("-", x, top))) for x in margins]
        total = document.work_out("total", apply("sum", *powers))
        return [apply("/", power, total) for power in powers]
    if task == "regression":
        return [apply("exp", *margins)] if link == "exp" else margins
    return [apply("min", apply("max", margin, 0), 1) for margin in margins]
