"""PCA through the flow, `check`, `score` and ONNX."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import recomputed
from pca_cases import make_rows, spark_vectors
from sklearn import decomposition
from sklearn.datasets import dump_svmlight_file

import shardfit
from shardfit.cli import main
from shardfit.data.reader import TableFile

STORED = Path(__file__).parents[1] / "stored"
X = make_rows(500, 6).round(4)


def write_job(folder, data, **model):
    job = {"data": data, "model": {"algorithm": "pca", "components": 2, **model}}
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def exported(result, **inputs):
    return onnxruntime.InferenceSession(result["exports"]["onnx"]).run(None, inputs)[0]


def test_columns_of_numbers(run, tmp_path):
    table = pd.DataFrame(X, columns=[*"abcdef"]).assign(name="x")
    table[:400].to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    table[400:].iloc[:, ::-1].to_csv(tmp_path / "b.csv", index=False)
    job = write_job(tmp_path, {"train": "a.csv", "test": "b.csv", "ignore": ["name"]})
    assert main(["check", str(job)]) == 0
    result, exact = run(job, "compute.workers=2"), decomposition.PCA(2).fit(X[:400])

    expected, out = exact.transform(X[400:]), tmp_path / "scores.csv"
    assert main(["score", result["model"], str(tmp_path / "b.csv"), "--out", str(out)]) == 0
    np.testing.assert_allclose(pd.read_csv(out)[["pc1", "pc2"]], expected, atol=1e-9)
    np.testing.assert_allclose(shardfit.load(result["model"]).score(table[400:]), expected)
    inputs = {name: table[[name]][400:].to_numpy(np.float32) for name in "abcdef"}
    np.testing.assert_allclose(exported(result, **inputs), expected, atol=1e-5)

    rmse = np.sqrt(np.mean((exact.inverse_transform(expected) - X[400:]) ** 2))
    assert result["metrics"]["test"]["reconstruction_rmse"] == pytest.approx(rmse)
    share = exact.explained_variance_ratio_.sum()
    assert result["metrics"]["train"]["explained_share"] == pytest.approx(share)
    loadings = pd.read_parquet(Path(result["model"], "loadings.parquet"))
    np.testing.assert_allclose(loadings[["pc1", "pc2"]].T, exact.components_)
    assert recomputed(run(job, "compute.workers=2")) == []


def test_sparks_vectors_far_from_the_origin_with_an_output_column(run, tmp_path, capsys):
    rows = X + 1e6
    pq.write_table(pa.table({"id": range(500), "v": spark_vectors(rows)}), tmp_path / "a.parquet")
    keys = {"input_columns": ["v"], "output_column": "pca"}
    result = run(write_job(tmp_path, {"train": "a.parquet"}, **keys))
    expected = decomposition.PCA(2, svd_solver="full").fit_transform(rows)
    scores = shardfit.load(result["model"]).score(tmp_path / "a.parquet")
    np.testing.assert_allclose(np.stack(scores.pca), expected, atol=1e-6)
    np.testing.assert_allclose(exported(result, v=rows), expected, atol=1e-6)  # in float64

    command = ["score", result["model"], str(tmp_path / "a.parquet"), "--out"]
    assert main([*command, str(tmp_path / "scores.csv")]) == 0
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "scores.csv").pca_2, expected[:, 1], atol=1e-6
    )
    pq.write_table(pa.table({"v": [list(rows[0]), [1.0]]}), tmp_path / "a.parquet")
    assert main([*command, str(tmp_path / "scores.parquet")]) == 2
    assert "length is 1, not 6" in capsys.readouterr().err


def test_libsvm(run, tmp_path):
    rows = np.where(X > 3, X, 0) * [1, 1, 0, 1, 1, 1]
    rows = rows.astype(np.float32).astype(float)  # as libsvm's values are read
    dump_svmlight_file(rows, np.zeros(500), str(tmp_path / "a.svm"))
    result = run(write_job(tmp_path, {"train": "a.svm"}))
    expected = decomposition.PCA(2).fit_transform(rows)
    scores = shardfit.load(result["model"]).score(tmp_path / "a.svm")
    np.testing.assert_allclose(scores, expected, atol=1e-9)
    features = rows.astype(np.float32)
    np.testing.assert_allclose(exported(result, features=features), expected, atol=1e-5)


@pytest.mark.parametrize(
    "cell", [np.zeros(1000, np.float32), "word " * 10_000], ids=["array", "text"]
)
def test_long_cells_in_parquet_come_in_short_batches(tmp_path, cell):
    pq.write_table(pa.table({"v": [cell] * 3000}), tmp_path / "a.parquet", use_dictionary=False)
    sizes = [len(batch) for batch in TableFile(str(tmp_path / "a.parquet")).batches(["v"])]
    assert sum(sizes) == 3000
    assert max(sizes) < 2200


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,\n5,7\n", "a.csv, line 3, column 'b': the value is missing"),
        ("a,b\n1,x\n3,y\n", "text or dates in 'b'"),
        ("1,2\n3,4\n5,7\n", "Set data.header"),
        ("a\n1\n2\n", "components is 2, which is more than the 1 input"),
    ],
)
def test_check_explains_what_cannot_be_projected(tmp_path, capsys, content, message):
    (tmp_path / "a.csv").write_text(content)
    assert main(["check", str(write_job(tmp_path, {"train": "a.csv"}))]) == 2
    assert message in capsys.readouterr().err


def test_a_stored_model_scores_as_it_did():
    expected = pd.read_csv(STORED / "pca-format-1-scores.csv")
    scores = shardfit.load(STORED / "pca-format-1").score(expected)
    np.testing.assert_allclose(scores, expected[["pc1", "pc2"]], atol=1e-9)
