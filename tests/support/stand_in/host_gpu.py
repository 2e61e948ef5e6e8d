"""The stand-in for a GPU: a CPU device, on which the host runs the CUDA kernels."""

from contextlib import contextmanager
from unittest.mock import patch

import jax

from shardfit.trees.kernels.cuda import CudaKernels


@contextmanager
def stand_in(count=1):
    """It does not start JAX, which a process must not do before it has joined its peers."""
    local_devices = jax.local_devices

    def with_gpus(backend=None):
        return local_devices(backend="cpu")[: count if backend == "gpu" else None]

    with (
        patch("jax.local_devices", with_gpus),
        patch.multiple(CudaKernels, library="cuda_on_host", platform="cpu"),
    ):
        yield
