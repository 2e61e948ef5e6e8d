"""Gives boosting a table in which target statistics stand for categories and for crosses."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.problem import Problem
from shardfit.fields.binned import BinnedRows
from shardfit.fields.meta import Field
from shardfit.trees.checks import monotone_signs
from shardfit.trees.encodings import Encoding, n_encoded, side_by_side
from shardfit.trees.forest import Forest
from shardfit.trees.params import BoostingParams
from shardfit.trees.training.crossing import choose_crosses
from shardfit.trees.training.target_statistics import MOST_CLASSES, N_BINS, TargetStatistics


class Encoded(NamedTuple):
    problem: Problem  # whose features are the inputs that stay, and then the encoded ones
    params: BoostingParams
    inputs: NDArray[np.int64]  # for each of those, its number in a forest with these encodings
    encodings: list[Encoding]

    def restore(self, forest: Forest) -> Forest:
        """Makes a forest of this problem one of the original."""
        return forest.renumbered(self.inputs, self.encodings)


def encode(problem: Problem, params: BoostingParams) -> Encoded | None:
    """None if there is nothing to encode."""
    fields, inputs = problem.fields, problem.fields.inputs
    if not params.uses_encodings or fields.vector:
        return None
    statistics, signs = (
        TargetStatistics(problem, problem.sets["train"]),
        monotone_signs(params, inputs),
    )
    has_many = inputs.is_categorical & (inputs.n_bins > params.few_categories + 1)
    has_many &= params.target_statistics
    crosses = choose_crosses(problem, statistics, params.crosses, signs) if params.crosses else []
    if not (found := [statistics.encode(x) for x in [*np.argwhere(has_many).tolist(), *crosses]]):
        return None
    encodings, n_inputs = [encoding for encoding, _ in found], len(inputs.n_bins)
    # With more classes than get a mean, the category itself still has something to tell.
    kept = np.flatnonzero(~has_many | (len(fields.target.classes) > MOST_CLASSES))
    more = np.arange(n_inputs, n_inputs + n_encoded(encodings))

    features = [_plain(fields.input_fields[at], str(at)) for at in kept]
    features += [Field(str(at), "feature", "number", edges=[*range(N_BINS - 2)]) for at in more]
    dtype = np.min_scalar_type(max(field.n_bins for field in features) - 1)

    def with_bins(name: str, rows: BinnedRows) -> BinnedRows:
        bins: Any = rows.bins
        blocks = [own if name == "train" else encoding.look_up(bins) for encoding, own in found]
        return replace(rows, bins=side_by_side([bins[:, kept], *blocks], dtype))

    sets = {name: with_bins(name, rows) for name, rows in problem.sets.items()}
    increasing: Any = [str(at) for at, sign in signs.items() if sign > 0]
    decreasing: Any = [str(at) for at, sign in signs.items() if sign < 0]
    return Encoded(
        replace(problem, fields=replace(fields, fields=features), sets=sets),
        replace(params, increasing=increasing, decreasing=decreasing),
        np.concatenate([kept, more]),
        encodings,
    )


def remeasured(forest: Forest, problem: Problem) -> Forest:
    """With its tables from all of this problem's training rows."""
    if not forest.encodings:
        return forest
    statistics = TargetStatistics(problem, problem.sets["train"])
    tables = (statistics.encode(own.sources.tolist())[0] for own in forest.encodings)
    return replace(forest, encodings=tuple(tables))


def _plain(field: Field, name: str) -> Field:
    return Field(name, "feature", field.type, edges=field.edges, categories=field.categories)
