"""Nets, LDA and PCA across processes, resumed, and short of memory. None of it needs Ray."""

from functools import cache
from typing import get_args

import pytest
from engine_cases import (
    fit,
    fit_in_processes,
    prepare_and_bin,
    small_shards,
    write_data,
    write_engine_job,
)
from helpers import THOROUGH, thorough

from shardfit import InputError
from shardfit.nets.params import Optimizer
from shardfit.parallel import memory
from shardfit.topics import trainer as topic_trainer

NET = {"hidden": [5], "epochs": 4, "dropout": 0.1, "bags": 2}
# The algorithm, its keys, and its kernels.
CASES = {
    "batches": ("nn", NET | {"batch_size": 50}, "auto"),
    "topics": ("lda", {"topics": 9, "sweeps": 35}, "auto"),
    "krylov": ("pca", {"components": 0.99, "solver": "randomised"}, "auto"),
    "gram": ("pca", {"components": 3, "scale": True}, "auto"),
}
if THOROUGH:
    CASES |= {
        "all rows": ("nn", NET | {"optimizer": "rprop", "bag_valid": 0.2}, "auto"),
        "conjugate": ("nn", NET | {"optimizer": "scg", "dropout": 0}, "auto"),
        "empty lanes on disk": ("nn", NET | {"batch_size": 4, "on_disk": True, "bags": 1}, "auto"),
        "plain topics": ("lda", {"topics": 9, "sweeps": 35}, "plain"),
        "plain krylov": ("pca", {"components": 2, "solver": "randomised"}, "plain"),
        "plain gram": ("pca", {"components": 3}, "plain"),
    }


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    @cache
    def urls(algorithm):
        folder = tmp_path_factory.mktemp(algorithm)
        with small_shards():
            steps = prepare_and_bin(
                write_engine_job(folder, algorithm, write_data(folder, algorithm))
            )
        return [step.folder.url for step in steps]

    def of(algorithm, keys, kernels="auto", workers=1):
        compute = {"workers": workers, "kernels": kernels, "threads": 1}
        return {"algorithm": algorithm, "urls": urls(algorithm), "keys": keys, "compute": compute}

    return of


@pytest.fixture(scope="module")
def by_three(arguments, tmp_path_factory):
    """For each case, the results of a fit that is cut short, if it can be, and of the next."""
    fits = []
    for case in CASES.values():
        own = arguments(*case, workers=3) | {"checkpoints": str(tmp_path_factory.mktemp("saved"))}
        fits += [own | {"stop_at": 3 if case[0] == "nn" else 2}, own]
    return dict(zip(CASES, fit_in_processes(3, fits)[1::2], strict=True))


@thorough
@pytest.mark.parametrize("case", CASES)
def test_three_processes_resume_and_end_as_three_local_workers_do(arguments, by_three, case):
    local, first = fit(**arguments(*CASES[case], workers=3)), by_three[case][0]
    if case in ("plain krylov", "plain gram"):  # these differ by rounding
        assert first["components"] == pytest.approx(local["components"], abs=1e-9)
    else:
        assert first["digest"] == local["digest"]
        assert first["history"] == [pytest.approx(entry, rel=1e-12) for entry in local["history"]]
    assert len(first["reports"]) < len(local["reports"]) or "gram" in case

    shards = [own["shards"] for own in by_three[case]]
    assert sorted(set().union(*shards)) == local["shards"]
    assert sum(map(len, shards)) <= len(local["shards"]) + 2  # two may straddle a cut


RULES = get_args(Optimizer) if THOROUGH else ["backprop"]  # other tests here have Adam


def assert_resumes(arguments, folder, stop_at):
    whole, saving = fit(**arguments), arguments | {"checkpoints": str(folder)}
    assert fit(**saving, stop_at=stop_at) is None
    resumed = fit(**saving)
    assert (resumed["digest"], resumed["history"]) == (whole["digest"], whole["history"])
    assert resumed["reports"] == whole["reports"][stop_at - 1 :]
    return whole


@pytest.mark.parametrize("rule", RULES)
def test_a_resumed_net_is_the_same_by_every_rule(arguments, tmp_path, rule):
    keys = NET | {"optimizer": rule, "dropout": 0.1 * (rule != "scg")}
    assert_resumes(arguments("nn", keys), tmp_path, stop_at=5)


def test_bags_in_turn_resume_with_their_early_stopping(arguments, tmp_path):
    keys = NET | {"epochs": 40, "early_stopping": 3, "learning_rate": 0.3, "bags_together": False}
    n_epochs = len(fit(**arguments("nn", keys))["history"])
    assert n_epochs < 60
    assert_resumes(arguments("nn", keys), tmp_path, stop_at=n_epochs)  # past the best of both


@pytest.mark.parametrize("case", [name for name in CASES if "topics" in name or "krylov" in name])
def test_resumed_topics_and_components_are_the_same(arguments, tmp_path, case):
    assert_resumes(arguments(*CASES[case], workers=3), tmp_path, stop_at=2)


def test_a_large_corpus_takes_few_sweeps_at_a_time_to_the_same_end(
    arguments, tmp_path, monkeypatch
):
    given = arguments(*CASES["topics"], workers=3)
    usual = fit(**given)
    monkeypatch.setattr(topic_trainer, "_CALL_TOKENS", 4000)
    fit(**given, checkpoints=str(tmp_path), stop_at=2)
    assert [int(path.name[:9]) for path in sorted(tmp_path.iterdir())] == [16, 19]
    assert fit(**given, checkpoints=str(tmp_path))["history"] == usual["history"]


def test_a_chain_of_another_layout_is_passed_over(arguments, tmp_path):
    fit(**arguments(*CASES["topics"]), checkpoints=str(tmp_path), stop_at=3)
    given = arguments(*CASES["topics"], workers=3)
    assert fit(**given, checkpoints=str(tmp_path)) | {"shards": []} == fit(**given) | {"shards": []}


@pytest.mark.parametrize(
    ("case", "room", "advice"),
    [
        ("batches", 100_000, r"about \d+ workers.*on_disk"),
        ("topics", 50_000, r"about \d+ workers"),
        ("gram", 20_000, "More workers cannot help"),
        ("krylov", 20_000, "More workers cannot help"),
    ],
)
def test_a_fit_that_cannot_fit_says_what_it_needs(arguments, monkeypatch, case, room, advice):
    given = arguments(*CASES[case])
    monkeypatch.setattr(memory, "machine_memory", lambda: room)
    with pytest.raises(InputError, match=advice):
        fit(**given)
