"""The keys of `model:`, for each algorithm."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

from pydantic import (
    Field,
    create_model,
)

from shardfit.algorithms.interface import any_algorithm
from shardfit.data.settings import Task
from shardfit.job.sections import Location, Section, keys_of


class ModelSection(Section):
    algorithm: Literal["gbt", "rf", "nn", "lda", "pca"] = Field(
        description="`gbt` is gradient-boosted trees, `rf` a random forest, `nn` neural nets, "
        "`lda` a topic model, and `pca` principal components."
    )
    task: Task | None = Field(None, description="By default, read off the target.")


def _model_section(title: str, name: str, **keys: Any) -> Any:
    tag: Any = Literal[name], Field(description=ModelSection.model_fields["algorithm"].description)
    params = keys_of(any_algorithm(name).params)
    return create_model(title, __base__=ModelSection, algorithm=tag, **params, **keys)


_START_FROM = Field(None, description="A model's folder, or a job's, to add the rounds to.")
MODEL_SECTIONS = {
    "gbt": _model_section("BoostedTrees", "gbt", start_from=(Location | None, _START_FROM)),
    "rf": _model_section("RandomForest", "rf"),
    "nn": _model_section("NeuralNets", "nn"),
    "lda": _model_section("TopicModel", "lda"),
    "pca": _model_section("PrincipalComponents", "pca"),
}

if TYPE_CHECKING:
    AnyModel = ModelSection
else:
    AnyModel = reduce(operator.or_, MODEL_SECTIONS.values())
