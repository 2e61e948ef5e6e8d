"""Runs a job's steps without Prefect, for tests of scoring and of the report."""

from shardfit.job.loading import load_job
from shardfit.steps import bin as bin_step
from shardfit.steps import evaluate, no_target, prepare, train
from shardfit.storage.cache import run_cached
from shardfit.storage.store import Draft, Folder


def run_to_evaluate(job_file, *overrides):
    """The job, and the results of prepare, bin, train and evaluate."""
    job = load_job(job_file, overrides)

    def run(step):
        return run_cached(step, job.cache_folder, job.name)

    if job.no_target:
        prepared = run(no_target.plan_prepare(job))
        binned = run(no_target.plan_bin(job, prepared))
        trained = run(no_target.plan_train(job, binned, lambda *_: None))
        return job, [
            prepared,
            binned,
            trained,
            run(no_target.plan_evaluate(job, prepared, trained)),
        ]
    prepared = run(prepare.plan(job))
    binned = run(bin_step.plan(job, prepared))
    trained = run(train.plan(job, binned))
    return job, [prepared, binned, trained, run(evaluate.plan(prepared, trained))]


def gather_model(parent, steps):
    """A model's folder, with the files of train and evaluate."""
    draft = Draft(Folder(str(parent)), "model")
    for step in steps[2:]:
        for name in step.folder.manifest()["files"]:
            draft.write(name, step.folder.read(name))
    return draft.finish()
