"""The keys of `model:`, `compute:` and `export:`, made from what the algorithms declare."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model

from shardfit.algorithms.interface import AnyAlgorithm
from shardfit.algorithms.registry import ALGORITHMS, every_algorithm
from shardfit.data.settings import Task
from shardfit.job.sections import Location, Section, as_list, keys_of
from shardfit.parallel.compute import Compute, Launch

if TYPE_CHECKING:
    _Name = str
    _Format = str
else:
    _Name = Literal[*ALGORITHMS]
    _Format = Literal[*(name for own in every_algorithm() for name in own.formats)]

_MEANINGS = ", ".join(f"`{own.name}` is {own.title.lower()}" for own in every_algorithm()) + "."
_START_FROM = Field(None, description="A model's folder, or a job's, to add the rounds to.")


class ModelSection(Section):
    algorithm: _Name = Field(description=_MEANINGS)
    task: Task | None = Field(None, description="By default, read off the target.")


def _model_section(chosen: AnyAlgorithm) -> Any:
    # The run form fills in that default when the algorithm's tab is chosen.
    name = Field(description=_MEANINGS, json_schema_extra={"default": chosen.name})
    keys: dict[str, Any] = {"algorithm": (Literal[chosen.name], name)}
    keys |= keys_of(chosen.params)
    keys |= {"start_from": (Location | None, _START_FROM)} if chosen.takes_start_from else {}
    return create_model(type(chosen).__name__, __base__=ModelSection, **keys)


MODEL_SECTIONS = {own.name: _model_section(own) for own in every_algorithm()}

if TYPE_CHECKING:
    AnyModel = ModelSection
    ComputeSection = Section
else:
    AnyModel = reduce(operator.or_, MODEL_SECTIONS.values())
    ComputeSection = create_model(
        "Compute", __base__=Section, **keys_of(Compute), **keys_of(Launch)
    )

Exports = Annotated[
    list[_Format],
    BeforeValidator(as_list),
    Field(
        description="The formats to export: `onnx`, `pmml` (trees, nets and scorecards), "
        "`sql` (trees and scorecards) or `xgboost` (trees). `[]` for none, as `lda` has."
    ),
]
