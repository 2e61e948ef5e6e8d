"""Every pool of threads keeps within a container's CPU quota."""

import builtins
import io
import json
import os
import subprocess
import sys
import threading

import pytest
from export_cases import tree_model
from helpers import make_table, thorough, trained, write_job

from shardfit.export.onnx_reader import open_session
from shardfit.parallel.child import run_in_child
from shardfit.parallel.compute import usable_cores
from shardfit.parallel.pools import pool_settings
from shardfit.parallel.threads import in_threads
from shardfit.trees.export.onnx_export import export

CPU_MAX = "/sys/fs/cgroup/cpu.max"
POOLS = """
import glob, jax, pyarrow, threadpoolctl

def sizes():
    jax.numpy.ones(3).sum().block_until_ready()
    names = [open(path).read() for path in glob.glob("/proc/self/task/*/comm")]
    blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
    return {"arrow": pyarrow.cpu_count(), "blas": blas, "xla": sum("XLAEigen" in x for x in names)}

def tell(emit):
    emit(sizes())
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="quotas are Linux's")


@pytest.fixture
def set_quota(monkeypatch):
    """On a machine of 64 cores."""
    real_open, exists = open, os.path.exists
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC", "LOKY_MAX_CPU_COUNT"):
        monkeypatch.delenv(name, raising=False)

    def set_to(text):
        def opened(path, *rest, **options):
            return io.StringIO(text) if path == CPU_MAX else real_open(path, *rest, **options)

        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        monkeypatch.setattr(os.path, "exists", lambda path: path == CPU_MAX or exists(path))
        monkeypatch.setattr(builtins, "open", opened)

    return set_to


@pytest.mark.parametrize(
    ("quota", "cores"), [("400000", 4), ("250000", 3), ("10000", 1), ("max", 64), ("9900000", 64)]
)
def test_the_cores_are_the_quota_rounded_up(set_quota, quota, cores):
    set_quota(f"{quota} 100000\n")
    assert usable_cores() == cores


def test_our_own_threads_and_onnxruntimes_keep_to_it(set_quota):
    model, _ = tree_model("binary")
    set_quota("100000 100000\n")
    assert set(in_threads(lambda _: threading.get_ident(), range(50))) == {threading.get_ident()}
    session = open_session(export(model._learned, model._fields))
    assert session.get_session_options().intra_op_num_threads == 1


def test_nothing_is_set_without_a_quota_or_over_the_users_choice(set_quota, monkeypatch):
    set_quota("max 100000\n")
    assert pool_settings() == {}
    set_quota("300000 100000\n")
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    assert pool_settings() == {"PJRT_NPROC": "3"}


def test_the_libraries_in_a_child_keep_to_it(set_quota, tmp_path, monkeypatch):
    (tmp_path / "pool_sizes.py").write_text(POOLS)
    monkeypatch.syspath_prepend(tmp_path)
    from pool_sizes import tell

    set_quota("100000 100000\n")
    run_in_child(tell, {}, (told := []).append, {"JAX_NUM_CPU_DEVICES": "1"})
    assert told == [{"arrow": 1, "blas": 1, "xla": 1}]


def test_libraries_that_are_already_loaded_are_brought_down_to_it(set_quota):
    code = f"{POOLS}\nfrom shardfit.parallel import pools\npools.usable_cores = lambda: 1\n"
    code += "import json\npools.limit_pools()\nprint(json.dumps(sizes()))"
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    found = json.loads(subprocess.check_output([sys.executable, "-c", code], env=env))
    assert found == {"arrow": 1, "blas": 1, "xla": 1}


def test_a_command_and_a_task_bring_their_own_process_down(server, tmp_path, monkeypatch):
    from shardfit import load_job, tasks
    from shardfit.cli import main

    asked, job = [], write_job(tmp_path, make_table())
    monkeypatch.setattr("shardfit.parallel.pools.pool_settings", lambda: asked.append(1) or {})
    assert (main(["check", str(job)]), len(asked)) == (0, 1)
    tasks.prepare(load_job(job))
    assert len(asked) == 2


@thorough
def test_more_workers_than_the_quota_give_the_same_trees(set_quota, tmp_path):
    free = trained(write_job(tmp_path / "free", make_table()))
    set_quota("100000 100000\n")
    limited = trained(write_job(tmp_path / "limited", make_table(), compute={"workers": 3}))
    assert (limited["parallel"]["workers"], limited["digest"]) == (3, free["digest"])
