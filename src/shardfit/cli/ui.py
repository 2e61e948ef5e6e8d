"""shardfit ui"""

import os
import signal
import socket
import subprocess
import sys
import time
from typing import NoReturn

from shardfit.errors import InputError, ShardfitError
from shardfit.job.prefect_server import address_file, apply_defaults, is_up, running_ui


def ui(port: int) -> None:
    if api_url := running_ui():
        raise ShardfitError(f"`shardfit ui` is already up at {api_url.removesuffix('/api')}.")
    _require_free(port)
    address_file().unlink(missing_ok=True)  # left by one that was killed
    apply_defaults()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-P", "-m", "shardfit.cli.ui_server", str(port)]
    print("Starting a Prefect server, which takes some 15 s.", file=sys.stderr)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, _interrupt)

    server = subprocess.Popen(
        command,
        env=os.environ | {"PREFECT_API_URL": f"{url}/api"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    try:
        while server.poll() is None and not is_up(f"{url}/api"):
            time.sleep(0.3)
        if server.poll() is None:
            address_file().parent.mkdir(parents=True, exist_ok=True)
            address_file().write_text(f"{url}/api\n")
            print(f"The UI is at {url}. Runs use it until you press Ctrl-C.", file=sys.stderr)
        raise ShardfitError(f"The Prefect server ended with status {server.wait()}.")
    except KeyboardInterrupt:
        print("Stopping the Prefect server.", file=sys.stderr)
    finally:
        address_file().unlink(missing_ok=True)
        server.terminate()
        try:
            server.wait(timeout=20)
        except subprocess.TimeoutExpired:
            server.kill()


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port or -1)).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Port {port} cannot be used: {error}. Choose another with --port."
        ) from None


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt
