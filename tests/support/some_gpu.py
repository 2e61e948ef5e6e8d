"""Gives tests a GPU: a real one or else a stand-in, on which the host runs the CUDA kernels.

The tests that use it need nothing but the engines' packages, so `scripts/gpu-check` can run them.
"""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from stand_in.host_gpu import stand_in

from shardfit.native import library_path
from shardfit.parallel.devices import gpus

IS_REAL = bool(gpus("auto"))

thorough = pytest.mark.skipif(
    not os.environ.get("SHARDFIT_THOROUGH"), reason="slow; set SHARDFIT_THOROUGH=1"
)


@contextmanager
def some_gpu(stand_ins=1):
    """Yields the GPUs. Within the block, every fit takes its devices for GPUs."""
    if IS_REAL:
        yield gpus("gpu")
        return
    if library_path("cuda_on_host") is None:
        assert not shutil.which("c++"), "scripts/setup builds the CUDA kernels for the host"
        pytest.skip("there is no C++ compiler, so the host cannot run the CUDA kernels")
    with stand_in(stand_ins):
        yield gpus("gpu")


def gpu_environment():
    """The variables with which a new process, and its children, find a GPU."""
    paths = [] if IS_REAL else [str(Path(__file__).with_name("stand_in"))]
    paths += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {"PYTHONPATH": os.pathsep.join(paths)}


def open_ended_loops(text):
    """How many have any condition but a counter's being below a constant."""
    conditions = re.findall(r"cond \{\n(.*?)\} do \{", text, re.DOTALL)
    assert len(conditions) == text.count("stablehlo.while")
    steps = (re.findall(r"stablehlo\.(\w+)|call", condition) for condition in conditions)
    return sum(own != ["constant", "compare", "return"] for own in steps)
