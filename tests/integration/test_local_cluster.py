"""infra/local-cluster. Its S3 server is also put through an outage in test_s3.py."""

import os
import subprocess
import sys

import psutil
import pytest
from helpers import background, is_alive, thorough, wait_for
from servers import SCRIPT

pytestmark = thorough


def family(folder, *parts):
    keepers = [psutil.Process(int((folder / f"{part}.pid").read_text())) for part in parts]
    return [process for keeper in keepers for process in keeper.children(recursive=True)]


def test_a_node_dies_with_its_actors_and_comes_back(ray_cluster):
    import ray

    @ray.remote(resources={"node1": 1})
    class Actor:
        def keys(self):
            return [name for name in os.environ if name.startswith("AWS_") and "KEY" in name]

    with ray.init(address=ray_cluster.address):
        assert ray.cluster_resources()["CPU"] == 4
        actor = Actor.remote()
        assert ray.get(actor.keys.remote()) == []
        with ray_cluster.down("node1"), pytest.raises(ray.exceptions.RayActorError):
            ray.get(actor.keys.remote(), timeout=120)
        assert ray.get(Actor.remote().keys.remote(), timeout=120) == []


def test_everything_listens_on_loopback_and_ends_with_its_owner(s3, tmp_path):
    with background(["sleep", "600"]) as owner:
        command = [sys.executable, SCRIPT, "start", tmp_path, "--owner", str(owner.pid)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        processes = family(tmp_path, "s3", "head", "node1", "node2")
        pids = {process.pid for process in processes}
        sockets = [x for x in psutil.net_connections() if x.pid in pids]
        hosts = {
            end.ip.removeprefix("::ffff:") for x in sockets for end in (x.laddr, x.raddr) if end
        }
        assert hosts == {"127.0.0.1"}
    wait_for(lambda: not any(map(is_alive, processes)))
