"""Training on from an earlier model, whose trees only make sense with its own bins and classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from shardfit.algorithms.problem import Learned
from shardfit.data.columns import ColumnType
from shardfit.data.target import Target
from shardfit.errors import InputError, listing
from shardfit.fields.meta import Field, FieldMeta

FILE_NAME = "start-from"  # the earlier model's learned parameters, beside the binned shards


@dataclass(frozen=True)
class Earlier:
    fields: FieldMeta
    learned: Learned

    @classmethod
    def of(cls, wanted: str, algorithm: str, fields: FieldMeta, learned: Learned) -> "Earlier":
        if algorithm != wanted:
            raise InputError(f"start_from is a model of the algorithm {algorithm}, not {wanted}.")
        return cls(fields, learned)


def inherited_features(
    fields: FieldMeta, types: Mapping[str, ColumnType], target: Target
) -> list[Field]:
    """An earlier model's features, if the new table has the same ones and the same classes."""
    before, features = fields.target, fields.features
    if not target.has_classes_of(before):
        raise InputError(f"start_from predicts {_aim(before)}, but this is {_aim(target)}.")
    if bool(fields.vector) != ("vector" in types.values()):
        kinds = ("sparse", "dense") if fields.vector else ("dense", "sparse")
        raise InputError("start_from was trained on {} rows, but these are {}.".format(*kinds))
    if lost := [field.name for field in features if field.name not in types]:
        raise InputError(f"start_from has the feature {listing(lost)}, which this table lacks.")
    if new := sorted(types.keys() - {*fields.feature_names, *fields.reasons}):
        raise InputError(f"start_from lacks the feature {listing(new)}. Leave it out.")
    for field in features:
        if field.type != types[field.name]:
            raise InputError(
                f"start_from read {field.name!r} as a {field.type}, "
                f"but here it is a {types[field.name]}."
            )
    return [replace(field, statistics=None) for field in features]


def _aim(target: Target) -> str:
    return f"the classes {listing(target.classes)}" if target.classes else "a regression"
