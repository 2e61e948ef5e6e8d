"""Times nets against scikit-learn's MLP: python benchmarks/nets.py [--rows N] [--repeats N]

Each contender runs in a fresh process on all cores, with Adam, ReLU and float32 rows.
"""

import argparse
import json
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tables
from sklearn.exceptions import ConvergenceWarning
from turns import seconds_of, speed_of, take_turns, timed_by, timed_fit

HIDDEN, FEATURES = (100, 50), 100
OURS, BAGGED, PEER = "shardfit", "shardfit, 5 bags", "scikit-learn"
TIMES = {"epoch_seconds": "an epoch", "seconds": "a first fit"}


def trainer(name: str, epochs: int, batch_size: int, **compute: Any) -> Any:
    """Every row trains for every epoch."""
    if name == PEER:
        from sklearn.neural_network import MLPClassifier

        warnings.simplefilter("ignore", ConvergenceWarning)
        return MLPClassifier(HIDDEN, batch_size=batch_size, max_iter=epochs, random_state=0)
    from shardfit import NetClassifier

    shared = {"hidden": HIDDEN, "batch_size": batch_size, "epochs": epochs, "early_stopping": 0}
    return NetClassifier(bags=5 if name == BAGGED else 1, **shared, **compute)


def timed_epochs(make: Callable[[int], Any], epochs: int, folder: Path) -> dict[str, Any]:
    """A first fit, which compiles; then two more, whose difference is that of their epochs."""
    train, test = tables.load(folder, "train"), tables.load(folder, "test")

    def seconds(model: Any) -> float:
        started = time.perf_counter()
        model.fit(*train)
        return time.perf_counter() - started

    first = timed_fit(make(epochs), *train, *test)
    more = 3 * epochs  # enough to drown the noise in the fits' set-up
    return first | {"epoch_seconds": (seconds(make(1 + more)) - seconds(make(1))) / more}


def save_table(folder: str, n_rows: int) -> None:
    tables.save(Path(folder), *tables.dense(n_rows + n_rows // 10, FEATURES), n_rows // 10)


def report(turns: list[Any]) -> None:
    print(f"| trainer | {' | '.join(TIMES.values())} | AUC | peak memory |\n|---|---|---|---|---|")
    for name, figures in turns[0].items():
        times = " | ".join(seconds_of(name, timed_by(key, turns)) for key in TIMES)
        print(f"| {name} | {times} | {figures['auc']:.4f} | {figures['peak_mb']:,.0f} MB |")
    for key, what in TIMES.items():
        timed = timed_by(key, turns)
        print(f"\nThe speed of {what}, against scikit-learn: {speed_of(OURS, [PEER], timed)}.")
        print(f"Its cost with five bags, against one: {speed_of(OURS, [BAGGED], timed)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        name, folder = options.fit

        def make(epochs: int) -> Any:
            return trainer(name, epochs, options.batch_size)

        print(json.dumps(timed_epochs(make, options.epochs, Path(folder))))
        return
    with tempfile.TemporaryDirectory() as scratch:
        save_table(scratch, options.rows)
        report(take_turns([OURS, BAGGED, PEER], options.repeats, scratch))


if __name__ == "__main__":
    main()
