"""What users made with the release 72b20dc: a pickle of each estimator, and deployments."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import api, make_table, thorough
from sklearn.base import clone

import shardfit

RELEASED = Path(__file__).parents[1] / "stored" / "released-72b20dc"
OUTPUTS = json.loads((RELEASED / "outputs.json").read_text())


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_pickled_estimator_scores_as_it_did(name):
    model = pickle.loads((RELEASED / f"{name}.pickle").read_bytes())
    assert type(model) is getattr(shardfit, name)
    assert clone(model).get_params() == model.get_params()
    assert model.digest_ == OUTPUTS[name]["digest"]

    rows = pd.read_csv(RELEASED / "rows.csv", keep_default_na=False, na_values="")
    X = list(rows.text) if name == "LDA" else rows[model.feature_names_in_]
    method = next(x for x in ("predict_proba", "predict", "transform") if hasattr(model, x))
    np.testing.assert_allclose(getattr(model, method)(X), OUTPUTS[name]["output"], rtol=1e-5)


@thorough
def test_its_deployments_still_train_and_score(server, tmp_path):
    make_table().to_csv(tmp_path / "train.csv", index=False)
    stored = (RELEASED / "deployments.json").read_text().replace("/FOLDER", str(tmp_path))
    for keys in json.loads(stored):
        flow = api(server, "flows/", name=keys.pop("flow"))
        deployment = api(server, "deployments/", name="released", flow_id=flow["id"], **keys)
        run = api(server, f"deployments/{deployment['id']}/create_flow_run")
        command = [sys.executable, "-m", "prefect", "flow-run", "execute", run["id"]]
        subprocess.run(command, env=os.environ | {"PREFECT_API_URL": server}, check=True)
        (ended,) = api(server, "flow_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
        assert ended["state_type"] == "COMPLETED"
    scores = shardfit.load(tmp_path / "runs" / "weekly").score(tmp_path / "train.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv").score, scores.score)
