"""shardfit serve"""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardfit.cli.server import connect
from shardfit.errors import InputError, ShardfitError, listing
from shardfit.job.loading import load_job


def serve(job_files: Sequence[str]) -> None:
    jobs = [load_job(path) for path in job_files]
    if repeated := [name for name, n in Counter(job.name for job in jobs).items() if n > 1]:
        raise InputError(f"More than one job has the name {listing(repeated)}.")
    if not (api_url := connect()):
        raise ShardfitError(
            "Deployments need a Prefect server that stays up. "
            "Start `shardfit ui` in another terminal, or set PREFECT_API_URL."
        )

    import prefect
    from prefect.types.entrypoint import EntrypointType

    from shardfit.flows import train

    deployments: list[Any] = [
        train.to_deployment(
            job.name,
            parameters={"job": job.model_dump(mode="json")},
            concurrency_limit=1,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for job in jobs
    ]
    names = ", ".join(f"{train.name}/{job.name}" for job in jobs)
    print(
        f"Serving {names} on {api_url}. Start a run under Deployments in the UI.", file=sys.stderr
    )
    prefect.serve(*deployments, print_starting_message=False)
