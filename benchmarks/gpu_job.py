"""A whole job with categories, from a file to a published model: on the GPU, then on the CPU.

It runs the steps with no Prefect server, which a machine with a GPU often lacks.
"""

import json
import os
import sys
import tempfile
import time
from argparse import Namespace
from importlib import import_module
from pathlib import Path

from gpu_trees import Figures, table_of
from some_gpu import gpu_environment


def steps(options: Namespace) -> Figures:
    try:
        for package in ("cronsim", "fsspec", "onnxruntime", "pydantic", "ruamel.yaml"):
            import_module(package)
        from shardfit.job.loading import load_job
        from shardfit.steps.pipeline import Pipeline
    except ModuleNotFoundError as error:
        yield "failed", f"a job needs the package {error.name}"
        return
    sys.path += gpu_environment()["PYTHONPATH"].split(os.pathsep)  # which its child gets

    X, y, _ = table_of("categories", options.rows // 10)
    digests = set()
    with tempfile.TemporaryDirectory() as scratch:
        X.assign(y=y).to_parquet(Path(scratch, "train.parquet"))
        job = {
            "data": {"train": "train.parquet", "target": "y", "categorical": ["x0", "x1"]},
            "model": {"algorithm": "gbt", "rounds": options.rounds, "max_depth": 8},
            "compute": {"kernels": "native"},
        }
        Path(scratch, "job.yaml").write_text(json.dumps(job))
        for device in ("gpu", "cpu"):
            started, keys = time.perf_counter(), [f"compute.device={device}", f"output={device}"]
            result = Pipeline().run(load_job(Path(scratch, "job.yaml"), keys))
            digests.add(result["digest"])
            figures = {"rows": len(y), "seconds": round(time.perf_counter() - started, 1)}
            yield device, figures | {key: result[key] for key in ("outcome", "digest")}
    if len(digests) > 1:
        yield "failed", "the GPU grew other trees"
