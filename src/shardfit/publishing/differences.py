"""What differs between two versions: their keys, features, bins and metrics."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from shardfit.algorithms.registry import algorithm
from shardfit.errors import InputError
from shardfit.fields import meta
from shardfit.fields.meta import Field, FieldMeta
from shardfit.job.schema import Job
from shardfit.publishing.history import digest_of, version_of
from shardfit.storage.store import DamagedError, Folder
from shardfit.storage.urls import without_secrets

Json = dict[str, Any]


class _Keys(NamedTuple):
    values: Json  # by dotted name
    chosen: set[str]  # those that are not defaults
    is_whole: bool  # or the version has no record of its job


class _Inputs(NamedTuple):
    fields: FieldMeta
    types: Json  # of the features
    points: dict[str, dict[str, int]] | None = None  # a scorecard's, by feature and then by bin
    base_points: int | None = None


def differences(old: Folder, new: Folder) -> Json:
    """A part that cannot be compared is None, and `notes` says why."""
    notes = [
        f"The version {version_of(x)} is not whole: {y}." for x in (old, new) if (y := x.damage())
    ]

    def compare(what: str, read: Callable[[Folder], Any], differ: Callable[[Any, Any], Any]) -> Any:
        pair = []
        for model in (old, new):
            try:
                pair.append(read(model))
            except InputError:
                raise
            except (DamagedError, FileNotFoundError, ValueError, KeyError, TypeError):
                notes.append(f"The version {version_of(model)} has no whole record of its {what}.")
        return differ(*pair) if len(pair) == 2 else None

    def differ_in_keys(before: _Keys, after: _Keys) -> Json:
        if not (before.is_whole and after.is_whole):
            notes.append(
                "A version has no record of its job, so only keys of `model` are compared."
            )
        return _keys(before, after)

    found = {
        "from": version_of(old),
        "to": version_of(new),
        "same_digest": compare("digest", digest_of, str.__eq__),
        "same_data": compare("data", _fingerprints, dict.__eq__),
        "keys": compare("keys", _keys_of, differ_in_keys),
    }
    fields = compare("features and bins", _inputs_of, lambda *pair: pair)
    return found | {
        "features": fields and _features(*fields),
        "bins": fields and dict(_bins(*fields)),
        "metrics": compare("metrics", lambda x: x.read_json("metrics.json")["metrics"], _metrics),
        "notes": list(dict.fromkeys(notes)),
    }


def _change(before: Any, after: Any) -> Json:
    return {"from": before, "to": after}


def _changes(before: Json, after: Json) -> Json:
    pairs = {name: (before.get(name), after.get(name)) for name in before | after}
    return {name: _change(*pair) for name, pair in pairs.items() if pair[0] != pair[1]}


def _fingerprints(model: Folder) -> Json:
    return {name: [*own.values()] for name, own in model.read_json("inputs.json")["inputs"].items()}


def _keys_of(model: Folder) -> _Keys:
    if "job.json" not in model.manifest()["files"]:
        header = model.read_json("model.json")
        keys = {"algorithm": header["algorithm"], **header.get("parameters", {})}
        return _Keys(dict(_flat({"model": keys})), set(), is_whole=False)
    keys = chosen = model.read_json("job.json")
    with suppress(ValueError):  # so that a key which its release lacked has its default
        job = Job.model_validate(keys)
        keys, chosen = (job.model_dump(mode="json", exclude_defaults=x) for x in (False, True))
    keys, chosen = without_secrets([keys, chosen])
    return _Keys(dict(_flat(keys)), {name for name, _ in _flat(chosen)}, is_whole=True)


def _flat(keys: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in keys.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _keys(old: _Keys, new: _Keys) -> Json:
    """A default that only one of two algorithms has is no difference."""
    names = old.values.keys() & new.values.keys()
    if old.is_whole and new.is_whole:
        names |= old.chosen | new.chosen
    return {name: x for name, x in _changes(old.values, new.values).items() if name in names}


def _inputs_of(model: Folder) -> _Inputs:
    """A scorecard may leave out features of its field meta."""
    fields = FieldMeta.from_json(model.read(meta.FILE_NAME))
    if fields.vector:
        return _Inputs(fields, dict.fromkeys(fields.vector.names, "number"))
    types = {field.name: field.type for field in fields.features}
    if (name := model.read_json("model.json")["algorithm"]) != "scorecard":
        return _Inputs(fields, types)
    card = algorithm(name).read(model)
    points = {own.name: {x["bin"]: x["points"] for x in own.bins} for own in card.used.values()}
    return _Inputs(fields, {x: types[x] for x in points}, points, card.base_points)


def _features(old: _Inputs, new: _Inputs) -> Json:
    before, after = old.types, new.types
    bases = old.base_points, new.base_points
    targets = [f"{x.target.name}: {x.target.describe()}" for x in (old.fields, new.fields)]
    return {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "retyped": {
            x: _change(before[x], to) for x, to in after.items() if before.get(x, to) != to
        },
        "target": None if targets[0] == targets[1] else _change(*targets),
        "base_points": None if bases[0] == bases[1] else _change(*bases),
    }


def _bins(old: _Inputs, new: _Inputs) -> Iterator[tuple[str, Json]]:
    """For features of both: coarse bins' labels, WOE and points, and the fine bins' number."""
    earlier = {x.name: x for x in old.fields.features if x.vector or x.name in old.types}
    later = (x for x in new.fields.features if x.vector or x.name in new.types)
    for after in (field for field in later if field.name in earlier):
        pair, found = (earlier[after.name], after), {}
        labels = [x.coarse and x.coarse.labels(x.type) for x in pair]
        if labels[0] != labels[1]:
            found["coarse"] = _change(*labels)
        was, now = map(_woe, pair)
        if woe := {x: _change(was[x], to) for x, to in now.items() if was.get(x, to) != to}:
            found["woe"] = woe
        if old.points and new.points:  # which do not go by the fine bins
            if points := _changes(old.points[after.name], new.points[after.name]):
                found["points"] = points
        elif _fine(pair[0]) != _fine(pair[1]):
            found["fine"] = _change(*map(_n_fine, pair))
        if found:
            yield after.name, found


def _woe(field: Field) -> dict[str, float]:
    rows = (row for row in field.bins or () if row.get("woe") is not None)
    return {x["label"]: x.get("weighted_woe", x["woe"]) for x in rows} | (field.woe or {})


def _fine(field: Field) -> Any:
    return field.edges, field.categories, field.vector and field.vector.to_stored()


def _n_fine(field: Field) -> int:
    return int(field.vector.n_bins.sum()) if field.vector else field.n_bins


def _metrics(old: Json, new: Json) -> Json:
    sets = {name: _changes(old.get(name, {}), new.get(name, {})) for name in old | new}
    return {name: own for name, own in sets.items() if own}
