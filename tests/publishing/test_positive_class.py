"""A job's scores keep their meaning from one published model to the next."""

import pytest
from helpers import make_table, write_job

import shardfit

pytestmark = pytest.mark.usefixtures("quick_fits")


def labelled(positive, negative, seed=0):
    table = make_table(seed=seed)
    return table.assign(y=table.y.map({"yes": positive, "no": negative}))


def positive_of(result):
    return shardfit.load(result["model"])._fields.target.classes[-1]


@pytest.mark.parametrize("negative", ["clean", "good"])
def test_a_job_keeps_its_published_models_positive_class(tmp_path, run_job, negative):
    keys = {"gate": {"at_least": 0.8}, "export": []}
    first = run_job(write_job(tmp_path, labelled("Bad", "clean"), {"positive": "Bad"}, **keys))
    job = write_job(tmp_path, labelled("bad", negative, seed=1), **keys)
    second = run_job(job)
    assert [positive_of(first), positive_of(second)] == ["Bad", "bad"]
    assert second["outcome"] == "published"
    assert all(step["cached"] for step in run_job(job)["steps"][:-1])


@pytest.mark.parametrize("gate", [{"at_least": 0.8}, {"max_psi": 1}, {}])
def test_a_change_of_the_positive_class_never_passes_a_gate(tmp_path, run_job, gate, caplog):
    job = write_job(tmp_path, make_table(), gate=gate, export=[])
    run_job(job)
    result = run_job(job, "data.positive=no")
    assert result["outcome"] == ("refused" if gate else "published")
    assert "has changed from 'yes' to 'no'" in result["gate"]["reason"]
    assert "has changed from 'yes' to 'no'" in caplog.text


def test_labels_that_are_stored_anew_can_still_be_compared(tmp_path, run_job):
    keys = {"data": {"group": "id"}, "gate": {"max_loss": 0.05}, "export": []}
    ids = range(1001)
    run_job(write_job(tmp_path, labelled(True, False).assign(id=ids), **keys))
    result = run_job(
        write_job(tmp_path, labelled(1.0, 0.0).assign(id=[*map(float, ids)]), **keys),
        "model.rounds=11",
    )
    assert result["outcome"] == "published"
    assert result["gate"]["comparison"]["rows"] == result["rows"]["valid"]


def test_a_guess_never_replaces_the_published_positive_class(tmp_path, run_job):
    run_job(write_job(tmp_path, labelled("bad", "good"), {"positive": "bad"}, export=[]))
    job = write_job(tmp_path, labelled("default", "good"), export=[])
    result = run_job(job)
    assert result["outcome"] == "refused"
    assert "from 'bad' to 'good'" in result["gate"]["reason"]
    assert run_job(job, "data.positive=default")["outcome"] == "published"
