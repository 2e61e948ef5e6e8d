"""Times PCA against scikit-learn's covariance solver: python benchmarks/pca.py [--offset 1e6]

Each runs in a fresh process on all cores, on float32 rows whose columns have a spread of about 1.
With --memory, it measures a job's steps on a Parquet file, and on one a quarter as long.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from scipy.linalg import subspace_angles
from turns import peak_megabytes, seconds_of, speed_of, take_turns

WIDTH, COMPONENTS, BLOCK = 512, 20, 20_000
OURS, PEER = "shardfit", "scikit-learn"


def made_up(n_rows: int, offset: float) -> Iterator[np.ndarray]:
    """In blocks. The variances fall as 1/rank, along directions that mix every column."""
    random = np.random.default_rng(0)
    variances = 1 / np.arange(1, WIDTH + 1)
    directions = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0]
    mixing = (np.sqrt(variances / variances.mean())[:, None] * directions).astype(np.float32)
    for start in range(0, n_rows, BLOCK):
        shape = min(BLOCK, n_rows - start), WIDTH
        yield random.standard_normal(shape, np.float32) @ mixing + np.float32(offset)


def save_rows(folder: str, n_rows: int, offset: float) -> None:
    """With the exact answer, by two passes in float64."""
    rows = np.concatenate(list(made_up(n_rows, offset)))
    mean, blocks = rows.mean(axis=0, dtype=np.float64), np.split(rows, range(BLOCK, n_rows, BLOCK))
    scatter = sum((centred := block - mean).T @ centred for block in blocks)
    variances, vectors = np.linalg.eigh(scatter / (n_rows - 1))
    leading = {"variances": variances[::-1][:COMPONENTS], "vectors": vectors[:, -COMPONENTS:]}
    np.savez(f"{folder}/rows.npz", rows=rows, **leading)


def timed_fit(name: str, folder: str, **compute: Any) -> dict[str, Any]:
    if name == PEER:
        from sklearn import decomposition

        model = decomposition.PCA(COMPONENTS, svd_solver="covariance_eigh")
    else:
        from shardfit import PCA

        model = PCA(components=COMPONENTS, **compute)
    stored = dict(np.load(f"{folder}/rows.npz"))
    started = time.perf_counter()
    model.fit(stored["rows"])
    return {
        "seconds": time.perf_counter() - started,
        "variance_error": float(np.abs(model.explained_variance_ / stored["variances"] - 1).max()),
        "angle": float(subspace_angles(model.components_.T.astype(float), stored["vectors"]).max()),
    }


def save_parquet(path: Path, n_rows: int) -> None:
    schema = pa.schema({"v": pa.list_(pa.float32())})
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for block in made_up(n_rows, 0):
            arrays = pa.FixedSizeListArray.from_arrays(block.ravel(), WIDTH)
            writer.write_table(pa.table({"v": arrays}).cast(schema))


def run_steps(path: Path) -> dict[str, Any]:
    """`prepare` and `train`, both in this process, so that its peak covers them."""
    from shardfit.algorithms.interface import FitContext, Source
    from shardfit.data.settings import TableSettings
    from shardfit.parallel.compute import Compute
    from shardfit.pca.algorithm import PrincipalComponents
    from shardfit.pca.params import PCAParams
    from shardfit.storage.store import Draft, Folder

    started, params = time.perf_counter(), PCAParams(components=COMPONENTS)
    algorithm, draft = PrincipalComponents("pca"), Draft(Folder(str(path.parent)), "prepared")
    algorithm.input.prepare(Source({"train": [str(path)]}, TableSettings(target="")), params, draft)
    context = FitContext(Compute())
    algorithm.fit(algorithm.input.open(draft.folder, draft.folder, context), params, context)
    return {"seconds": time.perf_counter() - started, "peak_mb": peak_megabytes()}


def report_memory(folder: str, n_rows: int) -> None:
    print("| rows | file | time | peak memory |\n|---|---|---|---|")
    for count in (n_rows // 4, n_rows):
        save_parquet(path := Path(folder, "rows.parquet"), count)
        own, size = take_turns([OURS], 1, str(path))[0][OURS], path.stat().st_size / 1e6
        print(f"| {count:,} | {size:,.0f} MB | {own['seconds']:.1f} s | {own['peak_mb']:,.0f} MB |")


def report_speed(turns: list[Any]) -> None:
    print("| solver | fit | largest error of a variance | angle |\n|---|---|---|---|")
    for name, own in turns[0].items():
        errors = f"{own['variance_error']:.1e} | {own['angle']:.1e}"
        print(f"| {name} | {seconds_of(name, turns)} | {errors} |")
    print(f"\nThe speed, against scikit-learn: {speed_of(OURS, [PEER], turns)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--offset", type=float, default=0, help="every column's mean")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        name, place = options.fit
        print(json.dumps(run_steps(Path(place)) if options.memory else timed_fit(name, place)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        if options.memory:
            report_memory(scratch, options.rows)
        else:
            save_rows(scratch, options.rows, options.offset)
            report_speed(take_turns([OURS, PEER], options.repeats, scratch))


if __name__ == "__main__":
    main()
