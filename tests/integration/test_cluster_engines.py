"""Nets, LDA and PCA on a real Ray cluster, from a real S3 server."""

from pathlib import Path

import pandas as pd
import pytest
from drill import children_in, node_pid
from engine_cases import prepare_and_bin, write_data, write_engine_job
from helpers import thorough

from shardfit.batch_scoring import score_files
from shardfit.job.loading import load_job
from shardfit.parallel.compute import Launch
from shardfit.steps import train
from shardfit.storage.store import Folder

MODELS = {
    "nn": {"hidden": [8], "epochs": 5, "bags": 2},
    "lda": {"topics": 3, "sweeps": 25},
    "pca": {"components": 3, "solver": "randomised"},
}


def trained(job_file, *overrides, report=lambda *_: None):
    """The train step's summary. Only that step runs on the cluster."""
    job, binned = load_job(job_file, overrides), prepare_and_bin(job_file, *overrides)[1]
    return train.run(job, binned, report).summary


@thorough
def test_topics_are_sampled_on_two_nodes_as_here(ray_cluster, tmp_path):
    data = write_data(tmp_path, "lda")
    job = write_engine_job(tmp_path, "lda", data, MODELS["lda"], compute={"workers": 2})
    there = trained(job, f"compute.cluster={ray_cluster.address}")
    assert (there["digest"], len(there["workers"])) == (trained(job, "cache=here")["digest"], 2)


@thorough
@pytest.mark.parametrize("algorithm", MODELS)
def test_a_whole_job_on_a_cluster_gives_the_local_model(run, ray_cluster, s3, tmp_path, algorithm):
    data, remote = write_data(tmp_path, algorithm), Folder(s3.new_folder())
    for path in Path(data["train"]).iterdir():
        remote.write(f"parts/{path.name}", path.read_bytes())
    job = write_engine_job(tmp_path, algorithm, data, MODELS[algorithm], compute={"workers": 3})
    places = f"data.train={remote.path('parts')}", f"cache={remote.path('cache')}"
    there = run(
        job, *places, f"output={remote.path('out')}", f"compute.cluster={ray_cluster.address}"
    )
    here = run(job)
    assert (there["digest"], there["rows"]) == (here["digest"], here["rows"])
    flat = [pd.json_normalize(result["metrics"]) for result in (there, here)]
    pd.testing.assert_frame_equal(*flat, rtol=1e-12)

    launch, parts = Launch(cluster=ray_cluster.address), remote.path("parts")
    spread = score_files(there["model"], parts, tmp_path / "there.parquet", launch=launch)
    alone = score_files(there["model"], parts, tmp_path / "here.parquet")
    pd.testing.assert_frame_equal(*(pd.read_parquet(x["out"]) for x in (spread, alone)))


@thorough
@pytest.mark.parametrize(("algorithm", "longer"), [("nn", "epochs=25"), ("lda", "sweeps=250")])
def test_a_gang_that_loses_a_worker_resumes(ray_cluster, tmp_path, caplog, algorithm, longer):
    model = MODELS[algorithm] | ({"early_stopping": 0, "bags": 1} if algorithm == "nn" else {})
    compute, reports = {"workers": 2, "checkpoint_every": 0}, []
    job = write_engine_job(
        tmp_path, algorithm, write_data(tmp_path, algorithm), model, compute=compute
    )

    def kill_one(*progress):
        reports.append(progress)
        if len(reports) == 3:
            children_in(*(node_pid(ray_cluster, name) for name in ("node1", "node2")))[-1].kill()

    caplog.set_level("INFO", "shardfit")
    there = trained(
        job, f"model.{longer}", f"compute.cluster={ray_cluster.address}", report=kill_one
    )
    assert "Resuming after" in caplog.text
    assert there["digest"] == trained(job, f"model.{longer}", "cache=here")["digest"]
