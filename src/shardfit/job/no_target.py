"""What a job may say, and what it means by silence, when its algorithm has no target."""

from dataclasses import fields
from typing import TYPE_CHECKING

from shardfit.algorithms.interface import NoTarget
from shardfit.data.dialect import CORPUS_KEYS, Dialect
from shardfit.errors import listing
from shardfit.job.sections import Section

if TYPE_CHECKING:
    from shardfit.job.schema import Job

_ALWAYS_TAKEN = {"train", "valid", "test", *(key.name for key in fields(Dialect))} - {*CORPUS_KEYS}


def take_own_defaults(job: "Job", chosen: NoTarget) -> None:
    if "valid" not in job.data.model_fields_set:
        job.data = job.data.model_copy(update={"valid": chosen.valid_share})
    if "export" not in job.model_fields_set:
        job.export = list(chosen.formats)  # type: ignore[arg-type]


def refuse_idle_keys(job: "Job", chosen: NoTarget) -> None:
    name, taken = job.model.algorithm, {*_ALWAYS_TAKEN, *chosen.data_keys}
    idle = [f"data.{key}" for key in _changed(job.data) if key not in taken]
    idle += [f"fields.{key}" for key in _changed(job.fields)]
    idle += [f"select.{key}" for key in _changed(job.select)]
    idle += ["model.task"] if job.model.task else []
    if idle:
        raise ValueError(
            f"the algorithm {name} has no target, and no use for {', '.join(idle)}. "
            f"Leave {'it' if len(idle) == 1 else 'them'} out"
        )
    if unknown := [given for given in job.export if given not in chosen.formats]:
        others = f"It exports {listing(chosen.formats)}" if chosen.formats else "Leave it out"
        raise ValueError(f"export: the algorithm {name} cannot export {listing(unknown)}. {others}")


def _changed(section: Section) -> list[str]:
    """By value, since a deployment or a stored job spells out every default."""
    keys = type(section).model_fields
    return [name for name, key in keys.items() if getattr(section, name) != key.default]
