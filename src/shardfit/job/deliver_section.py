"""The keys of `deliver:`."""

import os
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from shardfit.job.sections import Location, Section, as_list
from shardfit.storage.store import absolute


class Deliver(Section):
    to: Annotated[list[Location], BeforeValidator(as_list)] = Field(
        [], description="Folders that get the published model's files, for other tools to find."
    )
    layout: Literal["model", "angel", "dtrain", "model_set"] = Field(
        "model", description="[Which files](migrating.md#outputs). The last two are `.nn` files."
    )
    importance: Literal["mean_gain", "gain", "count"] = Field(
        "mean_gain", description="The measure in `feature_importance`, in the layout `angel`."
    )

    def anchored(self, base: str | os.PathLike[str]) -> Self:
        return self.model_copy(update={"to": [absolute(folder, base) for folder in self.to]})
