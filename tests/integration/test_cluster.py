"""Jobs on a real Ray cluster and a real S3 server, and faults in both.

They share one file, and so one cluster. SHARDFIT_DRILLS=60 plays that many faults.
"""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from drill import FAULTS, Drill, children_in, node_pid, plays, write_parts
from helpers import free_port, make_table, run_steps, thorough, trained, wait_for, write_job

from shardfit.batch_scoring import score_files
from shardfit.errors import InputError, ShardfitError
from shardfit.job.loading import load_job
from shardfit.parallel.compute import Launch
from shardfit.steps import bin as bin_step
from shardfit.steps import prepare

_USUAL_PLAYS = [x for x in plays(sum(map(len, FAULTS.values()))) if x[1] != "cluster"]
_PLAYS = plays(int(os.environ.get("SHARDFIT_DRILLS", 0))) or _USUAL_PLAYS


@pytest.fixture(scope="module")
def drill(tmp_path_factory, server, s3, ray_cluster):
    from shardfit.flows import train

    def run(job, *overrides):
        return train(load_job(job, overrides))

    rounds = 30 if _PLAYS is _USUAL_PLAYS else 120
    return Drill(tmp_path_factory.mktemp("drill"), run, s3, ray_cluster, rounds)


@thorough
def test_a_gang_that_loses_a_worker_resumes_to_the_local_digest(drill, tmp_path):
    log = drill.play("worker killed", "cluster", 0, tmp_path, span="checkpoint")
    assert re.search(r"Worker \d on 127.0.0.1 was ended by SIGKILL", log)
    assert "Resuming after round" in log


@thorough
@pytest.mark.parametrize(("fault", "place", "seed"), _PLAYS)
def test_drill(drill, tmp_path, fault, place, seed):
    print(drill.play(fault, place, seed, tmp_path))


def write_libsvm(path):
    random = np.random.default_rng(0)
    rows = [np.sort(random.choice(300, 12, False)) + 1 for _ in range(3000)]
    lines = [f"{int(row[0] > 15)} " + " ".join(f"{x}:{x % 7 + 1}" for x in row) for row in rows]
    path.write_text("\n".join(lines))


@thorough
@pytest.mark.parametrize(
    ("task", "model", "workers"),
    [
        ("multiclass", {"parallel": "feature", "bags": 2, "metrics": ["logloss"]}, 3),
        ("binary", {"parallel": "data", "metrics": ["auc"], "feature_sample": 0.6}, 4),
        ("binary", {"parallel": "voting", "top_k": 2}, 2),
        ("regression", {"parallel": "data", "loss": "absolute"}, 3),
        ("regression", {"parallel": "feature", "loss": "huber"}, 2),
        ("binary", {"algorithm": "rf", "trees": 5, "parallel": "data"}, 3),
        ("regression", {"algorithm": "rf", "trees": 5, "parallel": "feature"}, 2),
        ("libsvm", {"parallel": "data"}, 2),
        ("libsvm", {"parallel": "feature"}, 3),
    ],
)
def test_every_mode_gives_the_local_trees(ray_cluster, tmp_path, task, model, workers):
    if task == "libsvm":
        write_libsvm(tmp_path / "train.csv")
        job = write_job(tmp_path, data={"target": "label"}, model=model)
    else:
        table = make_table(task, 3001).sort_values("y", kind="stable")  # so that shards differ
        job = write_job(tmp_path, table.assign(w=table.age / 7), {"weight": "w"}, model)
    if "trees" in model:
        job.write_text(job.read_text().replace('"rounds": 10, ', ""))
    count = workers if model["parallel"] == "voting" else 1
    here = trained(job, f"compute.workers={count}", "cache=here")
    there = trained(job, f"compute.workers={workers}", f"compute.cluster={ray_cluster.address}")
    assert (there["digest"], there.get("oob")) == (here["digest"], here.get("oob"))
    assert (there["parallel"]["mode"], len(there["workers"])) == (model["parallel"], workers)


@thorough
def test_workers_listen_on_one_address_and_report_their_times(ray_cluster, tmp_path):
    job, addresses = write_job(tmp_path, make_table(), {"valid": 0}, {"rounds": 300}), set()

    def note_addresses(number, total, metrics):
        if number == 2:
            workers = children_in(*(node_pid(ray_cluster, name) for name in ("node1", "node2")))
            addresses.update(x.laddr.ip for own in workers for x in own.net_connections())

    times = trained(job, f"compute.cluster={ray_cluster.address}", report=note_addresses)["workers"]
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
    assert [own["rank"] for own in times] == [0, 1]
    assert all(own["compute_seconds"] > 0 < own["wait_seconds"] for own in times)


@thorough
def test_a_cluster_that_is_too_small_or_absent_is_refused(ray_cluster, tmp_path):
    job, soon = write_job(tmp_path, make_table()), "compute.cluster_wait=8"
    with pytest.raises(ShardfitError, match=r"too small: after 8 s .* room for 4 of the 5 worker"):
        trained(job, f"compute.cluster={ray_cluster.address}", "compute.workers=5", soon)
    with pytest.raises(ShardfitError, match=r"could not join a Ray cluster at 127.* within 1 s"):
        trained(job, f"compute.cluster=127.0.0.1:{free_port()}", "compute.cluster_wait=1")
    wait_for(lambda: not children_in(psutil.Process().pid))


@thorough
def test_several_shards_are_prepared_and_binned_as_they_are_here(ray_cluster, s3, tmp_path):
    data = s3.new_folder()
    write_parts(data, make_table(n_rows=800_000))
    job_file = write_job(tmp_path, data={"train": data})
    job = load_job(job_file, [f"compute.cluster={ray_cluster.address}", f"cache={s3.new_folder()}"])
    prepared = prepare.run(job)
    binned = bin_step.run(job, prepared)
    files = binned.folder.manifest()["files"]
    assert "train-00001.npz" in files
    assert files == run_steps(job_file).folder.manifest()["files"]


@thorough
def test_a_bad_row_on_a_node_is_named(ray_cluster, s3, tmp_path):
    data, table = s3.new_folder(), make_table(n_rows=36_000).astype({"age": object})
    table.loc[35_000, "age"] = "old"
    write_parts(data, table)
    keys = {"output": s3.new_folder(), "compute": {"cluster": ray_cluster.address}}
    job = load_job(write_job(tmp_path, data={"train": data}, **keys))
    with pytest.raises(
        InputError, match=r"2\.csv, line 11002, column 'age': 'old' is not a number"
    ):
        prepare.run(job)


@thorough
def test_files_on_s3_are_scored_on_the_nodes_as_they_are_here(ray_cluster, s3, tmp_path):
    model, data = Path(__file__).parents[1] / "stored" / "gbt-baseline-format-1", s3.new_folder()
    write_parts(data, make_table().assign(id=range(1001)))
    here = score_files(model, data, tmp_path / "here.csv", keep=["id"], explain=True)
    launch, out = Launch(cluster=ray_cluster.address), f"{s3.new_folder()}/there.csv"
    there = score_files(model, data, out, keep=["id"], explain=True, launch=launch)
    assert (there["rows"], there["drift"]) == (1001, here["drift"])
    pd.testing.assert_frame_equal(pd.read_csv(out), pd.read_csv(here["out"]))
