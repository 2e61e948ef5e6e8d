"""Keeps other libraries' thread pools within a container's CPU quota, which they do not read."""

import os

from shardfit.parallel.compute import usable_cores

# Arrow, BLAS and OpenMP size their pools by the first, and XLA by the second.
_VARIABLES = "OMP_NUM_THREADS", "PJRT_NPROC"


def pool_settings() -> dict[str, str]:
    """For the environment of a new process. What the user has set stays."""
    if not hasattr(os, "sched_getaffinity"):
        return {}
    cores = usable_cores()
    is_limited = cores < len(os.sched_getaffinity(0))
    return {name: str(cores) for name in _VARIABLES if is_limited and name not in os.environ}


def limit_pools() -> None:
    """For this process, in which some of the libraries may have made their pools already."""
    os.environ.update(settings := pool_settings())
    if "OMP_NUM_THREADS" in settings:
        import pyarrow as pa
        from threadpoolctl import ThreadpoolController

        pa.set_cpu_count(min(pa.cpu_count(), cores := usable_cores()))
        for library in ThreadpoolController().lib_controllers:
            library.set_num_threads(min(library.num_threads, cores))
