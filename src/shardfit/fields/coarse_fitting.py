"""Chooses coarse bins: a draft from the sample, which is then settled on counts of all rows.

So the least size, the rule for rare categories and monotone WOE hold exactly, not just in a sample.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfit.data.identity import canonical, is_wide, numeric_codes
from shardfit.data.vectors import as_float32
from shardfit.errors import InputError
from shardfit.fields import evidence
from shardfit.fields.coarse import CategoryBins, CoarseBins, NumberBins
from shardfit.fields.fitting import equal_count_cuts
from shardfit.fields.meta import Field
from shardfit.fields.monotone import monotone_starts
from shardfit.fields.params import ColumnParams
from shardfit.fields.tally import Piece, Tally

_MONOTONE_DRAFT = 60  # bins; the search takes their cube
_MOST_CATEGORIES = 10_000


def draft_bins(field: Field, sample: Piece, params: ColumnParams) -> CoarseBins:
    column = sample.columns[field.name]
    if field.is_categorical:
        return CategoryBins(_draft_groups(column, _sizes(sample, params), params), other=True)
    special = special_numbers(field, params)
    bins = NumberBins(params.edges or [], special, exact=any(map(is_wide, special)))
    if params.edges is not None:
        return bins
    if field.type == "boolean":
        return NumberBins([1.0])
    values, sizes = as_float32(column), _sizes(sample, params)
    counts = np.isfinite(values) & ~bins.is_special(column)
    if params.binning in ("equal_positives", "equal_negatives"):
        counts &= sample.classes == (params.binning == "equal_positives")
    if params.binning == "equal_width":
        edges = _equal_width_edges(values[counts], params.bins)
    else:
        n_bins = _MONOTONE_DRAFT if params.binning == "monotone" else params.bins
        edges = _equal_size_edges(values[counts], None if sizes is None else sizes[counts], n_bins)
    return replace(bins, edges=[float(str(edge)) for edge in edges])  # the shortest spelling


def special_numbers(field: Field, params: ColumnParams) -> list[float]:
    if field.type in ("category", "boolean"):
        return []
    codes: dict[float, int | float] = {}  # by what they are matched as
    for code in numeric_codes(params.special or []):
        if abs(code) <= float(np.finfo(np.float32).max):
            first = codes.setdefault(float(code if is_wide(code) else np.float32(code)), code)
            if isinstance(first, int) and isinstance(code, int) and first != code:
                raise InputError(
                    f"The special codes {first} and {code} of {field.name!r} are one number in "
                    "float64. List the column in data.categorical, or use shorter codes."
                )
    return sorted(map(float, codes.values()))


def _special_categories(params: ColumnParams) -> list[str]:
    return list(dict.fromkeys(map(canonical, params.special or [])))


def settle_bins(draft: CoarseBins, tally: Tally, params: ColumnParams) -> tuple[CoarseBins, Tally]:
    if isinstance(draft, CategoryBins):
        return _settle_groups(draft, tally, params)
    if params.binning != "monotone" or params.edges is not None:
        return draft, tally
    runs = _monotone_runs(tally, np.arange(draft.n_ranges), params)
    bins = replace(draft, edges=[draft.edges[run[0] - 1] for run in runs[1:]])
    ranges = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    return bins, tally.merged(np.concatenate([ranges, np.arange(len(runs), len(bins))]))


def _sizes(sample: Piece, params: ColumnParams) -> NDArray[np.float64] | None:
    if params.size_by == "rows" or sample.weight is None:
        return None
    return sample.weight / sample.weight.max()  # so that equal weights of any scale are all 1


def _equal_size_edges(
    values: NDArray[np.float32], sizes: NDArray[np.float64] | None, n_bins: int
) -> NDArray[np.float32]:
    values = values + np.float32(0)  # turns -0 into 0
    totals: NDArray[Any]
    if sizes is None:
        distinct, totals = np.unique(values, return_counts=True)
    else:
        distinct, places = np.unique(values, return_inverse=True)
        totals = np.ceil(np.bincount(places, sizes) * 2**30).astype(np.int64)
    if len(distinct) <= n_bins:
        return distinct[1:]
    return distinct[equal_count_cuts(totals, n_bins) + 1]


def _equal_width_edges(values: NDArray[np.float32], n_bins: int) -> NDArray[np.float32]:
    if not len(values):
        return values
    low, high = float(values.min()), float(values.max())
    edges = np.unique(np.linspace(low, high, n_bins + 1)[1:-1].astype(np.float32))
    return edges[edges > low]


def _draft_groups(
    column: pa.Array, sizes: NDArray[np.float64] | None, params: ColumnParams
) -> list[list[str]]:
    if params.groups is not None:
        grouped = {canonical(category) for group in params.groups for category in group}
        own = [[value] for value in _special_categories(params) if value not in grouped]
        return params.groups + own
    encoded = pc.dictionary_encode(column)
    names = encoded.dictionary.cast(pa.string())
    codes = encoded.indices.cast(pa.int64()).fill_null(len(names)).to_numpy()
    totals = np.bincount(codes, sizes, len(names) + 1)
    found = pa.table({"name": names, "share": totals[:-1] / totals.sum()})
    # With a margin, since the sample may have fewer than its share.
    found = found.filter(pc.greater(found["share"], params.rare_share / 2))
    ranked = found.sort_by([("share", "descending"), ("name", "ascending")])[:_MOST_CATEGORIES]
    return [[name] for name in sorted({*ranked["name"].to_pylist(), *_special_categories(params)})]


def _settle_groups(
    draft: CategoryBins, tally: Tally, params: ColumnParams
) -> tuple[CategoryBins, Tally]:
    rows, n_given = tally.rows.sum(axis=1), len(params.groups or [])
    special = [
        at
        for at, group in enumerate(draft.groups)
        if at >= n_given and group[0] in _special_categories(params) and rows[at]
    ]
    if params.groups is None:
        runs = _common_runs(tally, set(range(len(draft.groups))) - set(special), params)
    else:
        runs = [[at] for at in range(n_given)]
    runs += [[at] for at in special]

    new_bins = np.full(len(draft), len(runs))
    for number, run in enumerate(runs):
        new_bins[run] = number
    has_other = bool(rows[:-1][new_bins[:-1] == len(runs)].any())
    new_bins[-1] = len(runs) + has_other
    groups = [[category for at in run for category in draft.groups[at]] for run in runs]
    return CategoryBins(groups, has_other), tally.merged(new_bins)


def _common_runs(tally: Tally, candidates: set[int], params: ColumnParams) -> list[list[int]]:
    """The categories that are not rare, by rising rate or, with many classes, by falling size."""
    sizes = evidence.shares(tally.by(params.size_by).sum(axis=1)).round(10)
    is_common = (sizes >= params.rare_share) & (tally.rows.sum(axis=1) >= max(params.rare_rows, 1))
    ranks = -sizes if tally.rows.shape[1] > 2 else tally.rates(params.woe_by)
    common = [at for at in np.argsort(ranks, kind="stable") if at in candidates and is_common[at]]
    if params.binning != "monotone" or not common:
        return [[at] for at in common]
    return _monotone_runs(tally, np.array(common), params)


def _monotone_runs(tally: Tally, order: NDArray[Any], params: ColumnParams) -> list[list[int]]:
    """Cuts the bins in `order` into runs. Past a draft's worth, neighbours start out together."""
    blocks = np.array_split(order, min(len(order), _MONOTONE_DRAFT))
    class_shares = evidence.shares(tally.by(params.woe_by))
    sizes = evidence.shares(tally.by(params.size_by).sum(axis=1))
    is_flag = params.keeps_flags and len(order) == 2
    starts = monotone_starts(
        np.array([class_shares[block].sum(axis=0) for block in blocks]),
        np.array([sizes[block].sum() for block in blocks]),
        evidence.padding(tally.rows, params.smoothing),
        params.bins,
        min(params.rare_share, params.min_bin_share) if is_flag else params.min_bin_share,
        params.trend,
    )
    stops = [*starts[1:], len(blocks)]
    return [np.concatenate(blocks[a:b]).tolist() for a, b in zip(starts, stops, strict=True)]
