"""Whole fits of boosted trees on one GPU: against XGBoost's CUDA build, and under the profiler."""

import statistics
import tempfile
import time
from argparse import Namespace
from collections import Counter
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import tables
from sklearn.metrics import roc_auc_score
from turns import speed_of, take_turns, timed_by

from shardfit import GBTClassifier
from shardfit.trees.kernels import choose_gpu_kernels

BINS, DEPTH = 255, 8


@cache
def table(n_rows: int) -> tuple[Any, Any, int]:
    """With the number of test rows, which come first."""
    n_test = n_rows // 50
    return *tables.dense(n_test + n_rows), n_test


def peers(options: Namespace) -> list[str]:
    """XGBoost bins a NumPy array on the CPU, and a CuPy one on the GPU."""
    if not find_spec("xgboost"):
        return []
    import xgboost

    if not (options.rehearse or xgboost.build_info()["USE_CUDA"]):
        return []
    return ["xgboost", "xgboost-cupy"] if find_spec("cupy") else ["xgboost"]


def trainer(name: str, rounds: int, options: Namespace) -> Any:
    shared = {"learning_rate": 0.1, "max_depth": DEPTH}
    if name == "shardfit":
        return GBTClassifier(rounds=rounds, max_bins=BINS, device="gpu", workers=1, **shared)
    from xgboost import XGBClassifier

    device = "cpu" if options.rehearse else "cuda"
    return XGBClassifier(n_estimators=rounds, max_bin=BINS, device=device, **shared)


def one_fit(options: Namespace, name: str, folder: str) -> dict[str, Any]:
    """In a fresh process, from rows in the host's memory. Only the first fit compiles."""
    X, y = tables.load(Path(folder), "train")
    X_test, y_test = tables.load(Path(folder), "test")
    moved = import_module("cupy").asarray if name.endswith("cupy") else lambda rows: rows

    def timed(rounds: int) -> tuple[float, Any]:
        model, started = trainer(name, rounds, options), time.perf_counter()
        model.fit(moved(X), y)
        return time.perf_counter() - started, model

    (first, model), (second, _), (one_round, _) = map(timed, [options.rounds] * 2 + [1])
    return {
        "seconds": first,
        "second_fit_seconds": second,
        "round_ms": 1000 * (second - one_round) / max(options.rounds - 1, 1),
        "auc": roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]),
        "digest": getattr(model, "digest_", None),
    }


def fits(options: Namespace) -> dict[str, Any]:
    rivals = peers(options)
    with tempfile.TemporaryDirectory() as scratch:
        tables.save(Path(scratch), *table(options.rows))
        turns = take_turns(["shardfit", *rivals], options.repeats, scratch)

    times = "seconds", "second_fit_seconds", "round_ms"
    figures: dict[str, Any] = {
        name: {key: statistics.median(turn[name][key] for turn in turns) for key in (*times, "auc")}
        for name in turns[0]
    }
    figures["kernels"] = str(choose_gpu_kernels("auto", jax.local_devices(backend="gpu")[:1]))
    figures["speed_against_xgboost"] = "not measured: there is no XGBoost with CUDA"
    if rivals:
        figures["speed_against_xgboost"] = {
            key: speed_of("shardfit", rivals, timed_by(key, turns)) for key in times
        }
    return figures | {"turns": turns}


def profile(options: Namespace) -> dict[str, Any]:
    """The microseconds that a round spends in each kernel, XLA's own among them."""
    (X, y, n_test), rounds = table(options.rows), min(options.rounds, 20)
    model = trainer("shardfit", rounds, options).fit(X[n_test:], y[n_test:])
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch):
            model.fit(X[n_test:], y[n_test:])
        (path,) = Path(scratch).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(path)).planes

    plane_name, line_name = ("CPU", "XLA") if options.rehearse else ("GPU", "Stream")
    spent: Counter[str] = Counter()
    for line in (line for plane in planes if plane_name in plane.name for line in plane.lines):
        for event in line.events if line_name in line.name else ():
            spent[event.name] += event.duration_ns / 1000 / rounds
    if not spent:
        raise RuntimeError("The profiler saw no kernels. It needs CUPTI, and leave to use it.")
    longest = {name: round(time, 1) for name, time in spent.most_common(20)}
    return {"round_us": round(spent.total(), 1), "longest_us": longest}
