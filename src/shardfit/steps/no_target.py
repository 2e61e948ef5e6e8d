"""The steps of an algorithm with no target. It does the work; here are the keys and the files."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from shardfit.algorithms.interface import MODULES, Findings, NoTarget, Report, Source, Stored
from shardfit.algorithms.training_no_target import fit_on_workers
from shardfit.errors import PassingError
from shardfit.model import write_header
from shardfit.parallel.launching import Placement
from shardfit.parameters import checked
from shardfit.steps import prepare as table_prepare
from shardfit.steps.placing import placement_of, resumable, with_fixed_workers
from shardfit.storage.cache import Step, StepResult, Summary
from shardfit.storage.code_version import code_version
from shardfit.storage.store import Draft, Folder, to_json

if TYPE_CHECKING:
    from shardfit.job.schema import Job


def check(job: "Job") -> Findings:
    chosen = _algorithm(job)
    return chosen.check(_source(job), checked(chosen.params, job.model))


def plan_prepare(job: "Job") -> Step:
    """It depends on the files and on `data:` just as a table's does."""
    chosen, usual = _algorithm(job), table_prepare.plan(job)
    params: Any = checked(chosen.prepare_params, job.model)
    inputs = usual.inputs | chosen.fingerprints(_source(job))

    def run(draft: Draft) -> Summary:
        findings = chosen.prepare(_source(job), params, draft)
        if plan_prepare(job).inputs != inputs:
            raise PassingError("A data file changed while it was being read.")
        return asdict(findings)

    settings = usual.settings | _keys(job, params)
    return replace(usual, run=run, code=_code(job), settings=settings, inputs=inputs)


def plan_bin(job: "Job", prepared: StepResult) -> Step:
    chosen = _algorithm(job)
    params: Any = checked(chosen.bin_params, job.model)

    def run(draft: Draft) -> Summary:
        return asdict(chosen.bin(prepared.folder, params, draft))

    inputs, context = {"the prepared data": prepared.key}, {"prepared": prepared.folder.url}
    return Step("bin", run, _code(job), _keys(job, params), inputs, context)


def plan_train(job: "Job", binned: StepResult, report: Report) -> Step:
    chosen, name = _algorithm(job), job.model.algorithm
    params: Any = checked(chosen.params, job.model)
    placement = with_fixed_workers(placement_of(job), chosen.cpu_workers(binned.folder))
    compute = placement.compute
    stored = Stored(Folder(binned.summary["prepared"]), binned.folder, job.seed)

    def run(draft: Draft) -> Summary:
        with resumable(placement, step) as resuming:
            return train(draft, resuming)

    def train(draft: Draft, placement: Placement) -> Summary:
        outcome = fit_on_workers(name, stored, params, placement, report)
        draft.write(chosen.file_name, outcome.learned.to_bytes())
        write_header(draft, name, outcome.learned.digest, parameters=asdict(params))
        draft.write("training.json", to_json({"format": 1, "history": outcome.history}))
        for file_name, content in outcome.files.items():
            draft.write(file_name, content)
        return {"digest": outcome.learned.digest, **outcome.facts}

    # These engines sum floats or draw samples, so where and how they run shows in the result.
    settings = _keys(job, params) | {
        "seed": job.seed,
        "compute.workers": compute.workers,
        "compute.device": compute.device,
        "compute.kernels": compute.kernels,
    }
    inputs, context = {"the binned data": binned.key}, {"binned": binned.folder.url}
    step = Step("train", run, _code(job), settings, inputs, context)
    return step


def plan_evaluate(job: "Job", prepared: StepResult, trained: StepResult) -> Step:
    def run(draft: Draft) -> Summary:
        stored = Stored(prepared.folder, Folder(trained.summary["binned"]), job.seed)
        findings = _algorithm(job).evaluate(_learned(job, trained), stored, draft)
        draft.write("metrics.json", to_json({"format": 1, "metrics": findings.metrics}))
        return asdict(findings)

    return Step("evaluate", run, _code(job), {}, {"the model": trained.key})


def plan_export(job: "Job", prepared: StepResult, trained: StepResult) -> Step:
    names = sorted(set(job.export))

    def run(draft: Draft) -> Summary:
        exports = {}
        for name in names:
            content, parity = _algorithm(job).export(_learned(job, trained), name, prepared.folder)
            draft.write(f"model.{name}", content)
            exports[name] = {"file": f"model.{name}"} | parity
        return {"exports": exports}

    return Step("export", run, _code(job), {"export": names}, {"the model": trained.key})


def _algorithm(job: "Job") -> NoTarget:
    assert job.no_target is not None
    return job.no_target


def _source(job: "Job") -> Source:
    return Source(table_prepare.input_files(job), job.table_settings())


def _learned(job: "Job", trained: StepResult) -> Any:
    chosen = _algorithm(job)
    return chosen.load(trained.folder.read(chosen.file_name))


def _keys(job: "Job", params: Any) -> dict[str, Any]:
    keys = {"algorithm": job.model.algorithm} | asdict(params)
    return {f"model.{key}": value for key, value in keys.items()}


def _code(job: "Job") -> str:
    return code_version(__name__, MODULES[job.model.algorithm])
