"""What runs on a cluster's node, as a Ray actor: it starts one child, and passes on its words."""

import hashlib
import socket
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import shardfit
from shardfit.errors import ShardfitError
from shardfit.native import library_path
from shardfit.parallel.child import Child
from shardfit.parallel.watch import Message


class WorkerActor:
    def introduce(self) -> dict[str, Any]:
        import ray

        host, context = ray.util.get_node_ip_address(), ray.get_runtime_context()
        with socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]) as probe:
            port = probe.getsockname()[1]
        return {
            "host": host,
            "free_address": f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            "node": context.get_node_id(),
            "head": context.gcs_address,
            "software": software(),
        }

    def start(self, request: Message, env: dict[str, str]) -> None:
        self._child = Child(request, env)

    def poll(self) -> list[Message]:
        return self._child.poll()


@cache
def software() -> dict[str, str]:
    """All that must be the same on every node. Builds of the kernels differ in their bytes."""
    root, digest = Path(shardfit.__file__).parent, hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        if path.relative_to(root).parts[0] not in ("flows", "tasks"):  # no node runs those
            digest.update(path.read_bytes())
    kernels = "with" if library_path() else "without"
    own = f"{version('shardfit')} (source {digest.hexdigest()[:8]}, {kernels} native kernels)"
    return {"shardfit": own} | {name: version(name) for name in ("jax", "numpy", "pyarrow")}


def require_same_software(here: dict[str, str], there: dict[str, str], host: str) -> None:
    for name, own in here.items():
        if there.get(name) != own:
            raise ShardfitError(
                f"compute.cluster: the node {host} has {name} {there.get(name)}, but this run "
                f"has {own}. Install the same on every node."
            )
