"""A Ray cluster that asks for no token is never used in silence."""

import os
import subprocess
import sys

import pytest
from helpers import make_table, write_job

from shardfit import InputError
from shardfit.cli.check import check
from shardfit.parallel import cluster
from shardfit.parallel.compute import Compute, Launch


@pytest.mark.parametrize("old", ["2.9.3", "2.50.0", "2.60.1"])
def test_check_and_a_run_refuse_a_ray_that_is_open_by_default(tmp_path, monkeypatch, old):
    monkeypatch.setattr(cluster, "version", lambda _: old)
    job = write_job(tmp_path, make_table(), compute={"cluster": "127.0.0.1:1"})
    with pytest.raises(InputError, match=f"needs Ray 2.61 or later, and this is {old}"):
        check(str(job), [])
    with pytest.raises(InputError, match=r"needs Ray 2\.61"):
        cluster.count_workers(Compute(), Launch(cluster="127.0.0.1:1"))


@pytest.mark.parametrize("mode", [None, "token", "disabled", "DISABLED"])
def test_there_is_a_warning_just_when_ray_would_use_no_token(monkeypatch, caplog, mode):
    monkeypatch.setenv("RAY_AUTH_MODE", mode) if mode else monkeypatch.delenv("RAY_AUTH_MODE")
    code = "from ray import _raylet as x\n"
    code += "print(x.get_authentication_mode() != x.AuthenticationMode.TOKEN)"
    is_open = subprocess.check_output([sys.executable, "-c", code], env=os.environ) == b"True\n"
    assert is_open == (mode in ("disabled", "DISABLED"))
    cluster.require_ray()
    assert ("anyone who can reach compute.cluster" in caplog.text) == is_open
