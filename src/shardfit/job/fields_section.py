"""The keys of `fields:` and `select:`."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, create_model, model_validator

from shardfit.fields.choices import checked_edges, checked_groups
from shardfit.fields.edits import read_edits
from shardfit.fields.params import FieldsParams, Kind, Measure, Method, SelectParams
from shardfit.fields.periods import Unit
from shardfit.fields.rules import Edits, FieldRules
from shardfit.job.sections import Location, Section, Text, Texts, keys_of, not_boolean
from shardfit.parameters import checked
from shardfit.storage.filesystems import absolute

if TYPE_CHECKING:
    _CommonKeys = Section
    SelectSection = Section
else:
    _CommonKeys = create_model("CommonKeys", __base__=Section, **keys_of(FieldsParams))
    SelectSection = create_model("Select", __base__=Section, **keys_of(SelectParams))

_USUAL_MEASURE = "By default `rows`, or for a scorecard `weight`."


def _unless_absent(check: Any) -> BeforeValidator:
    return BeforeValidator(lambda given: None if given is None else check(given))


def _path_or_keys(given: Any) -> Any:
    """Or pydantic would complain once for each."""
    if given == "" or not isinstance(given, str | os.PathLike | dict | None):
        raise ValueError("must be a path, or have keys under it")
    return given


class ColumnSection(Section):
    binning: Method | None = Field(None, description="As `fields.binning`.")
    bins: Annotated[int | None, BeforeValidator(not_boolean)] = Field(
        None, description="As `fields.bins`.", ge=2, le=200
    )
    special: Texts | None = Field(None, description="In place of `fields.special`.")
    transform: Kind | None = Field(None, description="For a column of either kind.")
    edges: Annotated[list[float] | None, _unless_absent(checked_edges)] = Field(
        None, description="Numbers or dates at which a new coarse bin starts."
    )
    groups: Annotated[list[list[str]] | None, _unless_absent(checked_groups)] = Field(
        None, description="The categories of each coarse bin. The rest share one."
    )
    woe: dict[Text, float] | None = Field(
        None, description="By a bin's label, a WOE in place of the measured one."
    )


class FieldsSection(_CommonKeys):
    # With no value, these are left to the algorithm, which a search may change.
    binning: Method | None = Field(
        None,
        description="How to choose the coarse bins. By default `equal_total`, or for a scorecard "
        "`monotone`.",
    )
    size_by: Measure | None = Field(
        None, description=f"What a bin's size and share count. {_USUAL_MEASURE}"
    )
    woe_by: Measure | None = Field(
        None,
        description="Whose WOE, IV and KS rule `monotone` bins, transforms and selection. "
        + _USUAL_MEASURE,
    )
    period: Unit = Field("month", description="For PSI by period, if `data.time` holds dates.")
    columns: dict[Text, ColumnSection] = Field({}, description="Keys for one column, by its name.")
    meta: Annotated[Location | dict[str, Any] | None, BeforeValidator(_path_or_keys)] = Field(
        None, description="An edited `fields.json` to be honoured: its path, or its keys."
    )
    bins_only: StrictBool = Field(
        False,
        description="Takes only the types and bins of `meta`, so that `select` still decides.",
    )

    @model_validator(mode="after")
    def _bins_have_a_source(self) -> Self:
        if self.bins_only and not self.meta:
            raise ValueError("fields.bins_only needs fields.meta")
        return self

    def anchored(self, base: str | os.PathLike[str]) -> Self:
        meta = absolute(self.meta, base) if isinstance(self.meta, str) else self.meta
        return self.model_copy(update={"meta": meta})

    def edits(self) -> Edits:
        edits = read_edits(self.meta) if self.meta else Edits()
        return edits.bins_alone() if self.bins_only else edits

    def rules(self, select: SelectSection) -> FieldRules:
        columns = {name: keys.model_dump(exclude_none=True) for name, keys in self.columns.items()}
        usual = {key: getattr(FieldsParams, key) for key in ("binning", "size_by", "woe_by")}
        filled = self.model_copy(update={x: getattr(self, x) or usual[x] for x in usual})
        common = checked(FieldsParams, filled), checked(SelectParams, select)
        stated = [key for key in usual if getattr(self, key) == usual[key]]
        return FieldRules(*common, columns, self.edits(), stated=stated)
