"""The key `export:`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from shardfit.job.sections import as_list

Exports = Annotated[
    list[Literal["onnx"]],
    BeforeValidator(as_list),
    Field(description="The formats to export; `[]` for none, as `lda` has."),
]
