"""The stacks in infra/, as far as they go with no container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from helpers import background, free_port, is_alive, thorough, wait_for
from jobs_of_each_kind import write_job_of
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from ruamel.yaml import YAML

INFRA = Path(__file__).parents[2] / "infra"
PATH = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name, path=PATH)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def is_answering(url, **options):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, **options).is_success


def test_an_install_needs_a_python_that_builds_and_a_ray_that_asks_for_a_token():
    project = tomllib.loads((INFRA.parent / "pyproject.toml").read_text())["project"]
    pythons = SpecifierSet(project["requires-python"])
    assert list(pythons.filter(["3.10.9", "3.11.0", "3.14.9", "3.15.0"])) == ["3.11.0", "3.14.9"]
    extra = map(Requirement, project["optional-dependencies"]["ray"])
    (ray,) = (x for x in extra if x.name == "ray")
    assert list(ray.specifier.filter(["2.52.0", "2.60.9", "2.61.0"])) == ["2.61.0"]


def test_every_image_has_one_patch_version_of_python():
    text = (INFRA / "Dockerfile").read_text()
    assert re.search(r"^ARG BASE=python:3\.\d+\.\d+-", text, re.M)
    assert set(re.findall(r"^FROM (\S+)", text, re.M)) == {"${BASE}"}


def test_secrets_are_private_and_are_made_once(tmp_path):
    made = []
    for name in ("a", "a", "b"):
        output(sys.executable, INFRA / "new-secrets", tmp_path / name)
        made.append(set((tmp_path / name).read_text().splitlines()))
    assert made[0] == made[1]
    assert not made[0] & made[2]
    assert (tmp_path / "a").stat().st_mode & 0o077 == 0


@needs("docker-compose")
def test_compose_takes_the_file_only_with_secrets_and_publishes_on_loopback(tmp_path):
    config = ["docker-compose", "-f", INFRA / "compose.yaml", "--env-file", tmp_path / "env"]
    config += ["config", "--format", "json"]
    (tmp_path / "env").touch()
    assert "run infra/new-secrets" in subprocess.run(config, capture_output=True, text=True).stderr
    (tmp_path / "env").unlink()
    output(INFRA / "new-secrets", tmp_path / "env")
    services = json.loads(output(*config))["services"]
    assert [x["host_ip"] for s in services.values() for x in s.get("ports", [])] == [
        "127.0.0.1"
    ] * 2
    password = services["server"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"]
    assert password == services["worker"]["environment"]["PREFECT_API_AUTH_STRING"] != ""


@thorough
@needs("pg_config", "weed")
def test_the_local_stack_runs_a_job_on_its_worker_and_keeps_it_over_a_restart(tmp_path):
    port = free_port()
    api, env = f"http://127.0.0.1:{port}/api", os.environ | {"PATH": PATH, "PORT": str(port)}
    job = write_job_of("gbt", tmp_path, output="s3://shardfit/runs")
    deployment = {"name": "job", "entrypoint": "shardfit.flows.train"}
    deployment |= {"parameters": {"job": str(job)}, "work_pool": {"name": "shardfit"}}
    (tmp_path / "prefect.yaml").write_text(json.dumps({"pull": [], "deployments": [deployment]}))

    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)  # under root, PostgreSQL runs as another user

        def as_user(line):
            return output("bash", "-ec", f". {folder}/env; {line}", env=env, cwd=tmp_path)

        def is_up():
            assert stack.poll() is None
            log = Path(folder, "worker.log")
            return log.exists() and "started!" in log.read_text()

        with background([INFRA / "local-stack", "--dir", folder], env=env) as stack:
            wait_for(is_up, 400)
            assert httpx.post(f"{api}/flows/filter", trust_env=False).status_code == 401
            s3 = as_user("echo $AWS_ENDPOINT_URL").strip()
            assert httpx.get(f"{s3}/shardfit", trust_env=False).status_code == 403
            as_user("prefect --no-prompt deploy --all")
            as_user("prefect deployment run shardfit-train/job --watch")

            parts = psutil.Process(stack.pid).children(recursive=True)
            for pid_file in ("postgres/data/postmaster.pid", "cluster/s3.pid"):
                leader = psutil.Process(int(Path(folder, pid_file).read_text().split()[0]))
                parts += [leader, *leader.children(recursive=True)]
            pids = {part.pid for part in parts}
            sockets = [x for x in psutil.net_connections() if x.pid in pids]
            assert {x.laddr.ip.removeprefix("::ffff:") for x in sockets} == {"127.0.0.1"}
        assert not any(map(is_alive, parts))
        assert not list(Path(folder).rglob("prefect.db"))

        Path(folder, "worker.log").unlink()
        deaf = ["bash", "-c", 'trap "" INT; exec "$@"', "-"]  # as a script's & leaves a command
        with background([*deaf, INFRA / "local-stack", "--dir", folder], env=env) as stack:
            wait_for(is_up, 400)
            assert "COMPLETED" in as_user("COLUMNS=200 prefect flow-run ls")
            as_user("shardfit score s3://shardfit/runs/job train.csv --out scores.csv")
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 301


@pytest.fixture
def kubectl(tmp_path):
    """Of a real API server with no nodes, so it admits pods and starts none."""
    client, peer, port = (free_port() for _ in range(3))
    etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    url, token = f"https://127.0.0.1:{port}", os.urandom(16).hex()
    output("openssl", "genrsa", "-out", tmp_path / "accounts.key", "2048")
    (tmp_path / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "a", "cluster": {"server": url, "insecure-skip-tls-verify": True}}],
        "users": [{"name": "a", "user": {"token": token}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    servers = {
        "etcd": {
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": ".",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": url,
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
        },
    }

    def kubectl(*arguments, given=None):
        own = "--kubeconfig", tmp_path / "kubeconfig", "--cache-dir", tmp_path / "cache"
        strict = "--warnings-as-errors", "--namespace", "shardfit"
        return output("kubectl", *own, *strict, *arguments, input=given and json.dumps(given))

    with ExitStack() as running:
        for name, options in servers.items():
            command = [name, *(f"--{key}={value}" for key, value in options.items())]
            log = running.enter_context((tmp_path / f"{name}.log").open("w"))
            running.enter_context(background(command, cwd=tmp_path, stderr=log))
        wait_for(lambda: is_answering(f"{url}/readyz", verify=False))
        yield kubectl


@thorough
@needs("etcd", "kube-apiserver", "kubectl", "openssl")
def test_kubernetes_admits_the_manifests_and_the_pods_that_they_lead_to(kubectl, server, tmp_path):
    pytest.importorskip("prefect_kubernetes")
    # This stands in for KubeRay's definition, so only the cluster's pods are checked.
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "rayclusters.ray.io"},
        "spec": {
            "group": "ray.io",
            "scope": "Namespaced",
            "names": {"kind": "RayCluster", "plural": "rayclusters"},
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        },
    }
    kubectl("create", "-f", "-", given=definition)
    kubectl("wait", "--for=condition=established", "crd/rayclusters.ray.io")
    kubectl("apply", "-f", INFRA / "kubernetes/namespace.yaml")
    kubectl("apply", "--validate=strict", "-k", INFRA / "kubernetes")

    def admit(template):
        pod = {"apiVersion": "v1", "kind": "Pod", **template, "metadata": {"name": "pod"}}
        kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", given=pod)

    ray = json.loads(kubectl("get", "raycluster/shardfit", "-o", "json"))["spec"]
    for group in (ray["headGroupSpec"], *ray["workerGroupSpecs"]):
        admit(group["template"])

    # The real worker, with the rights, arguments and variables that its pod would have.
    config = json.loads((tmp_path / "kubeconfig").read_text())
    config["users"][0]["user"]["token"] = kubectl("create", "token", "worker").strip()
    (tmp_path / "worker-config").write_text(json.dumps(config))
    *_, worker = YAML(typ="safe").load_all(INFRA / "kubernetes/worker.yaml")
    (container,) = worker["spec"]["template"]["spec"]["containers"]
    env = os.environ | {x["name"]: x.get("value", "admin:HUSH") for x in container["env"]}
    env |= {"PATH": PATH, "PREFECT_API_URL": server, "KUBECONFIG": str(tmp_path / "worker-config")}
    arguments = [x.replace("/srv/pool", str(INFRA / "kubernetes")) for x in container["args"]]
    deployment = {"name": "job", "entrypoint": "shardfit.flows.train"}
    deployment |= {"parameters": {"job": "a.yaml"}, "work_pool": {"name": "shardfit-kubernetes"}}
    (tmp_path / "prefect.yaml").write_text(json.dumps({"pull": [], "deployments": [deployment]}))
    log = tmp_path / "worker.log"
    with (
        log.open("w") as file,
        background(container["command"] + arguments, env=env, stdout=file, stderr=file),
    ):
        wait_for(lambda: "started!" in log.read_text())
        output("prefect", "--no-prompt", "deploy", "--all", env=env, cwd=tmp_path)
        output("prefect", "deployment", "run", "shardfit-train/job", env=env)
        (job,) = wait_for(lambda: json.loads(kubectl("get", "jobs", "-o", "json"))["items"])
    assert "forbidden" not in log.read_text().lower()
    assert "HUSH" not in json.dumps(job)
    assert "flow-run execute" in " ".join(job["spec"]["template"]["spec"]["containers"][0]["args"])
    admit(job["spec"]["template"])
