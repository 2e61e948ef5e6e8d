"""A table of loans with weights, dates and segments, and what scikit-learn makes of its scores."""

import numpy as np
import pandas as pd
from helpers import make_table, write_job
from sklearn import metrics

MARKUP = "<b>=north</b>"


def loans(n_rows=1200, seed=0):
    random = np.random.default_rng([seed, 1])
    return make_table(n_rows=n_rows, seed=seed).assign(
        id=np.arange(n_rows) + seed * 10_000,
        day=(pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(n_rows) % 90, "D")).astype(str),
        region=random.choice([MARKUP, "south", None], n_rows),
        loss=random.integers(1, 900, n_rows),
        w=random.integers(1, 5, n_rows) / 2,
    )


def loans_job(folder, data=None, **keys):
    """Its few small trees give many tied scores. The test rows are `loans(seed=1)`."""
    loans(seed=1).to_csv(folder / "test.csv", index=False)
    usual = {"test": "test.csv", "weight": "w", "time": "day", "ignore": ["id", "region", "loss"]}
    model = {"rounds": 6, "max_depth": 2, "learning_rate": 0.8}
    return write_job(folder, loans(), usual | (data or {}), model, export=[], **keys)


def expected_metrics(rows):
    """Of rows with y, score and w."""
    given, weighted = (rows.y == "yes", rows.score), {"sample_weight": rows.w}
    fpr, recall, _ = metrics.roc_curve(*given, **weighted)
    return {
        "auc": metrics.roc_auc_score(*given, **weighted),
        "logloss": metrics.log_loss(*given, **weighted),
        "accuracy": metrics.accuracy_score(given[0], rows.score > 0.5, **weighted),
        "ks": np.abs(recall - fpr).max(),
        "average_precision": metrics.average_precision_score(*given, **weighted),
        "brier": metrics.brier_score_loss(*given, **weighted),
    }


def assert_segments(found, rows, labels):
    groups = dict([*rows.groupby(labels.fillna("(missing)"))])
    assert found.keys() == groups.keys()
    for label, own in groups.items():
        labelled = own.dropna(subset="y")
        assert found[label]["rows"] == len(labelled)
        assert found[label].get("unlabelled", 0) == len(own) - len(labelled)
        for name, value in expected_metrics(labelled).items() if len(labelled) else ():
            np.testing.assert_allclose(found[label]["metrics"][name], value)
