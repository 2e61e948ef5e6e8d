"""The keys of `checks:`."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StrictBool

from shardfit.algorithms.interface import AnyAlgorithm
from shardfit.job.data_section import Data
from shardfit.job.sections import Section, Texts, not_boolean

_Count = Annotated[int | None, BeforeValidator(not_boolean)]
_Share = Annotated[float | None, BeforeValidator(not_boolean)]


class Checks(Section):
    """What the extract must meet, before anything trains on it."""

    unique: Texts = Field(
        [], description="The column, or the columns together, that no two rows may share."
    )
    min_rows: _Count = Field(None, ge=1, description="The fewest usable rows in `data.train`.")
    max_row_change: _Share = Field(
        None,
        ge=0,
        le=1,
        description="How far the rows may differ from the published model's, as a share.",
    )
    max_missing_change: _Share = Field(
        None,
        ge=0,
        lt=1,
        description="How far a column's missing share may be from the published model's.",
    )
    every_period: StrictBool = Field(
        False, description="No period of `data.time` may be empty, between the first and the last."
    )
    known_gaps: Texts = Field([], description="Periods that may be empty, such as `2020-04`.")
    min_periods: _Count = Field(
        None, ge=1, description="The fewest periods in `data.train`, in case the last is missing."
    )

    @property
    def needs_periods(self) -> bool:
        return self.every_period or self.min_periods is not None

    @property
    def is_on(self) -> bool:
        limits = self.min_rows, self.max_row_change, self.max_missing_change
        return bool(self.unique) or self.needs_periods or any(x is not None for x in limits)

    def check_job(self, data: Data, chosen: AnyAlgorithm) -> None:
        """Raises ValueError for keys that cannot suit the rest of the job."""
        if len({*self.unique}) < len(self.unique):
            raise ValueError("checks.unique lists a column twice")
        if self.known_gaps and not self.every_period:
            raise ValueError("checks.known_gaps needs checks.every_period")
        for key in ("every_period", "min_periods", "max_missing_change"):
            if (value := getattr(self, key)) is None or value is False:
                continue
            if not chosen.input.has_target:
                raise ValueError(f"checks.{key} needs a target, and {chosen.name} has none")
            if key != "max_missing_change" and not data.time:
                raise ValueError(f"checks.{key} needs data.time")
