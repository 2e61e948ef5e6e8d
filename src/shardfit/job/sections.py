"""What the sections of a job are made of."""

import os
from dataclasses import fields
from types import NoneType
from typing import Annotated, Any, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
)

from shardfit.parameters import (
    Columns,
    alternatives,
    checked_keys,
    describe_range,
    is_allowed,
    plain,
)


def _as_text(value: Any) -> Any:
    """YAML reads a label or a column name such as 1 or true as something else."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | os.PathLike) else value


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("cannot be true or false")
    return value


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(as_list)]
Location = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]


# The keys that people change most, of a job and of its model, lead Prefect's long run form.
_FIRST_IN_FORM = (
    *("model", "data", "search", "gate", "export", "scoring"),
    *("algorithm", "rounds", "trees", "hidden", "epochs", "topics", "sweeps", "components"),
    *("learning_rate", "max_depth", "early_stopping"),
)


def _order_form(schema: dict[str, Any]) -> None:
    """By number, since PostgreSQL does not keep the order of an object's keys."""
    keys = schema["properties"]
    first = _FIRST_IN_FORM if {"model", "algorithm"} & keys.keys() else ()
    for position, name in enumerate(dict.fromkeys(x for x in (*first, *keys) if x in keys)):
        keys[name]["position"] = position


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, json_schema_extra=_order_form)


def keys_of(parameters: type) -> dict[str, Any]:
    return {spec.name: (_annotation(spec), plain(spec.default)) for spec in fields(parameters)}


def _annotation(spec: Any) -> Any:
    kinds = set(alternatives(spec.type)) - {NoneType}
    described = Field(description=spec.metadata["description"])
    if nested := spec.metadata.get("keys"):
        section = create_model(nested.__name__, __base__=Section, **keys_of(nested))
        # Which lists the keys for one that is unknown, as the loader cannot this deep.
        check = BeforeValidator(lambda x: x if x is None else checked_keys(nested, x))
        return Annotated[section | None, described, check]
    if spec.type in (Columns, list[str] | None):
        return Annotated[list[Text] | None, described, BeforeValidator(as_list)]
    if any(get_origin(kind) is list for kind in kinds):
        return Annotated[spec.type, described, BeforeValidator(as_list)]
    if kinds == {bool}:
        return Annotated[spec.type, described]
    if len(kinds) == 1:
        return Annotated[spec.type, Field(**spec.metadata), BeforeValidator(not_boolean)]

    def one_of_them(value: Any) -> Any:  # pydantic would complain once for each
        if not is_allowed(spec.type, spec.metadata, value):
            raise ValueError(f"must be {describe_range(spec.type, spec.metadata)}")
        return value

    return Annotated[spec.type, described, BeforeValidator(one_of_them)]
