"""Whole fits of boosted trees on one GPU, beside XGBoost's CUDA build; and on the machine's CPU."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from contenders import Trees, make_trainer
from gpu_shapes import SHAPES
from turns import auc_of, speed_of

Figures = Iterator[tuple[str, Any]]
Fit = Callable[[Any, Any], Any]  # from X and y to a model

DIGEST_ROWS, DIGEST_ROUNDS = 200_000, 3


def trainer(name: str, shape: str, rounds: int, **settings: Any) -> Any:
    trees = Trees(rounds, SHAPES[shape].depth, SHAPES[shape].leaves)
    return make_trainer(name, trees).set_params(**settings)


def ours(shape: str, rounds: int, device: str = "gpu") -> Any:
    """With `native`, a failed self-check is an error, and not a timing of the plain kernels."""
    return trainer("shardfit", shape, rounds, device=device, workers=1, kernels="native")


def has_cpus_digest(shape: str, X: Any, y: Any) -> bool:
    on_gpu, on_cpu = (ours(shape, DIGEST_ROUNDS, device).fit(X, y) for device in ("gpu", "cpu"))
    return on_gpu.digest_ == on_cpu.digest_


def digest(options: Namespace) -> Figures:
    table = SHAPES["categories"].table(min(options.rows, DIGEST_ROWS))
    yield "is_the_cpus", (is_same := has_cpus_digest("categories", *table))
    if not is_same:
        yield "failed", "the GPU grew other trees"


def gpu_peers(shape: str, is_array: bool, options: Namespace) -> dict[str, Fit]:
    """XGBoost bins a NumPy array on the CPU, and a CuPy one on the GPU. The copy is timed too."""
    if not find_spec("xgboost"):
        return {}
    if not (options.rehearse or import_module("xgboost").build_info()["USE_CUDA"]):
        return {}
    model = trainer("xgboost", shape, options.rounds, device="cpu" if options.rehearse else "cuda")
    peers = {"xgboost": model.fit}
    if is_array and find_spec("cupy") and not options.rehearse:
        peers["xgboost-cupy"] = lambda X, y: model.fit(import_module("cupy").asarray(X), y)
    return peers


def by_turns(fits: dict[str, Fit], X: Any, y: Any, n_test: int, repeats: int) -> dict[str, Any]:
    """From rows in the host's memory. Only a first fit compiles; the warm ones are interleaved."""
    train = X[n_test:], y[n_test:]

    def timed(name: str) -> tuple[float, Any]:
        started = time.perf_counter()
        model = fits[name](*train)
        return round(time.perf_counter() - started, 4), model

    figures: dict[str, Any] = {}
    for name in fits:
        seconds, model = timed(name)
        auc = round(auc_of(model, X[:n_test], y[:n_test]), 5)
        figures[name] = {"first_seconds": seconds, "auc": auc}
    turns = [{name: {"seconds": timed(name)[0]} for name in fits} for _ in range(repeats)]
    for name in fits:
        figures[name]["warm_seconds"] = statistics.median(x[name]["seconds"] for x in turns)
    peers = [name for name in fits if name != "shardfit"]
    speed = speed_of("shardfit", peers, turns) if peers else "not measured: no peer is installed"
    return {"rows": len(train[1]), "warm_speed": speed, **figures}


def table_of(shape: str, n_rows: int) -> tuple[Any, Any, int]:
    """With the number of test rows, which come first."""
    n_rows = max(round(n_rows * SHAPES[shape].share_of_rows), 1000)
    n_test = max(n_rows // 50, 500)
    return *SHAPES[shape].table(n_test + n_rows), n_test


def fits_on_gpu(shapes: list[str], options: Namespace) -> Figures:
    for shape in shapes:
        X, y, n_test = table_of(shape, options.rows)
        fits = {"shardfit": ours(shape, options.rounds).fit}
        fits |= gpu_peers(shape, isinstance(X, np.ndarray), options)
        yield shape, (figures := by_turns(fits, X, y, n_test, options.repeats))
        is_same = has_cpus_digest(shape, X[n_test:], y[n_test:])
        yield shape, figures | {"has_the_cpus_digest": is_same}
        if not is_same:
            yield "failed", f"the GPU grew other trees for {shape}"


def main_fit(options: Namespace) -> Figures:
    return fits_on_gpu(["numbers"], options)


def other_fits(options: Namespace) -> Figures:
    return fits_on_gpu([shape for shape in SHAPES if shape != "numbers"], options)


def cpu_fits(options: Namespace) -> Figures:
    """On all cores, with a tenth of the rows."""
    peers = [
        name
        for name in ("lightgbm", "lightgbm-quantised", "xgboost")
        if find_spec(name.partition("-")[0])
    ]
    for shape in ("numbers", "leaves"):
        fits = {"shardfit": ours(shape, options.rounds, "cpu").fit}
        fits |= {name: trainer(name, shape, options.rounds).fit for name in peers}
        yield shape, by_turns(fits, *table_of(shape, options.rows // 10), options.repeats)
