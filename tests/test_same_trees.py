"""The same digest, whatever the workers, kernels, threads, instructions or input files."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TASKS, features_and_target, make_table, write_job

from shardfit import GBTClassifier, GBTRegressor
from shardfit.trees import plan, session


def estimator(task, **options):
    return (GBTRegressor if task == "regression" else GBTClassifier)(**{"rounds": 10} | options)


@pytest.mark.parametrize("task", TASKS)
def test_flow_gives_one_digest_for_any_workers_kernels_and_files(task, run, native, tmp_path):
    table = make_table(task).sort_values("y", kind="stable")  # so that shards differ widely
    table["w"] = np.random.default_rng(0).lognormal(size=len(table)).round(3) + 0.001
    job = write_job(tmp_path, table, data={"weight": "w"}, export=[])
    (tmp_path / "parts").mkdir()
    for number, rows in enumerate(np.split(np.arange(len(table)), [1, 300, 301, 900])):
        table.iloc[rows].to_csv(tmp_path / f"parts/{number}.csv", index=False)

    ways = "compute.workers=1", "compute.workers=2", "compute.workers=3"
    ways += "compute.kernels=plain", "data.train=parts"
    results = [run(job, way, f"output=runs{number}") for number, way in enumerate(ways)]
    assert not any(step["cached"] for result in results for step in result["steps"])
    for result in results[1:]:
        assert result["digest"] == results[0]["digest"]
        assert result["metrics"] == results[0]["metrics"]
        for name in ("fields.json", "training.json"):
            assert (
                Path(result["model"], name).read_text()
                == Path(results[0]["model"], name).read_text()
            )


def test_flow_and_estimator_learn_the_same_trees(run, tmp_path):
    result = run(write_job(tmp_path, make_table(), data={"valid": 0}, seed=3))
    model = estimator("binary", random_state=3).fit(*features_and_target("binary"))
    assert result["digest"] == model.digest_
    assert list(result["metrics"]) == ["train"]


def test_long_shards_threads_and_plain_kernels_agree(native):
    X, y = features_and_target("binary", n_rows=150_001)
    ways = {"threads": 1}, {"threads": 5}, {"workers": 3}, {"workers": 2, "kernels": "plain"}
    digests = {estimator("binary", rounds=3, **way).fit(X, y).digest_ for way in ways}
    assert len(digests) == 1


def test_three_rows_on_four_workers_give_the_one_worker_result():
    X, y = np.array([[0.0], [1.0], [2.0]]), np.array([1.0, 2.0, 6.0])
    settings = {"rounds": 1, "learning_rate": 1, "l2": 0, "min_rows": 1}
    one, four = (GBTRegressor(workers=n, **settings).fit(X, y, eval_set=(X, y)) for n in (1, 4))
    assert four.digest_ == one.digest_
    np.testing.assert_allclose(four.predict(X), y, atol=1e-7)


def test_more_workers_than_devices_train_in_a_child_process():
    X, y = features_and_target("regression")
    held = features_and_target("regression", seed=1)
    one, five = (estimator("regression", workers=n).fit(X, y, eval_set=held) for n in (1, 5))
    assert five.digest_ == one.digest_


def test_batch_size_and_rounds_per_call_do_not_matter(monkeypatch):
    X, y = features_and_target("multiclass")
    usual = estimator("multiclass", min_rows=2).fit(X, y).digest_
    monkeypatch.setattr(plan, "_MAX_BATCH", 3)
    session._compiled.cache_clear()  # whose key does not hold the batch size
    monkeypatch.setattr(session, "_MAX_ROUNDS_PER_CALL", 2)
    assert estimator("multiclass", min_rows=2).fit(X, y).digest_ == usual


def test_baseline_instructions_give_the_same_digest(native):
    code = (
        "from helpers import features_and_target; from shardfit import GBTClassifier;"
        "print(GBTClassifier(rounds=10).fit(*features_and_target('binary')).digest_)"
    )
    env = os.environ | {"SHARDFIT_NO_AVX2": "1", "XLA_FLAGS": "--xla_cpu_max_isa=SSE4_2"}
    command = [sys.executable, "-c", code]
    found = subprocess.check_output(command, env=env, cwd=Path(__file__).parent, text=True)
    assert found.strip() == estimator("binary").fit(*features_and_target("binary")).digest_
