"""Finds GPUs. Asking JAX starts it on every one, so a process that does not train asks a child."""

import os
from importlib.util import find_spec
from typing import Any

from shardfit.errors import InputError
from shardfit.parallel.child import run_in_child
from shardfit.parallel.compute import Compute, Device
from shardfit.parallel.watch import Emit


def gpus(device: Device) -> list[Any]:
    """Those that this process is to train on."""
    if device == "cpu":
        return []
    import jax

    try:
        return list(jax.local_devices(backend="gpu"))
    except RuntimeError as error:
        if device == "gpu":
            raise _no_gpu(error) from None
        return []


def fits_here(compute: Compute) -> bool:
    """Whether JAX started this process with the devices that a fit asks for."""
    import jax

    return bool(gpus(compute.device)) or (compute.workers or 1) <= jax.local_device_count("cpu")


def require_device(device: Device) -> None:
    """Fails if a GPU is asked for, and it is plain without starting JAX that there is none."""
    if device == "gpu" and not _has_plugin():
        raise _no_gpu()


def count_workers(compute: Compute, on_cpu: int = 1) -> int:
    """That a child process would train with."""
    if compute.workers or compute.device == "cpu" or not _has_plugin():
        return compute.workers or on_cpu
    counts: list[int] = []
    run_in_child(_count_gpus, {"device": compute.device}, counts.append, child_settings(compute))
    return counts[0] or on_cpu


def child_settings(compute: Compute) -> dict[str, str]:
    """The environment that gives a child process its devices."""
    settings = {"JAX_NUM_CPU_DEVICES": str(compute.workers or 1)}
    if compute.device == "cpu":
        return settings | {"JAX_PLATFORMS": "cpu"}
    # JAX would take three quarters of each GPU at once, and leave no room for a second job.
    key = "XLA_PYTHON_CLIENT_PREALLOCATE"
    return settings | {key: os.environ.get(key, "false")}


def _count_gpus(emit: Emit, device: Device) -> None:
    emit(len(gpus(device)))


def _has_plugin() -> bool:
    return find_spec("jax_plugins") is not None


def _no_gpu(cause: Exception | None = None) -> InputError:
    if cause is None or not _has_plugin():
        advice = "For CUDA, run in shardfit's clone: pip install '.[cuda13]' (or [cuda12])."
    else:
        advice = f"Check the NVIDIA driver, CUDA_VISIBLE_DEVICES and JAX_PLATFORMS. ({cause})"
    return InputError(f"device is 'gpu', but JAX finds no GPU. {advice}")
