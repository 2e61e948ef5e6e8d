"""A forest as PMML: for each margin, a MiningModel that sums TreeModels."""

import io
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from shardfit.data.settings import Task
from shardfit.export.limits import too_large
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
from shardfit.fields.meta import FieldMeta
from shardfit.trees.export.pmml_inputs import InputFields
from shardfit.trees.export.single_trees import Tree, count_nodes, single_tree, tree_margins
from shardfit.trees.export.sizes import REMEDY, require_room
from shardfit.trees.forest import Forest
from shardfit.trees.links import Link
from shardfit.trees.records import FEATURE, LEFT

_MAX_NODES = 5_000_000  # some 500 MB of text, which takes ten times that to read
_NODE_BYTES, _PARSED_NODE_BYTES = 120, 1100
_TREE = "\0"  # stands for a TreeModel until the rest is written; XML can hold no such character


def export(forest: Forest, fields: FieldMeta) -> bytes:
    counts = count_nodes(forest)
    if (n_nodes := counts.sum() + len(forest.base)) > _MAX_NODES:
        problem = f"are too many for PMML, which takes {_MAX_NODES:,}"
        raise too_large("pmml", f"{n_nodes:,} nodes", problem, REMEDY)
    # PMML wants at least one input in every model, even in a constant one.
    used = np.unique(forest.nodes[forest.nodes[:, LEFT] > 0, FEATURE]).tolist() or [0]
    document = Document(fields, used)
    inputs = InputFields(document, fields, forest.encodings)
    names = {feature: inputs.name(feature) for feature in used}
    named = max(len(name.encode()) for name in names.values()) // 2  # in every second node
    require_room("pmml", forest, counts, _NODE_BYTES + named, _PARSED_NODE_BYTES)
    n_trees = 1 + np.bincount(tree_margins(forest).ravel(), minlength=len(forest.base))
    margins = np.array([_add_sum(document, count, names) for count in n_trees], object)
    if factor := forest.odds_factor:
        scaled = apply("*", margins[0], factor)
        margins[0] = apply("/", scaled, apply("+", apply("-", 1, margins[0]), scaled))
    task = fields.target.task
    by_bag = [
        _predictions(document, list(own), forest.link_for(task), task)
        for own in margins.reshape(forest.n_bags, -1)
    ]
    means = [apply("avg", *own) if own[1:] else own[0] for own in zip(*by_bag, strict=True)]
    start, *after_each = document.finish(means).split(_TREE.encode())
    file = io.BytesIO()
    file.write(start)
    for tree, after in zip(_trees(forest, fields), after_each, strict=True):
        file.writelines([_tree_model(tree, names).encode(), after])
    return file.getvalue()


def _trees(forest: Forest, fields: FieldMeta) -> Iterator[Tree]:
    """For each margin in turn, its base and then its trees."""
    margins = tree_margins(forest)
    for margin, base in enumerate(forest.base):
        yield Tree.leaf(base)
        for number, output in np.argwhere(margins == margin):
            yield single_tree(forest, fields, number, output)


def _add_sum(document: Document, n_trees: int, names: Mapping[int, str]) -> str:
    """Returns a reference to the margin."""
    margin = document.free_name("margin")
    model = element(
        "MiningModel",
        mining_schema(names.values()),
        element("Output", output_field(margin, "predictedValue", isFinalResult="false")),
        segmentation("sum", [_TREE] * n_trees),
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
