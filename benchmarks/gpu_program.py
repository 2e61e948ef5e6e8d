"""Compiles boosting for an H100, with no GPU, and counts what a tree would launch there.

It needs nvcc's toolkit, and JAX's CUDA plugin. If the plugin is not installed, it is downloaded
once into build/, where it cannot change what the other benchmarks and the tests see.
"""

import argparse
import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
from gpu_shapes import SHAPES
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardfit import GBTClassifier
from shardfit.native import library_path
from shardfit.parallel.collectives import AXIS
from shardfit.parallel.workers import engine_settings
from shardfit.trees.kernels.cuda import CudaKernels
from shardfit.trees.kernels.native import NativeKernels
from shardfit.trees.training import session

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests" / "support"))

from some_gpu import some_gpu  # noqa: E402

PLUGIN = ROOT / "build" / f"jax-cuda13-{version('jaxlib')}"
ROWS = 200_000
USUAL_SHAPES = "numbers", "categories", "leaves", "sparse"

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98
  device_memory_size: 84978434048 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""

# These only name a buffer or a part of one. Every other instruction is at least one launch.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}


def fit(name: str, rounds: int) -> None:
    shape = SHAPES[name]
    model = GBTClassifier(
        rounds=rounds, max_depth=shape.depth, max_leaves=shape.leaves, device="gpu"
    )
    with some_gpu():
        model.fit(*shape.table(ROWS))


def program_of(name: str) -> tuple[Any, Any]:
    """What a worker on a GPU would run for this fit, and its arguments."""
    caught = []

    def catch(_workers: Any, per_worker: Any) -> Any:
        def call(*arguments: Any) -> None:
            caught.append((per_worker, arguments))
            raise InterruptedError

        return call

    with patch.object(session, "_compiled", catch), suppress(InterruptedError):
        fit(name, rounds=1)
    return caught[0]


def compiled_for_h100(per_worker: Any, arguments: Any) -> Any:
    """As `Workers.program` does it, though `pmap` takes only a device that is there."""
    card = topologies.get_topology_desc("card", "cuda", target_config=H100, topology="1x1x1")
    mesh, own, shared = Mesh(np.array(card.devices), (AXIS,)), PartitionSpec(AXIS), PartitionSpec()

    def on_worker(state: Any, data: Any, request: Any) -> Any:
        results = per_worker(*jax.tree.map(lambda x: x[0], (state, data)), request)
        return jax.tree.map(lambda x: x[None], results)

    def described(arrays: Any, spec: PartitionSpec) -> Any:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arrays
        )

    specs = own, own, shared
    mapped = jax.shard_map(on_worker, mesh=mesh, in_specs=specs, out_specs=own, check_vma=False)
    with engine_settings():
        return jax.jit(mapped).trace(*map(described, arguments, specs)).lower().compile()


def operations_of_round(text: str, steps: float) -> float:
    """In the compiled program's loop over rounds. A loop of unknown length turns `steps` times."""
    computations = dict(re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", text, re.M | re.S))

    def count(name: str) -> float:
        return sum(map(of_instruction, computations[name].splitlines()))

    def of_instruction(line: str) -> float:
        kind = re.search(r" ([a-z][\w-]*)\(", line)[1]
        if kind == "call":
            return count(re.search(r"to_apply=%([\w.-]+)", line)[1])
        if kind != "while":
            return kind not in FREE
        if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
            return int(known[1]) * count(part(line, "body"))
        return steps * (count(part(line, "body")) + count(part(line, "condition")))

    def part(loop: str, which: str) -> str:
        return re.search(rf"{which}=%([\w.-]+)", loop)[1]

    (rounds,) = (line for line in text.partition("\nENTRY ")[2].splitlines() if " while(" in line)
    return count(part(rounds, "body")) + count(part(rounds, "condition"))


def steps_of_tree(name: str, rounds: int) -> float:
    """The mean in a real fit with a GPU's plan, on the CPU's kernels. A step moves rows once."""
    steps, native = [], NativeKernels(threads=1)

    def partition(_: Any, *arguments: Any) -> Any:
        jax.debug.callback(lambda: steps.append(1))
        return native.partition(*arguments)

    twins = {kernel: getattr(native, kernel) for kernel in ("histogram", "subtract", "search")}
    with patch.multiple(CudaKernels, partition=partition, **twins):
        fit(name, rounds)
    return len(steps) / rounds


def cpu_seconds() -> float:
    """With those of ptxas, which XLA starts."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(name: str, rounds: int, save: Path | None) -> dict[str, Any]:
    per_worker, arguments = program_of(name)
    started = cpu_seconds()
    compiled = compiled_for_h100(per_worker, arguments)
    seconds, text = cpu_seconds() - started, compiled.as_text()
    if save:
        save.mkdir(parents=True, exist_ok=True)
        (save / f"{name}.hlo").write_text(text)
    if not rounds:
        return {"seconds": seconds}
    steps = per_worker.plan.n_steps or steps_of_tree(name, rounds)
    n_trees = arguments[0]["train"].shape[1]
    return {
        "seconds": seconds,
        "operations": round(operations_of_round(text, steps) / n_trees),
        "steps": round(steps, 1),
        "asks_host_each_step": per_worker.plan.n_steps is None,
        "scratch_mb": round(compiled.memory_analysis().temp_size_in_bytes / 1e6),
    }


def install_plugin() -> None:
    if not (find_spec("jax_cuda13_plugin") or PLUGIN.exists()):
        wheels = [f"jax-cuda13-{part}=={version('jaxlib')}" for part in ("plugin", "pjrt")]
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*install, PLUGIN, *wheels], stdout=sys.stderr, check=True)


def environment() -> dict[str, str]:
    """For a process that compiles for a GPU, and runs on the CPU."""
    paths = os.environ.get("PYTHONPATH"), None if find_spec("jax_cuda13_plugin") else str(PLUGIN)
    dry_run = ["nvcc", "--dryrun", "-E", "-x", "cu", os.devnull]
    toolkit = re.search(r"TOP=(.*)", subprocess.run(dry_run, capture_output=True, text=True).stderr)
    return os.environ | {
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={toolkit[1]} --xla_gpu_autotune_level=0",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=USUAL_SHAPES)
    parser.add_argument("--repeats", type=int, default=3, help="interleaved; it gives the median")
    parser.add_argument(
        "--rounds", type=int, default=100, help="of the fit that counts steps, where they vary"
    )
    parser.add_argument("--save", type=Path, help="a folder for the compiled programs, as text")
    parser.add_argument("--install", action="store_true", help="only download the plugin")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(measure(options.measure, options.rounds, options.save)))
    if not (shutil.which("nvcc") and library_path("cuda") and library_path("cuda_on_host")):
        parser.error("This needs nvcc on the PATH, and the kernels that scripts/setup then builds.")
    install_plugin()
    if options.install:
        return None

    def in_fresh_process(name: str, rounds: int) -> dict[str, Any]:
        command = [sys.executable, *sys.argv, "--measure", name, "--rounds", str(rounds)]
        return json.loads(subprocess.check_output(command, env=environment()))

    turns = [
        {name: in_fresh_process(name, 0 if turn else options.rounds) for name in options.only}
        for turn in range(options.repeats)
    ]
    figures = {
        name: own | {"seconds": round(statistics.median(x[name]["seconds"] for x in turns), 2)}
        for name, own in turns[0].items()
    }
    if options.json:
        return print(json.dumps(figures))
    for name, own in figures.items():
        print(f"{name}:", ", ".join(f"{key} {value}" for key, value in own.items()))
    return None


if __name__ == "__main__":
    main()
