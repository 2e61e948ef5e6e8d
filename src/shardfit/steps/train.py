"""train: binned or prepared shards to a model."""

import logging
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.interface import MODULES, Fit, Learned, Report, algorithm, usual_shares
from shardfit.algorithms.training import Sources, fit_on_workers
from shardfit.export.refusals import check_fields
from shardfit.fields import meta
from shardfit.fields.meta import FieldMeta
from shardfit.fields.params import BinningParams
from shardfit.model import write_parts
from shardfit.parallel.launching import Placement
from shardfit.parameters import checked
from shardfit.steps.placing import placement_of, resumable, with_fixed_workers
from shardfit.storage.cache import Step, StepResult, Summary
from shardfit.storage.code_version import code_version
from shardfit.storage.store import Draft, to_json

if TYPE_CHECKING:
    from shardfit.job.schema import Job

log = logging.getLogger(__name__)

_IMPORTANCES_IN_SUMMARY = 50


def plan(job: "Job", binned: StepResult, report: Report | None = None) -> Step:
    name = job.model.algorithm
    params: Any = checked(algorithm(name).params, job.model)
    settings = {"algorithm": name} | asdict(params)
    for spec in fields(BinningParams):  # they are in the key of the binned table
        del settings[spec.name]
    placement = placement_of(job)
    settings = {"seed": job.seed} | {f"model.{key}": value for key, value in settings.items()}
    # Voting trees depend on the workers, and so does the rounding of a net's gradients.
    if settings.get("model.parallel") == "voting" or algorithm(name).is_streamed:
        placement = with_fixed_workers(placement)
        settings["compute.workers"] = placement.compute.workers

    def run(draft: Draft) -> Summary:
        with resumable(placement, step) as resuming:
            return train(draft, resuming)

    def train(draft: Draft, placement: Placement) -> Summary:
        field_meta = FieldMeta.from_json(binned.folder.read(meta.FILE_NAME))
        check_fields(job, field_meta)

        def keep_interim(label: str, learned: Learned) -> None:
            interim = Draft(job.folder / "interim" / draft.folder.name, label)
            write_parts(interim, name, field_meta, Fit(learned, {}), parameters=asdict(params))
            log.info("train: saved the interim model %s.", interim.finish().url)

        sources = Sources(binned.folder.url, binned.summary["prepared"])
        fit = fit_on_workers(
            name, sources, params, placement, job.seed, report or _ignore, keep_interim
        )
        write_parts(draft, name, field_meta, fit, parameters=asdict(params))
        shares, measures = _importances(fit.learned, field_meta)
        if not any(shares.values()):
            log.warning("train: the model is a constant. For a small table, lower model.min_rows.")
        training = {"importances": shares, "importance_by": measures, "history": fit.history}
        draft.write("training.json", to_json({"format": 1, **training}))
        ranked = list(shares.items())[:_IMPORTANCES_IN_SUMMARY]
        importances = {"importances": ranked, "measure": next(iter(measures))}
        return {"digest": fit.learned.digest, **importances, **fit.facts}

    code = code_version(__name__, MODULES[name])
    step = Step("train", run, code, settings, {"the binned table": binned.key})
    return step


def _ignore(number: int, total: int, metrics: dict[str, float]) -> None:
    """A report all the same, so that the history is the same with no one listening."""


def _importances(learned: Learned, field_meta: FieldMeta) -> tuple[dict[str, float], Summary]:
    """The usual shares, and every measure; by name, and the most important first."""
    names = field_meta.inputs.names
    measures = learned.importances(len(names))
    shares = usual_shares(measures)
    order = np.argsort(-shares, kind="stable")
    if field_meta.vector:  # most of whose features no tree uses
        order = order[: np.count_nonzero(shares)]

    def by_name(values: NDArray[np.float64]) -> dict[str, float]:
        return {names[at]: float(values[at]) for at in order}

    return by_name(shares), {measure: by_name(values) for measure, values in measures.items()}
