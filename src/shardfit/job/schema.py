"""A job's keys. Prefect's run form and the docs' table of keys both come from these classes."""

import operator
import os
import re
import unicodedata
from dataclasses import fields
from functools import reduce
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from shardfit.algorithms import algorithm
from shardfit.data.settings import TableSettings, Task
from shardfit.parallel.compute import Compute
from shardfit.parameters import Columns, alternatives, describe_range, is_allowed
from shardfit.store import Folder, absolute


def _as_text(value: Any) -> Any:
    """YAML reads a label or a column name such as 1 or true as something else."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | os.PathLike) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("cannot be true or false")
    return value


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
Location = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _keys_of(parameters: type) -> dict[str, Any]:
    return {spec.name: (_annotation(spec), spec.default) for spec in fields(parameters)}


def _annotation(spec: Any) -> Any:
    kinds = set(alternatives(spec.type)) - {NoneType}
    described = Field(description=spec.metadata["description"])
    if spec.type == Columns:
        return Annotated[list[Text] | None, described, BeforeValidator(_as_list)]
    if any(get_origin(kind) is list for kind in kinds):
        return Annotated[spec.type, described, BeforeValidator(_as_list)]
    if kinds == {bool}:
        return Annotated[spec.type, described]
    if len(kinds) == 1:
        return Annotated[spec.type, Field(**spec.metadata), BeforeValidator(_not_boolean)]

    def one_of_them(value: Any) -> Any:  # pydantic would complain once for each
        if not is_allowed(spec.type, spec.metadata, value):
            raise ValueError(f"must be {describe_range(spec.type, spec.metadata)}")
        return value

    return Annotated[spec.type, described, BeforeValidator(one_of_them)]


class Data(Section):
    train: Location = Field(
        description="A CSV, TSV, libsvm or Parquet file, or a folder or glob of them."
    )
    valid: float | str = Field(
        0.2, description="The share of `train` to validate on, or a path; 0 for none."
    )
    test: Location | None = Field(None, description="Rows that are only evaluated.")
    target: Text | None = Field(
        None, description="The column to predict. Required, except for libsvm, where it is `label`."
    )
    positive: Texts = Field(
        [], description="The labels of the positive class. By default, the last of two in order."
    )
    negative: Texts = Field(
        [], description="The labels of the negative class. Given both, other rows are left out."
    )
    weight: Text | None = Field(None, description="A column of row weights.")
    ignore: Texts = Field([], description="Columns not to learn from.")
    categorical: Texts = Field([], description="Columns to read as categories, whatever they hold.")
    missing: Texts = Field([], description="More values that mean missing, in any column.")
    columns: Texts | None = Field(None, description="Names for text files with no header row.")

    @field_validator("valid", mode="before")
    @classmethod
    def _share_or_path(cls, value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"0|\d*\.\d+", value):
            value = float(value)
        elif isinstance(value, str | os.PathLike) and not re.fullmatch(r"([\d. ]+%)?", str(value)):
            return os.fspath(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
            raise ValueError("must be a path, or a share that is at least 0 and below 1")
        return value

    @model_validator(mode="after")
    def _roles_are_distinct(self) -> Self:
        if self.target is not None and self.target == self.weight:
            raise ValueError(f"{self.target!r} cannot be both the target and the weight")
        for role, name in (("target", self.target), ("weight", self.weight)):
            if name in self.ignore:
                raise ValueError(f"{name!r} is the {role}, so it cannot be in data.ignore")
        return self

    @property
    def locations(self) -> dict[str, str]:
        given = {"train": self.train, "valid": self.valid, "test": self.test}
        return {name: place for name, place in given.items() if isinstance(place, str)}


class ModelSection(Section):
    algorithm: Literal["gbt", "rf"] = Field(
        description="`gbt` is gradient-boosted trees, and `rf` a random forest."
    )
    task: Task | None = Field(None, description="By default, read off the target.")


def _model_section(title: str, name: str, **keys: Any) -> Any:
    tag: Any = Literal[name], Field(description=ModelSection.model_fields["algorithm"].description)
    params = _keys_of(algorithm(name).params)
    return create_model(title, __base__=ModelSection, algorithm=tag, **params, **keys)


_START_FROM = Field(None, description="A model's folder, or a job's, to add the rounds to.")
MODEL_SECTIONS = {
    "gbt": _model_section("BoostedTrees", "gbt", start_from=(Location | None, _START_FROM)),
    "rf": _model_section("RandomForest", "rf"),
}

if TYPE_CHECKING:
    AnyModel = ModelSection
    ComputeSection = Section
else:
    AnyModel = reduce(operator.or_, MODEL_SECTIONS.values())
    ComputeSection = create_model("Compute", __base__=Section, **_keys_of(Compute))


class Job(Section):
    name: Text = Field(
        "job", description="Names the job's folder and deployment. By default, the file's name."
    )
    data: Data
    model: AnyModel
    compute: ComputeSection = ComputeSection()
    export: Annotated[list[Literal["onnx"]], BeforeValidator(_as_list)] = Field(
        ["onnx"], description="The formats to export; `[]` for none."
    )
    output: Location = Field("runs", description="The folder for models and run records.")
    cache: Location | None = Field(
        None, description="The folder for steps' results. By default, `cache` in `output`."
    )
    seed: Annotated[int, BeforeValidator(_not_boolean)] = Field(
        0, description="Decides the validation split, every sample, and the rounding."
    )

    @field_validator("model", mode="before")
    @classmethod
    def _by_algorithm(cls, keys: Any) -> Any:
        """Or a mistake would be reported once for each algorithm."""
        if isinstance(keys, ModelSection):
            return keys
        named = ModelSection.model_validate(keys, extra="ignore").algorithm
        return MODEL_SECTIONS[named].model_validate(keys)

    @field_validator("name")
    @classmethod
    def _is_a_folder_name(cls, name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        is_plain = name[:1].isalnum() and all(c.isalnum() or c in "-_. " for c in name)
        if not is_plain or len(name.encode()) > 100:
            raise ValueError(
                "must start with a letter or digit, and have at most 100 letters, digits, "
                "spaces, dots, dashes and underscores"
            )
        if name == "cache":
            raise ValueError("cannot be that of the cache's folder")
        return name

    @model_validator(mode="after")
    def _labels_mean_binary(self) -> Self:
        if (self.data.positive or self.data.negative) and self.model.task not in (None, "binary"):
            raise ValueError(
                f"data.positive and data.negative need a binary task, not {self.model.task}"
            )
        return self

    def anchored(self, base: str | os.PathLike[str]) -> "Job":
        """The job with every path made absolute, from the folder `base`."""
        places = {name: absolute(place, base) for name, place in self.data.locations.items()}
        earlier = {"start_from": absolute(self.start_from, base)} if self.start_from else {}
        return self.model_copy(
            update={
                "model": self.model.model_copy(update=earlier),
                "data": self.data.model_copy(update=places),
                "output": absolute(self.output, base),
                "cache": self.cache and absolute(self.cache, base),
            }
        )

    @property
    def start_from(self) -> str | None:
        return getattr(self.model, "start_from", None)

    @property
    def folder(self) -> Folder:
        return Folder(self.output) / self.name

    @property
    def cache_folder(self) -> Folder:
        return Folder(self.cache) if self.cache else Folder(self.output) / "cache"

    @property
    def own_folders(self) -> list[str]:
        """Where runs write, so that nothing there is taken for data."""
        return [self.output, self.folder.url, self.cache_folder.url]

    def table_settings(self) -> TableSettings:
        return TableSettings(
            **self.data.model_dump(exclude={"train", "valid", "test"}),
            task=self.model.task,
            valid_share=0.0 if isinstance(self.data.valid, str) else self.data.valid,
            seed=self.seed,
        )
