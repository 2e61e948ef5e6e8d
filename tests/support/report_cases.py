"""Runs a job's steps without Prefect, for tests of scoring and of the report."""

from shardfit.job.loading import load_job
from shardfit.steps import bin as bin_step
from shardfit.steps import evaluate, prepare, train
from shardfit.storage.store import Draft, Folder


def run_to_evaluate(job_file, *overrides):
    """The job, and the results of prepare, bin, train and evaluate."""
    job = load_job(job_file, overrides)
    prepared = prepare.run(job)
    binned = bin_step.run(job, prepared)
    trained = train.run(job, binned)
    return job, [prepared, binned, trained, evaluate.run(job, prepared, trained)]


def gather_model(parent, steps):
    """A model's folder, with the files of train and evaluate."""
    draft = Draft(Folder(str(parent)), "model")
    for step in steps[2:]:
        for name in step.folder.manifest()["files"]:
            draft.write(name, step.folder.read(name))
    return draft.finish()
