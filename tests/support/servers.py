"""The real S3 server and Ray cluster of infra/local-cluster, as tests handle them."""

import os
import secrets
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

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
