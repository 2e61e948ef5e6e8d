"""How much of the machine a fit uses. None of it changes the model."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from shardfit.parameters import parameter

Device = Literal["auto", "cpu", "gpu"]


@dataclass(kw_only=True, eq=False, repr=False)
class Compute:
    device: Device = parameter(
        "auto",
        "Where to train. `auto` takes the GPUs that JAX can use, unless the CPU would have "
        "grown the trees before they had compiled.",
    )
    workers: int | None = parameter(
        None,
        "Shards that train side by side; may exceed the cores, but a GPU takes only one. "
        "By default one for each GPU or, on CPU, one whose kernels use every core.",
        ge=1,
        le=256,
    )
    threads: int | None = parameter(
        None,
        "Threads for each worker's native kernels. By default the workers share out every core.",
        ge=1,
        le=4096,
    )
    kernels: Literal["auto", "native", "plain"] = parameter(
        "auto",
        "C++ or CUDA kernels (`native`), or JAX ones (`plain`). "
        "`auto` takes native ones if the install has them.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class Launch:
    """Where a job's workers run, and how it gets over losing one."""

    cluster: str | None = parameter(
        None,
        "A Ray cluster to run on: `HOST:PORT` of its head or `auto`, from a machine in it; "
        "or `ray://HOST:PORT`, from outside.",
    )
    cluster_wait: float = parameter(
        60.0, "Seconds to wait for a cluster that is unreachable or too small.", gt=0
    )
    min_workers: int | None = parameter(
        None,
        "The fewest workers that trees go on with, if the cluster has no room for `workers`. "
        "By default all of `workers` or, if that is not set, one.",
        ge=1,
        le=256,
    )
    deadline: float | None = parameter(
        None,
        "Seconds with no progress after which the workers are started again; loading and "
        "compiling must fit in it. By default 120 for a frozen process and, on a cluster, 1,800.",
        ge=1,
    )
    checkpoint_every: float | None = parameter(
        None,
        "Seconds between checkpoints. By default 10, or more where they would cost over 2%.",
        ge=0,
    )


class Forecast(NamedTuple):
    """Of a fit that gives the same model on either device."""

    core_seconds: float  # on one core, with the native kernels
    gpu_compile_seconds: float


def usable_cores() -> int:
    """Those that this process may run on, or a container's CPU quota if that is less."""
    from joblib import cpu_count  # slow to import

    return cpu_count()
