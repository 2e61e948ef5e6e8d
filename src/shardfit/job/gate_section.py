"""The keys of `gate:`."""

from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field

from shardfit.algorithms.interface import AnyAlgorithm
from shardfit.algorithms.registry import every_algorithm
from shardfit.errors import InputError, listing
from shardfit.job.data_section import Data
from shardfit.job.sections import Section, Texts, not_boolean

if TYPE_CHECKING:
    Metric = str
else:
    Metric = Literal[*(x for own in every_algorithm() for x in chain(*own.metrics.values()))]
_Limit = Annotated[float | None, BeforeValidator(not_boolean)]


class Gate(Section):
    """What a new model must meet to be published. With no rule, every model is."""

    metric: Metric | None = Field(
        None,
        description="What the rules measure. By default `auc`, `logloss` (multiclass), `rmse`, "
        "`coherence` (`lda`) or `explained_share` (`pca`).",
    )
    at_least: _Limit = Field(None, description="The least that the metric may be on held-out rows.")
    at_most: _Limit = Field(None, description="The most that it may be, as for `logloss`.")
    max_loss: _Limit = Field(
        None, ge=0, description="How much worse than the published model's it may be."
    )
    strict: bool = Field(
        False, description="Holds the worse end of the 95% interval to `max_loss`, too."
    )
    max_calibration_error: _Limit = Field(
        None,
        gt=0,
        lt=1,
        description="The largest [calibration error](evaluation.md#calibration) on held-out rows.",
    )
    max_psi: _Limit = Field(
        None, gt=0, description="The largest PSI against the published model's training rows."
    )
    psi_ignore: Texts = Field([], description="Columns that may drift, such as a date.")
    approval: Literal["automatic", "manual"] = Field(
        "automatic", description="With `manual`, a model that passes is held until it is promoted."
    )

    @property
    def has_limits(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    @property
    def has_own_limits(self) -> bool:
        """Any that need no published model."""
        return self.has_limits or self.max_calibration_error is not None

    @property
    def needs_held_out_rows(self) -> bool:
        return self.has_own_limits or self.max_loss is not None

    @property
    def has_rules(self) -> bool:
        return self.needs_held_out_rows or self.max_psi is not None

    def metric_of(self, chosen: AnyAlgorithm, task: str | None) -> str:
        """The task is None where there is no target."""
        known = chosen.metrics[task]
        if (metric := self.metric or known[0]) not in known:
            kind = task or chosen.name
            raise InputError(f"gate.metric is {metric}, but {kind} has {listing(known)}.")
        if self.at_least is not None and metric not in chosen.higher_is_better:
            raise InputError(f"gate.at_least: a lower {metric} is better. Use gate.at_most.")
        if self.max_calibration_error is not None and task != "binary":
            raise InputError(f"gate.max_calibration_error needs a binary task, not {task}.")
        return metric

    def check_job(self, data: Data, chosen: AnyAlgorithm) -> None:
        has_target = chosen.input.has_target
        if self.strict and self.max_loss is None:
            raise ValueError("gate.strict needs gate.max_loss")
        if self.psi_ignore and self.max_psi is None:
            raise ValueError("gate.psi_ignore needs gate.max_psi")
        if self.metric and not self.has_limits and self.max_loss is None:
            raise ValueError("gate.metric needs gate.at_least, gate.at_most or gate.max_loss")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("gate.at_least is above gate.at_most, so no model could pass")
        limits = self.at_least, self.at_most, self.max_loss
        if self.metric == "ks" and any(limit > 1 for limit in limits if limit):
            raise ValueError("the gate takes ks from 0 to 1, so write a KS of 40 as 0.4")
        for key in ("max_loss", "max_psi", "max_calibration_error"):
            if not has_target and getattr(self, key) is not None:
                raise ValueError(f"gate.{key} needs a target, and {chosen.name} has none")
        needs_rows = self.has_own_limits and (
            has_target or self.metric_of(chosen, None) in chosen.held_out_metrics
        )
        if needs_rows and not (data.test or data.valid):
            raise ValueError("the gate needs held-out rows. Set data.valid or data.test")
        if self.max_loss is not None and not (data.test or data.has_lasting_split):
            raise ValueError(
                "gate.max_loss needs rows that the published model cannot have trained on. "
                "Set data.test, or split by time (data.time, with data.split: time), "
                "or by an identifier column (data.group)"
            )
