"""Times contenders side by side: each fit in a fresh process, and each ratio within one turn."""

import gc
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sklearn.metrics import roc_auc_score

Turn = dict[str, dict[str, Any]]  # each contender's figures


def all_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()


def timed_fit(model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> dict[str, Any]:
    gc.collect()  # or the imports' garbage is charged to whichever fit happens to trigger it
    started = time.perf_counter()
    model.fit(X, y)
    seconds, peak = time.perf_counter() - started, peak_megabytes()
    return {"seconds": seconds, "peak_mb": peak, "auc": auc_of(model, X_test, y_test)}


def auc_of(model: Any, X: Any, y: Any) -> float:
    scores = model.predict_proba(X)
    return roc_auc_score(y, scores[:, 1] if scores.shape[1] == 2 else scores, multi_class="ovr")


def peak_megabytes() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, getrusage would count the parent's peak as this process's own.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def take_turns(
    names: Sequence[str], repeats: int, *arguments: str, limit: float | None = None, **env: str
) -> list[Turn]:
    """Runs this script again, with `--fit NAME` and the arguments, and reads the JSON it prints.

    A process that is stopped at the limit counts as taking just that long.
    """
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"} | env

    def fit(name: str) -> dict[str, Any]:
        command = [sys.executable, *sys.argv, "--fit", name, *arguments]
        try:
            result = json.loads(subprocess.check_output(command, env=env, timeout=limit))
        except subprocess.TimeoutExpired:
            result = {"seconds": limit}
        print(f"{name}: {result['seconds']:.2f} s", file=sys.stderr)
        return result

    orders = ([*names[at % len(names) :], *names[: at % len(names)]] for at in range(repeats))
    return [{name: fit(name) for name in order} for order in orders]


def timed_by(key: str, turns: list[Turn]) -> list[Turn]:
    """The turns, with another of their times as `seconds`."""
    return [{name: {"seconds": own[key]} for name, own in turn.items()} for turn in turns]


def seconds_of(name: str, turns: list[Turn]) -> str:
    seconds = [turn[name]["seconds"] for turn in turns]
    form = ".2f" if max(seconds) < 10 else ".1f"
    return f"{statistics.median(seconds):{form}} s ({min(seconds):{form}} to {max(seconds):{form}})"


def speed_of(name: str, rivals: Sequence[str], turns: list[Turn]) -> str:
    """Against the fastest rival of each turn."""
    ratios = [
        min(turn[rival]["seconds"] for rival in rivals) / turn[name]["seconds"] for turn in turns
    ]
    spread = f"{min(ratios):.2f}x to {max(ratios):.2f}x over {len(turns)} turns"
    return f"{statistics.median(ratios):.2f}x ({spread})"
