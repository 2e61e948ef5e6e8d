"""shardfit serve"""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from shardfit.errors import InputError, ShardfitError, listing
from shardfit.job.loading import load_undated
from shardfit.job.prefect_server import connect, explaining_server_faults

_SECONDS_BETWEEN_LOOKS = 5


def serve(job_files: Sequence[str]) -> None:
    jobs = [load_undated(path) for path in job_files]
    if repeated := [name for name, n in Counter(job.name for job in jobs).items() if n > 1]:
        raise InputError(f"More than one job has the name {listing(repeated)}.")
    if not (api_url := connect()):
        raise ShardfitError(
            "Deployments need a Prefect server that stays up. "
            "Start `shardfit ui` in another terminal, or set PREFECT_API_URL."
        )

    import prefect

    from shardfit.flows.deploying import deployments_of

    deployments = [deployment for job in jobs for deployment in deployments_of(job)]
    for deployment in deployments:
        crons = [x.schedule for x in deployment.schedules or ()]
        when = f"at {crons[0].cron!r}, {crons[0].timezone}" if crons else "with no schedule"
        print(f"Serving {deployment.full_name}, {when}.", file=sys.stderr)
    print(f"The server is {api_url}. Start a run under Deployments in the UI.", file=sys.stderr)
    while True:
        try:
            with explaining_server_faults(api_url):
                # The schedules stay on, so a run that falls due in a restart is late, not lost.
                prefect.serve(*deployments, pause_on_shutdown=False, print_starting_message=False)
            return
        except Exception as error:  # Prefect gives up on its server after some minutes
            if _is_reachable() and "exceeded error threshold" not in repr(error):
                raise
        print(f"warning: The Prefect server at {api_url} is down. Waiting.", file=sys.stderr)
        while not _is_reachable():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        print("The server is back.", file=sys.stderr)


def _is_reachable() -> bool:
    with suppress(ShardfitError):
        return bool(connect())
    return False
