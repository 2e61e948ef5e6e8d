"""A fit that is cut off goes on from its checkpoint, to the very same trees."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import make_table, run_steps, write_job
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from shardfit.algorithms.interface import FitContext
from shardfit.algorithms.problem import Problem
from shardfit.algorithms.registry import algorithm
from shardfit.fields.binned import read_binned
from shardfit.parallel import checkpoints
from shardfit.parallel.checkpoints import Checkpoints
from shardfit.parallel.compute import Compute
from shardfit.parallel.packing import pack, unpack
from shardfit.storage.store import Draft, Folder
from shardfit.trees.training import session


class CutOff(Exception):
    pass


def fit(name, problem, params, workers=1, until=None):
    reported = []

    def report(number, total, metrics):
        reported.append(number)
        if until and number > until:
            raise CutOff

    chosen, context = algorithm(name), FitContext(Compute(workers=workers), report=report)
    return chosen.fit(problem, chosen.params(**params), context), reported


@pytest.mark.parametrize(
    ("name", "task", "params", "cuts"),
    [
        ("gbt", "binary", {"rounds": 60, "learning_rate": 0.6, "early_stopping": 6}, [3, 8]),
        ("gbt", "multiclass", {"rounds": 6, "bags": 2, "row_sample": 0.7}, [6, 9]),
        ("rf", "regression", {"trees": 9, "max_depth": 5}, [2, 7]),
    ],
)
def test_trees_resume_on_other_workers(tmp_path, monkeypatch, name, task, params, cuts):
    monkeypatch.setattr(session, "_SECONDS_PER_CALL", (0, 0))  # a round at a time
    binned = run_steps(write_job(tmp_path, make_table(task)))
    problem = Problem(*read_binned(binned.folder), 0)
    whole, all_rounds = fit(name, problem, params)

    def resumed(**options):
        saving = replace(problem, checkpoints=Checkpoints(Folder(str(tmp_path / "saved")), 0))
        return fit(name, saving, params, **options)

    for workers, cut in zip((1, 3), cuts, strict=True):
        with pytest.raises(CutOff):
            resumed(workers=workers, until=cut)
    rest, rounds = resumed()
    assert rounds == all_rounds[cuts[-1] :]
    assert (rest.learned.digest, rest.history) == (whole.learned.digest, whole.history)
    assert rest.facts.get("oob") == whole.facts.get("oob")


@pytest.fixture
def saved(tmp_path):
    folder = Folder(str(tmp_path / "saved"))
    keeper = Checkpoints(folder, every=0)
    for done in (1, 2, 3):
        keeper.offer(done, lambda done=done: {"done": done})
    return folder


def test_only_the_last_two_are_kept(saved, tmp_path):
    assert [int(folder.name[:9]) for folder in saved.children("")] == [2, 3]
    assert Checkpoints(saved).restore("round") == {"done": 3}
    Checkpoints(saved).clear()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["state-0", "manifest.json"])
@pytest.mark.parametrize("harm", [lambda x: x[:-3], lambda x: x.replace(b"3", b"4"), lambda _: b""])
def test_a_damaged_one_is_passed_over(saved, name, harm):
    latest = saved.children("")[-1]
    latest.write(name, harm(latest.read(name)))
    assert Checkpoints(saved).restore("round") == {"done": 2}


def test_training_goes_on_if_one_cannot_be_written(saved, monkeypatch, caplog):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Draft, "write", refuse)
    Checkpoints(saved, every=0).offer(4, dict)
    assert "a checkpoint was not saved: No space" in caplog.text
    assert Checkpoints(saved).restore("round") == {"done": 3}


@pytest.mark.parametrize(("cost", "gap"), [(0.0, 10), (0.1, 10), (1.0, 50)])
def test_they_come_every_ten_seconds_unless_that_costs_two_percent(
    tmp_path, monkeypatch, cost, gap
):
    now, times = [0.0], []
    monkeypatch.setattr(checkpoints.time, "monotonic", lambda: now[0])

    def state():
        times.append(now[0])
        now[0] += cost

    keeper = Checkpoints(Folder(str(tmp_path)))
    for done in range(1, 130):
        now[0] += 1
        keeper.offer(done, state)
    assert times[0] == 10
    assert np.diff(times) == pytest.approx(gap + cost, abs=1.01)


@given(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_side=0)), st.floats())
def test_packing_keeps_every_bit(array, number):
    found = unpack(pack({"nested": [array, number, array[::-1]]}))["nested"]
    assert (found[0].dtype, found[0].shape) == (array.dtype, array.shape)
    assert (found[0].tobytes(), found[2].tobytes()) == (array.tobytes(), array[::-1].tobytes())
    assert repr(found[1]) == repr(number)


def test_a_stored_checkpoint_still_resumes(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/checkpoint-format-1", tmp_path / "saved")
    problem = Problem(*read_binned(run_steps(write_job(tmp_path, make_table())).folder), 0)
    saving = replace(problem, checkpoints=Checkpoints(Folder(str(tmp_path / "saved"))))
    rest, rounds = fit("gbt", saving, {"rounds": 4, "max_depth": 2})
    assert (rounds, [own["round"] for own in rest.history]) == ([3, 4], [1, 2, 3, 4])
    assert np.all(np.diff([own["train logloss"] for own in rest.history]) < 0)
