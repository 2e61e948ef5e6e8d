"""Directs an evaluation: gets each row's score and label, and measures them."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfit.algorithms.problem import pooled_by
from shardfit.batch_scoring.late_labels.joining import SCORE_FILE, Join
from shardfit.batch_scoring.late_labels.reading import (
    NO_CLASS,
    LateRows,
    Notes,
    Source,
    are_known,
    label_types,
    truths_of,
)
from shardfit.data.batch import Batch
from shardfit.data.columns import ColumnType
from shardfit.data.dialect import Dialect
from shardfit.data.files import find_files, fingerprint
from shardfit.data.groups import group_keys
from shardfit.data.labelled import describe_left_out
from shardfit.data.target import Target
from shardfit.data.values import Column
from shardfit.errors import InputError, listing, redacted
from shardfit.evaluation.breakdown import Breakdown, Questions
from shardfit.evaluation.curves import curves_for
from shardfit.evaluation.metrics import by_target
from shardfit.evaluation.outcomes import Outcomes
from shardfit.evaluation.ranking import Floats
from shardfit.evaluation.reliability import reliability
from shardfit.fields.unseen import count_unseen, describe_unseen
from shardfit.model import Model, is_calibrated_on_valid, locate
from shardfit.report.late_labels import SET_NAME, late_labels_page
from shardfit.report.sections.overview import miscalibrations
from shardfit.storage.filesystems import absolute
from shardfit.storage.store import Folder
from shardfit.storage.urls import place_of

log = logging.getLogger(__name__)

_PERIODS_DRAWN = 6
_OF_ONE_TARGET = "observed", "predicted", "calibration", "cutoffs", "budgets", "amount"


@dataclass(frozen=True)
class Evaluation:
    result: dict[str, Any]  # what `shardfit evaluate --json` prints
    targets: list[dict[str, Any]]  # as in `evaluation.json`, with the one set of labelled rows
    periods: list[str]  # from the earliest, without those of rows that have no time
    drawn: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # targets, by period

    def page(self, title: str) -> str:
        return late_labels_page(title, self.result, self.targets, self.drawn)


def evaluate_files(
    model_url: str,
    data: str,
    asked: Questions,
    *,
    scores: str | None = None,
    ids: Sequence[str] = (),
    dialect: Dialect,
    max_malformed: float = 0.0,
) -> Evaluation:
    """Scores `data`, unless past `scores` are to be joined to its labels by the columns `ids`.

    The model's columns of weights, groups and times are used where the files have them.
    """
    model, folder = locate(absolute(model_url))
    if (fields := model._fields) is None:
        raise InputError(f"A {model._algorithm} model has no target, so no label can judge it.")
    if asked.budgets and fields.target.task != "binary":
        raise InputError(f"Budgets need a binary task, not {fields.target.task}.")
    roles = {own.role: own.name for own in fields.fields}
    weight, group, time = roles.get("weight"), roles.get("group"), asked.time or roles.get("time")
    wanted: dict[str, ColumnType | None] = dict.fromkeys(filter(None, [*asked.by, time]))
    wanted |= {group: "category"} if group else {}
    wanted |= dict.fromkeys(filter(None, [asked.amount, weight]), "number")

    urls, notes = find_files(absolute(data), "The labelled rows"), Notes()
    dialect = model._dialect_for(urls, dialect)
    if scores:
        found = find_files(absolute(scores), "The scores")
        found = [url for url in found if not url.endswith(".rejects.csv")] or found
        rows = Join(fields, ids, notes).rows(found, urls, dialect, max_malformed, wanted, time)
    else:
        rows = _scored(model, urls, dialect, max_malformed, wanted, notes)
    if absent := [x for x in (*asked.by, asked.amount) if x and x not in rows.columns]:
        raise InputError(
            f"{data}{' and the scores have' if scores else ' has'} no column {listing(absent)}."
        )
    if time not in rows.columns:
        if asked.time and not scores and asked.time != roles.get("time"):
            raise InputError(f"{data} has no column {time!r}.")
        if time:
            instead = "each score file is a period" if scores else "there are no periods"
            notes.warnings.append(f"Not every row has the column {time!r}, so {instead}.")
        time = SCORE_FILE if scores else None
    if weight and weight not in rows.columns:
        notes.warnings.append(
            f"There is no column {weight!r}, so unlike in training no row is weighted."
        )
        weight = None
    is_seen = not scores and _has_trained_on(folder, urls)
    if is_seen:
        notes.warnings.append(
            "The model read this file in training, so the figures may flatter it."
        )

    rows = _usable(rows, weight, notes, data)
    evaluation = _measured(fields.target, rows, replace(asked, time=time), weight, group)
    evaluation.result.update(
        model=redacted(folder.url if folder else model_url),
        data=redacted(data),
        scores=scores and redacted(scores),
        weight=weight,
        may_have_trained=is_seen,
        left_out=dict(notes.left_out),
        warnings=_warnings(evaluation.targets, notes),
    )
    for warning in evaluation.result["warnings"]:
        log.warning("%s", warning)
    return evaluation


def _scored(
    model: Model,
    urls: Sequence[str],
    dialect: Dialect,
    max_malformed: float,
    wanted: Mapping[str, ColumnType | None],
    notes: Notes,
) -> LateRows:
    fields, learned = model._fields, model._learned

    def use(batch: Batch) -> tuple[list[Column], Floats]:
        return fields.columns_of(batch), truths_of(batch, fields, notes)

    source = Source(urls, dialect, fields, fields.raw_types | label_types(fields.target), wanted)
    predicted, truths, unseen = [], [], Counter[str]()
    derived: dict[str, list[pa.Array]] = {x: [] for x in fields.derived_names if x in wanted}
    for (columns, truth), keep in source.read(use, max_malformed, notes):
        unseen += count_unseen(fields.features, columns)
        predicted.append(learned.predict(fields, columns)[keep])
        truths.append(truth[keep])
        for name, parts in derived.items():
            values = columns[fields.feature_names.index(name)][keep]
            parts.append(pa.array(values, pa.float64(), from_pandas=True))
    notes.warnings += describe_unseen(unseen, "the rows", pooled_by(learned, fields))
    kept = source.columns | {name: pa.concat_arrays(parts) for name, parts in derived.items()}
    types: dict[str, ColumnType] = {**source.types, **dict.fromkeys(derived, "number")}
    return LateRows(np.vstack(predicted), np.vstack(truths), kept, types)


def _has_trained_on(folder: Folder | None, urls: Sequence[str]) -> bool:
    """By place, since a file may have grown, and by content, since it may have moved."""
    if not (folder and folder.has("inputs.json")):
        return False
    inputs = folder.read_json("inputs.json")["inputs"]
    read = inputs["train"] | (inputs.get("valid", {}) if is_calibrated_on_valid(folder) else {})
    places, contents = {*map(place_of, read)}, {*read.values()}
    return any(place_of(url) in places or fingerprint(url) in contents for url in urls)


def _usable(rows: LateRows, weight: str | None, notes: Notes, data: str) -> LateRows:
    keep, has_label = np.ones(len(rows.truths), bool), are_known(rows.truths)
    notes.leave_out(keep, (rows.truths == NO_CLASS).any(axis=1), "label in no class")
    if weight:
        weights = rows.columns[weight].to_numpy(False)
        notes.leave_out(keep, has_label & np.isnan(weights), "missing weight")
        notes.leave_out(keep, weights == 0, "zero weight")
    if not (keep & has_label).any():
        left_out = f" Left out: {describe_left_out(notes.left_out)}." * bool(notes.left_out)
        message = f"No row has a usable label in {data}.{left_out}"
        raise InputError(" ".join([message, *notes.warnings]))
    return rows.where(keep)


def _measured(
    target: Target, rows: LateRows, asked: Questions, weight: str | None, group: str | None
) -> Evaluation:
    has_label = are_known(rows.truths)
    breakdown, labelled = (
        Breakdown(asked, rows.columns, rows.types, has_label),
        rows.where(has_label),
    )
    weights = labelled.columns[weight].to_numpy(False) if weight else np.ones(len(labelled.truths))
    groups = group_keys(labelled.columns[group]) if group in labelled.columns else None
    each = list(zip(by_target(target, labelled.predicted), labelled.truths.T, strict=True))

    def with_curves(places: NDArray[np.intp] | slice) -> list[dict[str, Any]]:
        targets = []
        for own, (predicted, truth) in zip(target.each, each, strict=True):
            (curves := curves_for(own)).add(predicted[places], truth[places], weights[places])
            facts = {"name": own.name, "task": own.task, "classes": own.classes}
            targets.append(facts | {"sets": {SET_NAME: curves.result()}})
        return targets

    periods = breakdown.periods
    in_period = breakdown.labelled_in(periods) if periods else {}
    targets = with_curves(slice(None))
    for own, (predicted, truth) in zip(targets, each, strict=True):
        outcomes, found = (
            Outcomes.of(target.task, predicted, truth, weights, groups),
            own["sets"][SET_NAME],
        )
        found |= outcomes.measured() | breakdown.of(outcomes)
        for label, places in in_period.items():
            if target.task == "binary" and len(places):
                found["periods"][label]["calibration"] = reliability(outcomes.take(places))

    labels = periods.labels[: periods.n_own] if periods else []
    latest = [x for x in labels if len(in_period[x])][-_PERIODS_DRAWN:] if labels[1:] else []
    n_unlabelled = int((~has_label).sum())
    result = _as_result({own["name"]: own["sets"][SET_NAME] for own in targets})
    result |= {"unlabelled": n_unlabelled, "unlabelled_share": n_unlabelled / len(has_label)}
    return Evaluation(result, targets, labels, {x: with_curves(in_period[x]) for x in latest})


def _as_result(found: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """From what was found for each target."""
    first = next(iter(found.values()))

    def by_segment(each: dict[str, dict[str, Any]]) -> dict[str, Any]:
        labels = next(iter(each.values()))
        return {x: _merged({name: own[x] for name, own in each.items()}) for x in labels}

    by = {
        x: by_segment({name: own["by"][x] for name, own in found.items()})
        for x in first.get("by", ())
    }
    periods = by_segment({name: own.get("periods", {}) for name, own in found.items()})
    return _merged(found) | {"by": by, "periods": periods}


def _merged(found: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """With several targets, each name ends in its target's."""
    first = next(iter(found.values()))
    merged: dict[str, Any] = {key: first[key] for key in ("rows", "unlabelled") if key in first}
    merged |= {"metrics": {}, "intervals": {}}
    for name, own in found.items():
        suffix = f"_{name}" * (len(found) > 1)
        for key in ("metrics", "intervals"):
            merged[key] |= {metric + suffix: value for metric, value in own[key].items()}
        merged |= {key + suffix: own[key] for key in _OF_ONE_TARGET if key in own}
    return merged


def _warnings(targets: list[dict[str, Any]], notes: Notes) -> list[str]:
    found = list(miscalibrations(targets))
    for own in targets:
        if own["task"] == "binary" and "auc" not in own["sets"][SET_NAME]["metrics"]:
            found.append(f"All the labels of {own['name']!r} are of one class, so there is no auc.")
    if notes.left_out:
        found.append(f"Rows left out: {describe_left_out(notes.left_out)}.")
    return list(dict.fromkeys([*found, *notes.warnings]))
