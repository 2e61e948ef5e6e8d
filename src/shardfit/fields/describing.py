"""Describes features: their statistics, coarse bins, strength, drift and transforms."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfit.data.identity import canonical
from shardfit.data.target import Target
from shardfit.data.values import Column
from shardfit.errors import InputError, listing
from shardfit.fields.bin_table import bin_table, drift, strength
from shardfit.fields.coarse import CategoryBins, CoarseBins
from shardfit.fields.coarse_fitting import draft_bins, settle_bins, special_numbers
from shardfit.fields.drift_bins import DriftBins, DriftCounts, refined
from shardfit.fields.fitting import sample_of
from shardfit.fields.meta import Field
from shardfit.fields.params import ColumnParams, FieldsParams
from shardfit.fields.pooled import with_pool_parted
from shardfit.fields.rules import FieldRules
from shardfit.fields.statistics import ColumnSummary
from shardfit.fields.tally import Piece, Tally
from shardfit.fields.transforms import fit_transform
from shardfit.parallel.threads import in_threads, runs_of

_PIECE_ROWS = 1 << 16


class Describer:
    """Drafts bins from a sample of the training rows, and is then given every row of every set."""

    def __init__(
        self,
        features: Sequence[Field],
        sample: Piece,
        target: Target,
        params: Mapping[str, ColumnParams],
        periods: Sequence[str] = (),
        threads: int | None = None,
    ) -> None:
        def start(field: Field) -> _Column:
            return _Column(field, sample, target, params[field.name], periods, len(features))

        self._columns, self._threads = in_threads(start, features, threads), threads

    def add(self, set_name: str, piece: Piece) -> None:
        in_threads(lambda column: column.add(set_name, piece), self._columns, self._threads)

    def counter(self, set_name: str) -> Callable[[Iterable[Piece]], list["_Counts"]]:
        """Does the work of `add` anywhere, without the sample. `count_in` takes what it returns."""
        return partial(_count, [column.recipe for column in self._columns], set_name)

    def count_in(self, counted: list["_Counts"]) -> None:
        for column, counts in zip(self._columns, counted, strict=True):
            column.count_in(counts)

    def result(self) -> list[Field]:
        return in_threads(_Column.result, self._columns, self._threads)


class _Recipe(NamedTuple):
    """All that it takes to count a column."""

    name: str
    bins: DriftBins
    new_summary: Callable[[], ColumnSummary]
    new_tally: Callable[[], Tally]

    def add(self, set_name: str, piece: Piece, summary: ColumnSummary, tally: Tally) -> None:
        column = piece.columns[self.name]
        tally.add(set_name, self.bins.assign(column), piece)
        if set_name == "train":
            summary.add(column)


class _Counts(NamedTuple):
    summary: ColumnSummary
    tallies: list[Tally]  # one for each piece, so that floats are always added in one order


def _count(recipes: list[_Recipe], set_name: str, pieces: Iterable[Piece]) -> list[_Counts]:
    counted = [_Counts(recipe.new_summary(), []) for recipe in recipes]
    for piece in pieces:
        for recipe, (summary, tallies) in zip(recipes, counted, strict=True):
            tallies.append(recipe.new_tally())
            recipe.add(set_name, piece, summary, tallies[-1])
    return counted


class _Column:
    def __init__(
        self,
        field: Field,
        sample: Piece,
        target: Target,
        params: ColumnParams,
        periods: Sequence[str],
        n_columns: int,
    ) -> None:
        self._field, self._params, self._periods = field, params, periods
        self._sample, self._draft = sample, draft_bins(field, sample, params)
        # Rows are counted once, by bins so fine that the draft's counts follow from theirs.
        usual = _usual_bins(field, sample, params) or self._draft
        bins, self._in_draft = refined(self._draft, usual, sample.columns[field.name])
        new_summary = partial(ColumnSummary, n_columns, special_numbers(field, params))
        new_tally = partial(Tally.empty, len(bins), target, len(periods))
        self.recipe = _Recipe(field.name, bins, new_summary, new_tally)
        self._summary, self._tally = new_summary(), new_tally()

    def add(self, set_name: str, piece: Piece) -> None:
        self.recipe.add(set_name, piece, self._summary, self._tally)

    def count_in(self, counts: _Counts) -> None:
        self._summary.count_in(counts.summary)
        for tally in counts.tallies:
            self._tally.count_in(tally)

    def result(self) -> Field:
        field, sample, finer = self._field, self._sample, self._tally
        column = sample.columns[field.name]
        coarse, tally = settle_bins(self._draft, finer.merged(self._in_draft), self._params)
        labels = coarse.labels(field.type)
        params = replace(self._params, woe=_by_label(self._params.woe, labels, field.name))
        statistics = self._summary.result(column)
        statistics |= strength(tally, params, is_ordered=not field.is_categorical)
        if isinstance(coarse, CategoryBins) and (
            parted := with_pool_parted(tally, coarse, column, sample)
        ):
            statistics |= strength(parted, params, is_ordered=False) | {
                "pooled_iv": statistics["iv"]
            }
        kept_share = 1.0 if sample.stands_for is None else 1 / sample.stands_for.max()
        statistics |= drift(tally, finer, self._periods, kept_share)
        counts = DriftCounts(self.recipe.bins, finer.by_set["train"].tolist())
        table = bin_table(labels, tally, params)
        field = replace(field, statistics=statistics, coarse=coarse, bins=table, drift=counts)
        return replace(field, transform=fit_transform(field, tally, params), woe=params.woe or None)


def _usual_bins(field: Field, sample: Piece, params: ColumnParams) -> CoarseBins | None:
    """The draft that the default keys give, or None if that is what `params` gives."""
    usual = ColumnParams(special=params.special)
    keys = "binning", "bins", "size_by", "rare_share", "edges", "groups"
    is_usual = all(getattr(params, key) == getattr(usual, key) for key in keys)
    return None if is_usual else draft_bins(field, sample, usual)


def _by_label(woe: dict[str, float], labels: list[str], name: str) -> dict[str, float]:
    """A user may spell a category as the file does."""
    woe = {
        label if label in labels else " | ".join(map(canonical, label.split(" | "))): value
        for label, value in woe.items()
    }
    if unknown := [label for label in woe if label not in labels]:
        raise InputError(
            f"A WOE is set for the bin {listing(unknown)} of {name!r}, "
            f"but its bins are {listing(labels, most=30)}."
        )
    return woe


def describe_columns(
    features: Sequence[Field],
    columns: Sequence[Column],
    numbers: NDArray[np.int64],
    target: Target,
    encoded: NDArray[np.float64],
    weight: NDArray[np.float64] | None,
    params: FieldsParams | FieldRules,
    seed: int,
    threads: int | None = None,
) -> list[Field]:
    """For columns in memory, whose rows `numbers` train, with these targets and weights."""
    rules = params if isinstance(params, FieldRules) else FieldRules(params)
    rules.check({field.name: field.type or "number" for field in features}, target)

    def piece(at: slice | NDArray[np.int64]) -> Piece:
        cells = {  # NumPy's `take` would first copy the whole of a matrix's column
            field.name: own[numbers[at]] if isinstance(own, np.ndarray) else own.take(numbers[at])
            for field, own in zip(features, columns, strict=True)
        }
        return Piece(cells, encoded[at], None if weight is None else weight[at])

    sample = piece(np.searchsorted(numbers, sample_of(numbers, seed, len(features), threads)))
    by_name = {field.name: rules.params_of(field.name) for field in features}
    describer = Describer(features, sample, target, by_name, threads=threads)
    for run in runs_of(len(numbers), _PIECE_ROWS):
        describer.add("train", piece(run))
    return describer.result()
