"""Choosing a device, on a machine that has no GPU."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from helpers import features_and_target, make_table, run_steps, thorough, write_job

from shardfit import GBTClassifier, InputError
from shardfit.job.loading import load_job
from shardfit.parallel import devices
from shardfit.parallel.compute import Compute
from shardfit.steps import train


def test_asking_an_estimator_for_a_gpu_says_what_to_install():
    with pytest.raises(InputError, match=r"no GPU.*pip install '\.\[cuda13\]'"):
        GBTClassifier(device="gpu").fit(*features_and_target("binary"))


def test_with_cuda_installed_the_advice_is_about_the_driver(monkeypatch):
    monkeypatch.setattr(devices, "_has_plugin", lambda: True)
    with pytest.raises(InputError, match=r"no GPU.*NVIDIA driver"):
        devices.gpus("gpu")
    assert devices.count_workers(Compute()) == 1  # as a child finds


def test_the_device_is_in_the_cache_key_only_as_the_number_of_voters(tmp_path, monkeypatch):
    job_file = write_job(tmp_path, make_table())
    binned = run_steps(job_file)

    def settings(*overrides):
        return train.plan(load_job(job_file, overrides), binned).settings

    with pytest.raises(InputError, match="no GPU"):  # before the cache is asked
        settings("compute.device=gpu")
    monkeypatch.setattr(devices, "_has_plugin", lambda: True)
    monkeypatch.setattr(devices, "run_in_child", lambda _function, _given, emit, _env: emit(8))
    assert settings("compute.device=gpu") == settings("compute.device=cpu") == settings()
    assert settings("model.parallel=voting")["compute.workers"] == 8
    assert settings("model.parallel=voting", "compute.device=cpu")["compute.workers"] == 1


EVERY_STEP = """
import sys
from shardfit.job.loading import load_job
from shardfit.steps.pipeline import Pipeline

Pipeline().run(load_job(sys.argv[1]))
"""


@thorough
def test_neither_the_steps_nor_a_child_on_the_cpu_start_jax_on_a_gpu(native, tmp_path):
    job_file = write_job(tmp_path, make_table(), compute={"device": "cpu"})
    trap = {"JAX_PLATFORMS": "absent"}  # a process that starts JAX on this fails
    subprocess.run([sys.executable, "-c", EVERY_STEP, job_file], env=os.environ | trap, check=True)


def modules_beyond(*packages):
    """The installed modules that these packages do not bring with them."""
    waiting, brought = list(packages), {"shardfit"}
    while waiting:
        for package in metadata.distributions(name=waiting.pop()):
            if package.name not in brought:
                brought.add(package.name)
                needs = (need for need in package.requires or () if "extra ==" not in need)
                waiting += [re.match(r"[\w.-]+", need)[0] for need in needs]
    owners = metadata.packages_distributions()
    return [module for module in owners if not brought & set(owners[module])]


def test_the_engines_and_the_gpu_checks_need_no_more_than_a_gpu_box_has():
    absent = modules_beyond("jax", "numpy", "pandas", "pyarrow", "scikit-learn", "pytest")
    assert {"prefect", "pydantic", "fsspec", "onnx", "hypothesis"} <= set(absent)
    code = (
        f"import sys; sys.modules.update(dict.fromkeys(set({absent}) - set(sys.modules)))\n"
        "import gpu, gpu_job, gpu_kernels, gpu_profiles, gpu_tests\n"
        "import test_cuda_kernels, test_gpu_fits; test_gpu_fits.on_cpu('stumps')"
    )
    folders = (
        str(Path(__file__).parents[2] / name)
        for name in ("tests/support", "tests/trees", "benchmarks")
    )
    path = {"PYTHONPATH": os.pathsep.join(folders)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | path, check=True)
