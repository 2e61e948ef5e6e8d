"""The key `export:`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from shardfit.job.sections import as_list

Exports = Annotated[
    list[Literal["onnx", "pmml", "xgboost"]],
    BeforeValidator(as_list),
    Field(
        description="The formats to export: `onnx`, `pmml` (trees and nets) or `xgboost` (trees). "
        "`[]` for none, as `lda` has."
    ),
]
