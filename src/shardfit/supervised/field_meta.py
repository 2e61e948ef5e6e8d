"""Makes the field meta of a prepared table."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.algorithms.interface import Binning
from shardfit.algorithms.warm_start import inherited_features
from shardfit.data.identity import is_wide
from shardfit.data.labelled import Rows
from shardfit.data.shards import PreparedTable
from shardfit.data.values import as_column
from shardfit.errors import InputError
from shardfit.fields.binning import assign_bins
from shardfit.fields.coarse import NumberBins
from shardfit.fields.coarse_fitting import special_numbers
from shardfit.fields.describing import Describer
from shardfit.fields.fitting import (
    Sampler,
    fit_features,
    isolating_edges,
    quantile_edges,
    without_monotone_parts,
)
from shardfit.fields.meta import Field, FieldMeta, Role
from shardfit.fields.params import BinningParams
from shardfit.fields.periods import Periods, Unit
from shardfit.fields.rules import FieldRules
from shardfit.fields.selection import reasons_to_drop, with_reasons
from shardfit.fields.statistics import ColumnSummary
from shardfit.fields.suspicions import range_warning, with_warnings
from shardfit.fields.tally import Piece
from shardfit.fields.vector_fitting import fit_vector
from shardfit.parallel.compute import Compute
from shardfit.parallel.spread import is_on_cluster

T = TypeVar("T")


@dataclass(frozen=True)
class MetaMaker:
    table: PreparedTable
    params: BinningParams
    rules: FieldRules
    period: Unit
    earlier: FieldMeta | None  # of a model whose features and fine bins the new one must share
    seed: int
    compute: Compute
    for_trees: bool

    @classmethod
    def of(cls, table: PreparedTable, binning: Binning, for_trees: bool) -> "MetaMaker":
        params, rules, period, earlier, seed, compute, _ = binning
        return cls(table, params, rules, period, earlier, seed, compute, for_trees)

    def make(self) -> FieldMeta:
        table = self.table
        types = {name: table.types[name] for name in table.features}
        self.rules.check(types, table.target)
        inherited = inherited_features(self.earlier, types, table.target) if self.earlier else []
        if self.earlier and (self.earlier.derive or {}) != table.derive:
            raise InputError("start_from was trained with another data.derive.")
        periods: dict[str, int] = {}
        if "vector" in types.values():
            features = self._summarised(inherited or [self._vector()])
        else:
            features, periods = self._described(inherited)
        return FieldMeta(
            self._with_the_rest(features),
            table.target,
            table.missing,
            table.conventions,
            periods or None,
            table.negative_sample,
            table.derive or None,
        )

    def _described(self, inherited: list[Field]) -> tuple[list[Field], dict[str, int]]:
        table, threads = self.table, self.compute.threads
        rows, is_partial = self._sample(len(table.features))
        sample = self._piece(rows)
        del rows  # of which the piece has a copy
        pa.default_memory_pool().release_unused()
        features = self._with_fine_bins(inherited, sample, is_partial)
        columns = [sample.columns[field.name] for field in features]
        fine_bins = assign_bins(features, columns, self.compute.kernels, threads)

        periods = self._periods(table.shards)
        params = {name: self.rules.params_of(name) for name in table.features}
        describer = Describer(features, sample, table.target, params, list(periods.rows), threads)

        def described(set_names: list[str]) -> list[Field]:
            for set_name in set_names:
                self._count(describer, set_name, periods)
            return with_warnings(describer.result(), fine_bins, sample, table.target)

        # Test rows decide nothing, so they are counted only once the features are chosen.
        deciding = [name for name in table.shards if name != "test"]
        features, has_test = described(deciding), "test" in table.shards
        if self.earlier:
            reasons = self.earlier.reasons
        else:
            period_rows = (self._periods(deciding) if has_test else periods).rows
            reasons = reasons_to_drop(features, self.rules, sample, period_rows)
        features = with_reasons(described(["test"]) if has_test else features, reasons)
        if self.for_trees and not self.earlier:
            features = [self._with_codes_apart(x, sample, is_partial) for x in features]
        seen, decimal = table.spellings, table.conventions.decimal
        return [x.with_spellings(seen.get(x.name, ()), decimal) for x in features], periods.rows

    def _with_codes_apart(self, field: Field, sample: Piece, is_partial: bool) -> Field:
        """Takes special codes out of the order where bins of their own would not do.

        A monotone column would hold them to its order, and float32 would merge wide ones.
        """
        bins = field.coarse
        if not isinstance(bins, NumberBins) or not bins.special or field.role != "feature":
            return field
        counted = zip(bins.special, (field.bins or [])[bins.n_ranges :], strict=False)
        has_wide = any(is_wide(code) and any(row["rows"]) for code, row in counted)
        if not has_wide and field.name not in self.rules.monotone:
            return field
        if "edges" not in self.rules.edits.fine_bins.get(field.name, {}):
            column = sample.columns[field.name]
            edges = quantile_edges(
                column[~bins.is_special(column)], self.params.max_bins, is_partial
            )
            field = replace(field, edges=edges.tolist())
        return replace(field, unordered=bins.special, date_parts=None)

    def _count(self, describer: Describer, set_name: str, periods: Periods) -> None:
        as_piece = partial(self._piece, periods=periods)
        if not is_on_cluster():
            for piece in self._map(as_piece, set_name):
                describer.add(set_name, piece)
            return
        count = describer.counter(set_name)
        for counted in self.table.map_runs(lambda run: count(map(as_piece, run)), set_name):
            describer.count_in(counted)

    def _with_fine_bins(
        self, inherited: list[Field], sample: Piece, is_partial: bool
    ) -> list[Field]:
        known = [
            Field(
                f.name,
                "feature",
                f.type,
                None,
                f.edges,
                f.categories,
                spellings=f.spellings,
                unordered=f.unordered,
                date_parts=f.date_parts,
            )
            for f in inherited
        ]
        names = {field.name for field in known}
        types = {name: self.table.types[name] for name in self.table.features if name not in names}
        columns, rows = [sample.columns[name] for name in types], np.arange(len(sample.target))
        fitted = fit_features(types, columns, rows, self.params, is_partial, self.compute)
        fitted = without_monotone_parts(fitted, self.rules.monotone)
        for field, column in zip(fitted, columns, strict=True):
            given = self.rules.edits.fine_bins.get(field.name, {})
            key = "categories" if field.is_categorical else "edges"
            if key in given:
                field = replace(field, **{key: given[key]})  # type: ignore[arg-type]
            elif special := special_numbers(field, self.rules.params_of(field.name)):
                field = replace(field, edges=isolating_edges(column, special, self.params.max_bins))
            known.append(field)
        return known

    def _periods(self, set_names: Iterable[str]) -> Periods:
        table = self.table
        if (name := table.time) is None:
            return Periods([], None)
        sets = (self._map(lambda rows: rows.column(name), own, [name]) for own in set_names)
        times = chain.from_iterable(sets)
        return Periods(times, self.period if table.types[name] == "date" else None)

    def _piece(self, rows: Rows, periods: Periods | None = None) -> Piece:
        table = self.table
        target = table.target.encode(rows.column(table.target.name))
        return Piece(
            {name: as_column(rows.column(name)) for name in table.features},
            target,
            table.weights(rows),
            periods.of(rows.column(table.time)) if periods and table.time is not None else None,
            table.stand_for(rows),
        )

    def _sample(self, n_features: int) -> tuple[Rows, bool]:
        """The rows to fit bins on, and whether training has others."""
        sampler = self._sampler(n_features)
        parts = list(self._map(lambda rows: rows.where(sampler.picks(rows.numbers)), "train"))
        numbers = np.concatenate([rows.numbers for rows in parts])
        cells = pa.concat_tables(rows.table for rows in parts)
        return Rows(numbers, cells, self.table.negative_sample), sampler.is_partial

    def _sampler(self, n_features: int) -> Sampler:
        return Sampler(self.seed, n_features, self._map(lambda rows: rows.numbers, "train", []))

    def _map(
        self, task: Callable[[Rows], T], set_name: str, names: list[str] | None = None
    ) -> Iterator[T]:
        return self.table.map(task, set_name, names, self.compute.threads)

    def _vector(self) -> Field:
        (name,) = self.table.features
        indices = self._indices_in_use(name)
        sample, is_partial = self._sample(len(indices))
        matrix = as_column(sample.column(name))
        kernels, threads = self.compute.kernels, self.compute.threads
        return fit_vector(
            name,
            matrix,
            indices,
            self.params.max_bins,
            is_partial,
            kernels=kernels,
            threads=threads,
        )

    def _indices_in_use(self, name: str) -> NDArray[np.int64]:
        def in_use(rows: Rows) -> pa.Array:
            return pc.unique(rows.column(name).flatten().field("index"))

        found = pa.array([], pa.int64())
        for indices in self._map(in_use, "train", [name]):
            found = pc.unique(pa.chunked_array([found, indices]))
        if not len(found):
            raise InputError(
                "data.train: the training rows hold only zeros, so nothing can be learned."
            )
        return np.sort(found.to_numpy())

    def _summarised(self, fields: list[Field]) -> list[Field]:
        names, n_columns = [field.name for field in fields], len(self.table.types)

        def summarise(run: Iterable[Rows]) -> dict[str, ColumnSummary]:
            summaries = {name: ColumnSummary(n_columns) for name in names}
            for rows in run:
                for name, summary in summaries.items():
                    summary.add(as_column(rows.column(name)))
            return summaries

        runs = self.table.map_runs(summarise, "train", names, self.compute.threads)
        summaries = next(runs)
        for later in runs:
            for name, summary in summaries.items():
                summary.count_in(later[name])
        return [replace(field, statistics=summaries[field.name].result()) for field in fields]

    def _with_the_rest(self, features: list[Field]) -> list[Field]:
        """In the table's order, except that features keep their own, which may be inherited."""
        table = self.table
        roles: dict[str | None, Role] = {table.group: "group", table.time: "time"}
        roles |= {table.weight: "weight"}
        roles |= {own.name: "target" for own in table.target.each}
        named = [
            Field(name, roles[name], table.types[name]) for name in table.types if name in roles
        ]
        others, in_order = map(self._with_range_warning, self._summarised(named)), iter(features)
        kept = (name for name in table.types if name not in table.ignored)
        fields = [next(others if name in roles else in_order) for name in kept]
        return fields + [Field(name, "ignored", table.types.get(name)) for name in table.ignored]

    def _with_range_warning(self, field: Field) -> Field:
        table, statistics = self.table, field.statistics or {}
        if field.role != "weight" and (field.role != "target" or table.target.classes):
            return field
        sampler = self._sampler(1)

        def sampled(rows: Rows) -> NDArray[np.float64]:
            return rows.column(field.name).to_numpy(False)[sampler.picks(rows.numbers)]

        ends = [statistics["min"], statistics["max"]]
        values = np.concatenate([*self._map(sampled, "train", [field.name]), ends])
        return replace(field, warnings=range_warning(field.role, values))
