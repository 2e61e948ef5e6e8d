"""How much of the machine a fit uses. None of it changes the model."""

import os
from dataclasses import dataclass
from typing import Literal

from shardfit.parameters import parameter


@dataclass(kw_only=True, eq=False, repr=False)
class Compute:
    workers: int | None = parameter(
        None,
        "Shards that train side by side; may exceed the cores. "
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
        "auto", "C++ kernels (`native`) or JAX ones (`plain`). `auto` takes native ones on CPU."
    )


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
