"""Runs the tests that take a GPU, the thorough ones too. A new engine's match these names."""

import os
import subprocess
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from gpu_trees import Figures

TESTS = Path(__file__).parents[1] / "tests"


def run(options: Namespace) -> Figures:
    """Side by side, as most of their time goes on compiling."""
    files = [*TESTS.rglob("test_cuda_*.py"), *TESTS.rglob("test_gpu_*.py")]
    with ThreadPoolExecutor(len(files)) as pool:
        for done in as_completed(pool.submit(run_file, file) for file in files):
            file, ended = done.result()
            yield file.name, ended.stdout.splitlines()[-1]
            if ended.returncode:
                print(ended.stdout[-4000:], file=sys.stderr)
                yield "failed", f"see the log for {file.name}"


def run_file(file: Path) -> tuple[Path, subprocess.CompletedProcess[str]]:
    command = [sys.executable, "-m", "pytest", "--noconftest", "-q", "--tb=short", file]
    env = os.environ | {"SHARDFIT_THOROUGH": "1"}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return file, subprocess.run(command, env=env, text=True, **output)
