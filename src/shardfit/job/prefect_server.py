"""Finds the Prefect server to run on. Prefect reads its settings on import, so this comes first."""

import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from shardfit.errors import ShardfitError, redacted

REPORTS_PATH = "/shardfit/reports"  # on the server of `shardfit ui`
server_was_lost = threading.Event()  # by a run of this process, which ended without it

# Defaults for the Prefect that the command line starts; the user's own settings win.
_DEFAULTS = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",  # 20 is too few on a busy machine
    "PREFECT_RUNNER_POLL_FREQUENCY": "2",
    # In memory, a restart would lose them, and Prefect ends a run whose lease is gone.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
        "prefect.server.concurrency.lease_storage.filesystem"
    ),
}


def address_file() -> Path:
    """Where `shardfit ui` leaves its API's address while it is up."""
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser() / "shardfit-ui"


def address_of_ui() -> str | None:
    with suppress(OSError):
        return address_file().read_text().strip()
    return None


def reports_folder() -> Path:
    return address_file().with_name("shardfit-reports")


def apply_defaults() -> None:
    for key, value in _DEFAULTS.items():
        os.environ.setdefault(key, value)


def is_up(api_url: str) -> bool:
    with suppress(httpx.HTTPError, httpx.InvalidURL):
        # `shardfit ui` speaks plain HTTP, so there is no need to load certificates, which is slow.
        trusts_none = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        health = httpx.get(f"{api_url}/health", timeout=10, trust_env=False, verify=trusts_none)
        return health.is_success
    return False


def running_ui() -> str | None:
    api_url = address_of_ui()
    return api_url if api_url and is_up(api_url) else None


def connect() -> str | None:
    """Points Prefect at a server and returns its address to show, or None for the embedded one.

    PREFECT_API_URL comes first, then `shardfit ui`, then the user's Prefect profile.
    """
    apply_defaults()
    if not os.environ.get("PREFECT_API_URL") and (api_url := running_ui()):
        os.environ["PREFECT_API_URL"] = api_url

    from prefect import get_client
    from prefect.settings import get_current_settings

    if api_url := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise ShardfitError(
                    f"The Prefect server at {api_url} cannot be reached: {error}. "
                    "Start it, or unset PREFECT_API_URL to run without one."
                )
    return redacted(api_url) if api_url else None


@contextmanager
def explaining_server_faults(api_url: str | None) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        server = f"The Prefect server at {api_url}" if api_url else "The temporary Prefect server"
        fault = "cannot be reached" if isinstance(error, httpx.TransportError) else "refused"
        raise ShardfitError(f"{server} {fault}: {error}".partition("\n")[0]) from None
