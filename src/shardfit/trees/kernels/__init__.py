"""The loops over rows and bins. Each has a plain JAX version and a native twin, equal to the bit.

`plain.py` says what each does, and `shardfit.trees.records` describes the arrays. In a batch of
nodes, an empty segment or a slot of -1 is not in use. A matrix is by row, unless its name says not.
"""

import logging
from collections.abc import Sequence
from typing import Any

from shardfit.errors import InputError
from shardfit.native import library_path, use_native
from shardfit.parallel import peers
from shardfit.trees.kernels.cuda import CudaKernels
from shardfit.trees.kernels.cuda_check import fault_of
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.kernels.plain import PlainKernels

log = logging.getLogger(__name__)

Kernels = PlainKernels | NativeKernels  # CudaKernels are PlainKernels too


def choose_kernels(choice: str, platform: str, threads: int) -> Kernels:
    return NativeKernels(threads) if use_native(choice, platform) else PlainKernels()


def choose_gpu_kernels(choice: str, own_devices: Sequence[Any]) -> PlainKernels:
    """On a cluster, every process calls this, and all take the same kernels."""
    if choice == "plain":
        return PlainKernels()
    faults = peers.gather(_first_fault(own_devices))
    if not any(faults):
        return CudaKernels()
    rank, fault = next((rank, fault) for rank, fault in enumerate(faults) if fault)
    fault = f"on worker {rank}, {fault}" if len(faults) > 1 else fault
    if choice == "native":
        raise InputError(f"kernels is 'native', but {fault}")
    log.warning("Taking the plain kernels, which are far slower, because %s", fault)
    return PlainKernels()


def _first_fault(devices: Sequence[Any]) -> str | None:
    if library_path(CudaKernels.library) is None:
        return (
            "shardfit was installed without its CUDA kernels. "
            "Put nvcc on the PATH and reinstall shardfit to get them."
        )
    return next(filter(None, (fault_of(CudaKernels(), device) for device in devices)), None)
