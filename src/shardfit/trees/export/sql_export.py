"""A forest as SQL: for each margin, a sum of nested CASEs."""

from collections import defaultdict
from functools import cache, reduce

import numpy as np

from shardfit.data.algebra import Term, total
from shardfit.data.date_parts import part_of
from shardfit.data.settings import Task
from shardfit.export.limits import too_large
from shardfit.export.raw_values import fine_bins
from shardfit.export.sql_query import Query, at_most, number
from shardfit.fields.meta import MISSING_BIN, FieldMeta
from shardfit.trees.encodings import Encoding
from shardfit.trees.export.single_trees import Tree, count_nodes, single_tree, tree_margins
from shardfit.trees.export.sizes import REMEDY
from shardfit.trees.forest import Forest
from shardfit.trees.links import Link

_MOST_NODES = 60_000  # a database takes longer to plan a larger query than to score most tables
_MOST_LEVELS = 200


def export(forest: Forest, fields: FieldMeta) -> bytes:
    n_cells = sum(len(own.keys) * own.width for own in forest.encodings)
    if (n_nodes := int(count_nodes(forest).sum()) + n_cells // 4) > _MOST_NODES:
        problem = f"are too many for SQL, which takes {_MOST_NODES:,}"
        raise too_large("sql", f"{n_nodes:,} nodes", problem, REMEDY)
    query = Query(fields)
    inputs, trees = _Inputs(query, fields, forest), [[number(base)] for base in forest.base]
    for (at, output), margin in np.ndenumerate(tree_margins(forest)):
        trees[margin].append(inputs.tree(single_tree(forest, fields, at, output)))
    margins = [
        query.term(query.named(f"CAST({_sum(query, own)} AS DOUBLE PRECISION)")) for own in trees
    ]
    if factor := forest.odds_factor:
        share = margins[0].clip(0, 1)
        margins[0] = share * factor / (1 - share + share * factor)
    task, size = fields.target.task, len(margins) // forest.n_bags
    by_bag = [
        _predictions(margins[start : start + size], forest.link_for(task), task)
        for start in range(0, len(margins), size)
    ]
    means = [total(own) / len(own) if own[1:] else own[0] for own in zip(*by_bag, strict=True)]
    return query.finish(means)


def _sum(query: Query, values: list[str]) -> str:
    """By halves, since a database limits how deep an expression may be."""
    if not (half := len(values) // 2):
        return values[0]
    return query.bounded(f"({_sum(query, values[:half])}\n    + {_sum(query, values[half:])})")


def _predictions(margins: list[Term], link: Link, task: Task) -> list[Term]:
    """As `shardfit.trees.links.predictions`, but of two classes only the positive."""
    if link == "logistic":
        return [margins[0].sigmoid()]
    if link == "softmax":
        top = reduce(lambda x, y: x.call("max", y), margins)
        powers = [(margin - top).exp() for margin in margins]
        whole = total(powers)
        return [power / whole for power in powers]
    if task == "regression":
        return [margins[0].exp()] if link == "exp" else margins
    return [margin.clip(0, 1) for margin in margins]


class _Inputs:
    """The trees' inputs. Each is written once, when it is first asked for."""

    def __init__(self, query: Query, fields: FieldMeta, forest: Forest) -> None:
        self._query, self._fields = query, fields
        self._encoded = [(own, column) for own in forest.encodings for column in range(own.width)]
        self._value, self._key = cache(self._work_out), cache(self._key_of)

    def tree(self, tree: Tree, at: int = 0, depth: int = 0) -> str:
        """A test of a missing value fails, so the side that takes those comes second."""
        if not (left := tree.left[at]):
            return number(tree.values[at])
        if depth == _MOST_LEVELS:
            raise too_large("sql", "trees", f"have over {_MOST_LEVELS} levels", REMEDY)
        value, limit = self._value(int(tree.features[at])), tree.limits[at]
        first, second = (self.tree(tree, child, depth + 1) for child in (left, left + 1))
        if at in tree.sets:
            # Not IN, of which DuckDB would make a join.
            test = f"CASE {value} {' '.join(f'WHEN {x} THEN TRUE' for x in tree.sets[at])} END"
        elif tree.missing_left[at]:
            test, first, second = f"NOT {at_most(value, limit)}", second, first
        else:
            test = at_most(value, limit)
        return self._query.bounded(f"CASE WHEN {test} THEN {first} ELSE {second} END")

    def _work_out(self, at: int) -> str:
        """A number, or a category's bin."""
        query, fields = self._query, self._fields
        if at >= len(fields.input_fields):
            return self._look_up(*self._encoded[at - len(fields.input_fields)])
        field = fields.features[owner := fields.input_owners[at]]
        if field.is_categorical:
            return query.look_up(at, fine_bins(field, fields), MISSING_BIN, MISSING_BIN)
        value = query.number(owner)
        if codes := [query.equals(owner, code) for code in field.unordered or ()]:
            cases = (
                f"WHEN {x} THEN {'NULL' if owner == at else n}" for n, x in enumerate(codes, 1)
            )
            return query.named(f"CASE {' '.join(cases)} ELSE {value if owner == at else 0} END")
        if owner == at:
            return value
        _, part = fields.further_inputs[at - len(fields.features)]
        return query.named(part_of(part, query.term(value).call("single")).value)

    def _key_of(self, encoding: Encoding) -> str:
        key = "CAST(0 AS BIGINT)"
        for source, size in zip(encoding.sources.tolist(), encoding.sizes, strict=True):
            field, value = self._fields.input_fields[source], self._value(source)
            cases = (
                f"WHEN {at_most(value, x)} THEN {n}" for n, x in enumerate(field.edge_array, 1)
            )
            bins = f"CASE WHEN {value} IS NULL THEN 0 {' '.join(cases)} ELSE {size - 1} END"
            key = f"({key} * {size} + CAST({value if field.is_categorical else bins} AS BIGINT))"
        return self._query.named(key)

    def _look_up(self, encoding: Encoding, column: int) -> str:
        *bins, other = encoding.table[:, column].tolist()
        key, by_bin = self._key(encoding), defaultdict[int, list[str]](list)
        for own, found in zip(encoding.keys.tolist(), bins, strict=True):
            by_bin[found].append(str(own))
        cases = (f"WHEN {key} IN ({', '.join(own)}) THEN {x}" for x, own in by_bin.items())
        return self._query.named(f"CASE {' '.join(cases)} ELSE {other} END")
