"""train: binned shards to a model."""

import logging
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from shardfit.algorithms import MODULES, Report, algorithm
from shardfit.cache import Step, StepResult, Summary
from shardfit.code_version import code_version
from shardfit.fields import meta
from shardfit.fields.meta import FieldMeta
from shardfit.fields.params import BinningParams
from shardfit.model import write_parts
from shardfit.parallel.compute import Compute
from shardfit.parameters import checked
from shardfit.store import Draft, to_json
from shardfit.training import fit_in_child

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

    def train(draft: Draft) -> Summary:
        history = []

        def record(number: int, total: int, metrics: dict[str, float]) -> None:
            history.append({"round": number, **metrics})
            if report:
                report(number, total, metrics)

        compute = checked(Compute, job.compute)
        stored = fit_in_child(name, binned.folder, params, compute, job.seed, record)
        learned = algorithm(name).load(stored)
        field_meta = FieldMeta.from_json(binned.folder.read(meta.FILE_NAME))
        write_parts(draft, name, field_meta, learned, parameters=asdict(params))

        names = field_meta.inputs.names
        shares = learned.importances(len(names))
        if not shares.any():
            log.warning("train: the model is a constant. For a small table, lower model.min_rows.")
        order = np.argsort(-shares, kind="stable")
        if field_meta.vector:  # most of whose features no tree uses
            order = order[: np.count_nonzero(shares)]
        ranked = [(names[at], float(shares[at])) for at in order]
        training = {"format": 1, "importances": dict(ranked), "history": history}
        draft.write("training.json", to_json(training))
        return {"digest": learned.digest, "importances": ranked[:_IMPORTANCES_IN_SUMMARY]}

    return Step(
        "train",
        train,
        code_version(__name__, MODULES[name]),
        {"seed": job.seed} | {f"model.{key}": value for key, value in settings.items()},
        {"the binned table": binned.key},
    )
