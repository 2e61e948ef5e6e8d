"""A small job of each algorithm."""

import json

import pandas as pd
from helpers import make_table
from pca_cases import make_rows
from topic_cases import themed_texts

MODELS = {
    "gbt": {"rounds": 3},
    "rf": {"trees": 3, "max_depth": 4},
    "nn": {"hidden": [4], "epochs": 2},
    "lda": {"topics": 3, "sweeps": 4},
    "pca": {"components": 2},
}


def rows_for(algorithm):
    if algorithm == "lda":
        return pd.DataFrame({"body": themed_texts()})
    if algorithm == "pca":
        return pd.DataFrame(make_rows(200, 4).round(4), columns=[*"abcd"])
    return make_table(n_rows=300)


def write_job_of(algorithm, folder, train=None, **keys):
    """Its rows are in train.csv, unless `train` says where."""
    folder.mkdir(parents=True, exist_ok=True)
    rows_for(algorithm).to_csv(folder / "train.csv", index=False)
    data = {"lda": {"text": "body"}, "pca": {}}.get(algorithm, {"target": "y"})
    job = {
        "data": {"train": train or "train.csv", **data},
        "model": {"algorithm": algorithm, **MODELS[algorithm]},
    }
    (folder / "job.yaml").write_text(json.dumps(job | keys))
    return folder / "job.yaml"
