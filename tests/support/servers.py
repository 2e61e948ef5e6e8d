"""Real servers that tests may stop: Prefect's, and the S3 and Ray of infra/local-cluster."""

import os
import secrets
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from helpers import background, free_port, shardfit_command, wait_for

from shardfit.job.prefect_server import is_up

SCRIPT = Path(__file__).parents[2] / "infra" / "local-cluster"


class LocalCluster:
    """`variables` lead to it. It ends with this process, however that ends."""

    def __init__(self, folder, part):
        self.folder, self.part = folder, part
        self.variables = self.start()

    def start(self, part=None, *options):
        """Also brings back what was stopped, on the same ports and with the same data."""
        printed = self._script("start", part, "--owner", str(os.getpid()), *options)
        return dict(shlex.split(line)[1].split("=", 1) for line in printed.splitlines())

    def stop(self, part=None):
        """Kills it. A part of a Ray cluster is `head`, `node1` or `node2`."""
        self._script("stop", part)

    @contextmanager
    def down(self, part=None):
        self.stop(part)
        try:
            yield
        finally:
            self.start(part)

    def _script(self, action, part, *options):
        command = [sys.executable, SCRIPT, action, self.folder, part or self.part, *options]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


class S3Server(LocalCluster):
    def __init__(self, folder):
        super().__init__(folder, "s3")
        self.endpoint = self.variables["AWS_ENDPOINT_URL"]
        self.key = self.variables["AWS_ACCESS_KEY_ID"]
        self.secret = self.variables["AWS_SECRET_ACCESS_KEY"]

    def new_folder(self):
        return f"s3://shardfit/{secrets.token_hex(4)}"


class RayCluster(LocalCluster):
    """A head with no CPUs, and two nodes with two each. Each has a resource of its own name."""

    def __init__(self, folder):
        super().__init__(folder, "ray")
        self.address = self.variables.pop("RAY_ADDRESS")  # which only a job should name


class PrefectServer(ExitStack):
    """A `shardfit ui` with its own home, since the other tests share theirs. `env` leads to it."""

    def __init__(self, folder):
        super().__init__()
        self._port = free_port()
        self.api = f"http://127.0.0.1:{self._port}/api"
        self.env = os.environ | {"PREFECT_HOME": str(folder), "PREFECT_API_URL": self.api}
        self.start()

    def start(self):
        command = shardfit_command("ui", "--port", self._port)
        self._ui = self.enter_context(background(command, env=self.env))
        wait_for(lambda: is_up(self.api))

    def freeze(self):
        (server,) = psutil.Process(self._ui.pid).children()
        server.suspend()
        self.callback(server.resume)

    def kill(self):
        (server,) = psutil.Process(self._ui.pid).children()
        server.kill()
        self._ui.wait(60)
