"""Who is blamed for a failure, how many workers are asked for, and whether they fit in memory."""

import signal

import pytest
from helpers import make_table, run_steps, write_job
from hypothesis import given
from hypothesis import strategies as st

from shardfit.algorithms import training
from shardfit.errors import InputError, ShardfitError
from shardfit.parallel import memory, watch
from shardfit.parallel.actor import require_same_software, software
from shardfit.parallel.checkpoints import NO_CHECKPOINTS
from shardfit.parallel.compute import Compute
from shardfit.parallel.launching import WorkerContext
from shardfit.parallel.sizing import Node, ask_for
from shardfit.parallel.watch import LostWorkers, Watch

BEAT, ROUND = {"beat": True}, {"event": ["round"]}


def ended(status, errors=""):
    return {"exit": status, "errors": errors}


@pytest.fixture
def follow(monkeypatch):
    """Plays a list of what two workers say, one item a second. The last item repeats."""
    now, events = [0], []
    monkeypatch.setattr(watch.time, "monotonic", lambda: now[0])

    def play(*script):
        def poll():
            now[0] += 1
            assert now[0] < 100, "it waited for ever"
            return script[min(now[0], len(script)) - 1].items()

        Watch(["A", "B"], events.append, deadline=20).follow(poll)
        return events

    return play


def test_slow_progress_is_no_fault(follow):
    slow_round = [*[{0: BEAT, 1: BEAT}] * 19, {0: ROUND, 1: ROUND}]
    assert follow(*slow_round * 3, {0: ended(0)}) == ["round"] * 3


@pytest.mark.parametrize(
    ("script", "message", "ranks"),
    [
        ([{0: BEAT}], "B gave no sign of life for 21 s", [1]),
        ([{0: BEAT, 1: BEAT}], "no progress for 20 s", []),
        (
            [{0: ended(1, "Gloo failed")}, {1: ended(-signal.SIGKILL)}],
            "B was ended by SIGKILL",
            [1],
        ),
        ([{0: ended(-signal.SIGABRT, "UNAVAILABLE")}, {1: ended(None)}], "B was lost", [1]),
        ([{0: ended(1, "Gloo failed")}, {1: BEAT}], "A lost touch", []),
    ],
)
def test_the_worker_at_fault_is_named(follow, script, message, ranks):
    with pytest.raises(LostWorkers, match=message) as lost:
        follow(*script)
    assert lost.value.ranks == ranks


def test_a_bug_is_not_taken_for_a_lost_worker(follow):
    with pytest.raises(RuntimeError, match="B failed:\nKeyError"):
        follow({0: ended(1, "Gloo failed"), 1: ended(1, "KeyError")})


NODES = [Node("head", 0, 0), Node("a", 8, 0), Node("b", 16, 0)]
GPU_NODES = [Node("head", 4, 0), Node("a", 16, 4), Node("b", 16, 4)]


@pytest.mark.parametrize(
    ("nodes", "compute", "least", "suspects", "expected"),
    [
        (NODES, {}, None, "", (2, 8, False, ())),
        (NODES, {"workers": 6}, None, "", (6, 4, False, ())),
        (NODES, {"workers": 30}, 2, "", (24, 1, False, ())),
        (NODES, {"workers": 3, "threads": 8}, 1, "b", (1, 8, False, ("b",))),
        (NODES, {"workers": 3, "threads": 8}, None, "b", (3, 8, False, ())),
        (GPU_NODES, {}, None, "", (8, 4, True, ())),
        (GPU_NODES, {}, None, "a", (4, 4, True, ("a",))),
        (GPU_NODES, {"device": "cpu"}, None, "", (3, 8, False, ())),
    ],
)
def test_what_is_asked_for(nodes, compute, least, suspects, expected):
    ask = ask_for(nodes, Compute(**compute), least, set(suspects))
    assert (ask.count, ask.cpus, ask.on_gpu, ask.avoided) == expected


@given(st.lists(st.integers(0, 9), max_size=5), st.integers(1, 12), st.none() | st.integers(1, 12))
def test_what_is_asked_for_fits_or_is_the_least(cpus, workers, least):
    nodes = [Node(str(at), count, 0) for at, count in enumerate(cpus)]
    ask, fewest = ask_for(nodes, Compute(workers=workers), least), min(least or workers, workers)
    assert ask.count == max(min(workers, sum(cpus)), fewest)
    assert (sum(count // ask.cpus for count in cpus) >= ask.count) == (sum(cpus) >= fewest)


def test_another_version_is_refused():
    other = software() | {"shardfit": "0.0.1"}
    with pytest.raises(ShardfitError, match=r"the node n1 has shardfit 0\.0\.1, but this run has"):
        require_same_software(software(), other, "n1")


@pytest.mark.parametrize(
    ("shared", "each", "message"),
    [
        (100e9, 0, r"at least 100\.0 GB .* has 10\.0 GB\. It needs about 20 workers"),
        (100e9, 3e9, "It needs about 50 workers"),
        (1e9, 11e9, "More workers cannot help"),
    ],
)
def test_too_little_memory_is_told_in_workers(monkeypatch, shared, each, message):
    monkeypatch.setattr(memory, "machine_memory", lambda: 10**10)
    memory.require_memory(Compute(), 9e9, 1e9)
    with pytest.raises(InputError, match=message):
        memory.require_memory(Compute(), shared, each)


def test_trees_are_refused_before_their_rows_are_read(tmp_path, monkeypatch):
    binned = run_steps(write_job(tmp_path, make_table(), {"valid": 0}))
    monkeypatch.setattr(memory, "machine_memory", lambda: 20_000)
    for shard in tmp_path.rglob("*.npz"):
        shard.unlink()
    worker = WorkerContext(Compute(), NO_CHECKPOINTS, None, print)
    with pytest.raises(InputError, match="It needs about 6 workers"):
        training._fit(worker, "gbt", [binned.folder.url] * 2, {}, 0)
