"""libsvm files, from their lines to an export. scikit-learn's reader gives the right answers."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import run_steps, write_job
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.metrics import roc_auc_score

import shardfit
from shardfit import GBTClassifier, InputError
from shardfit.cli import main
from shardfit.data import shards
from shardfit.data.dialect import Dialect
from shardfit.data.reader import TableFile
from shardfit.data.shards import PreparedTable
from shardfit.data.vectors import as_matrix
from shardfit.errors import ShardfitError
from shardfit.export import parity
from shardfit.fields.binned import read_binned
from shardfit.job.loading import load_job
from shardfit.model import read_parts
from shardfit.steps.checks import check_exports_of
from shardfit.storage.store import Folder
from shardfit.trees.export.onnx_export import export

TWO_ROWS = "1 3:1\n-1 4:1\n"


def make_rows(n_rows=600, width=12, seed=0):
    """Labels of -1 and 1, which depend on signs, on zeros and on missing values."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, width)).round(3) * (random.random((n_rows, width)) < 0.4)
    X[random.random(n_rows) < 0.1, 1] = np.nan
    signal = X[:, 0] + 2 * np.isnan(X[:, 1]) + (X[:, 2] == 0) + random.normal(0, 0.2, n_rows)
    return X, np.where(signal > 0.8, 1, -1)


def as_lines(X, y=None, index=lambda column: column):
    entries = [[f"{index(at)}:{row[at]}" for at in np.flatnonzero(row).tolist()] for row in X]
    labels = [""] * len(X) if y is None else [f"{label:+}" for label in y]
    return "".join(f"{' '.join([a, *b])}\n" for a, b in zip(labels, entries, strict=True))


def spread(X):
    """Moves column i to index 3i + 2, so that indices are not the features' numbers."""
    return np.insert(X, [*range(X.shape[1])] * 2, 0, axis=1)


def libsvm_job(folder, text, model=None, **data):
    data = {"train": "train.txt", "target": None, "valid": 0} | data
    job = write_job(folder, data=data, model=model)
    (folder / "train.txt").write_text(text)
    return job


def read(path):
    """The labels and the matrix of a file that is told to be libsvm by its content."""
    batches = list(TableFile(str(path)).batches(["label", "features"]))
    labels = [batch.typed("label", "number").to_numpy(False) for batch in batches]
    parts = [as_matrix(batch.cells["features"]) for batch in batches]
    for part in parts:
        part.resize(part.shape[0], max(other.shape[1] for other in parts))
    return np.concatenate(labels), sp.vstack(parts)


def assert_read_as_scikit_learn_reads(path, plain=None):
    labels, matrix = read(path)
    expected, y = load_svmlight_file(plain or path, zero_based=True, dtype=np.float32)
    np.testing.assert_array_equal(labels, y)
    assert matrix.shape == expected.shape
    assert (matrix != expected).nnz == 0


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text,
        gzip.compress,
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.replace(b" ", b" \t").replace(b"\n", b" \n\n ").rstrip(),
        lambda text: text.replace(b"\n1 ", b"\n+1.0 ").replace(b"\n", b"#caf\xe9, 9:9 #\n"),
    ],
)
def test_files_are_read_as_scikit_learn_reads_them(tmp_path, monkeypatch, zero_based, respell):
    cut_text_into(monkeypatch, 100)  # less than some lines
    X, y = make_rows(40)
    X = np.nan_to_num(X) * np.logspace(-20, 20, 12)
    X[[0, 17]] = 0
    plain = str(tmp_path / "plain")
    dump_svmlight_file(X, y, plain, zero_based=zero_based, comment="a", query_id=np.arange(40) // 9)
    (tmp_path / "rows.csv").write_bytes(respell(Path(plain).read_bytes()))
    assert_read_as_scikit_learn_reads(tmp_path / "rows.csv", plain)


def cut_text_into(monkeypatch, n_bytes):
    for name in ("_FIRST_CHUNK_BYTES", "_CHUNK_BYTES"):
        monkeypatch.setattr(f"shardfit.data.formats.text.{name}", n_bytes)


def test_public_files_are_read_as_scikit_learn_reads_them(public_data):
    for name in (
        "agaricus/agaricus.txt.train",
        "news20/news20-multiclass.gz",
        "sofia/demo.train.gz",
    ):
        assert_read_as_scikit_learn_reads(public_data / name)


def test_entries_may_be_unsorted_zero_missing_or_infinite_and_labels_absent(tmp_path):
    (tmp_path / "rows").write_text("2\n1 3:nan 0:-inf 1:+2 9:0\n2:1e99 1:.5\n")
    labels, matrix = read(tmp_path / "rows")
    np.testing.assert_array_equal(labels, [2, 1, np.nan])
    expected = [[0, 0, 0, 0], [-np.inf, 2, 0, np.nan], [0, 0.5, np.inf, 0]]
    np.testing.assert_array_equal(matrix.toarray(), expected)


@pytest.mark.parametrize(
    "text",
    [
        "time\n12:30\n13:45\n",
        "y\ttime\n1\t12:30\n0\t13:45\n",
        "12:30,y\n12:30,1\n",
        "9:00\t9:30\ty\n1\t2\t3\n",
        "1,12:30\n0,13:45\n",
        "1\t12:30:00\n0\t13:45:10\n",
        "#id\ttime\n1\t11:15\n2\t12:30\n",
        "1\n2\n3\n",
    ],
)
def test_a_table_is_not_taken_for_libsvm(tmp_path, text):
    (tmp_path / "table").write_text(text)
    assert not TableFile(str(tmp_path / "table")).is_libsvm


def test_a_table_whose_columns_the_job_names_is_never_libsvm(tmp_path):
    (tmp_path / "table").write_text("1\t12:30\n0\t13:45\n")
    assert TableFile(str(tmp_path / "table"), Dialect(columns=["y", "time"])).names == ["y", "time"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 3:1 4", ": '4' is not index:value"),
        ("1 3:x", ": '3:x' needs a value"),
        ("1 3:", ": '3:' needs a value"),
        ("1 3:1,5", ": '3:1,5' needs a value"),
        ("1 3:1:2", ": '3:1:2' needs a value"),
        ("1 -3:1", ": '-3:1' needs an index"),
        ("1 :1", ": ':1' needs an index"),
        ("1 0x3:1", ": '0x3:1' needs an index"),
        (f"1 {2**63}:1", f": '{2**63}:1' needs an index"),
        ("1 3:1 2:1 3:0", ": the index 3 is there twice"),
        ("1,2 3:1", ": '1,2' is no label"),
        ("inf 3:1", ", column 'label': a target cannot be infinite"),
    ],
)
def test_a_bad_line_is_named(tmp_path, monkeypatch, line, message):
    cut_text_into(monkeypatch, 50)
    job = libsvm_job(tmp_path, f"# made today\n{TWO_ROWS * 10}\n{line}\n{TWO_ROWS}")
    with pytest.raises(InputError, match=re.escape(f"train.txt, line 23{message}")):
        run_steps(job, until="prepare")


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        (TWO_ROWS, {"target": "y"}, "is libsvm, so the target is 'label', not 'y'"),
        (TWO_ROWS, {"weight": "qid"}, "no column of weights"),
        (TWO_ROWS, {"categorical": [3]}, "features are all numbers"),
        (TWO_ROWS, {"ignore": ["features"]}, "no column to spare"),
        (TWO_ROWS, {"missing": ["0.0"]}, "0 is the value of an absent entry"),
        (TWO_ROWS, {"valid": "job.yaml"}, "job.yaml, line 1: "),
        (TWO_ROWS, {"valid": "table.parquet"}, "table.parquet is Parquet"),
        ("1 3:x\n" + TWO_ROWS, {}, "line 1: '3:x'"),
        ("1 3:0\n0 4:0\n", {}, "only zeros"),
        ("3:1\n4:1\n", {}, "2 (missing target)"),
        ("x,label\n1,0\n2,1\n", {}, "data.target is required"),
    ],
)
def test_a_job_that_does_not_fit_its_files_is_explained(tmp_path, text, data, message):
    pd.DataFrame({"label": [1], "features": [2]}).to_parquet(tmp_path / "table.parquet")
    with pytest.raises(InputError, match=re.escape(message)):
        run_steps(libsvm_job(tmp_path, text, **data))


def test_bins_depend_on_neither_the_numbering_nor_the_shards(tmp_path, monkeypatch):
    X, y = make_rows()

    def binned(name, index):
        job = libsvm_job(tmp_path / name, as_lines(X, y, index), valid=0.2)
        fields, sets = read_binned(run_steps(job).folder)
        assert list(fields.inputs.names) == [str(index(column)) for column in range(12)]
        stored = [rows.bins.stored for rows in sets.values()]
        parts = [part for matrix in stored for part in (matrix.data, matrix.indices, matrix.indptr)]
        return [part.tolist() for part in (fields.inputs.edges, *parts)]

    from_zero = binned("zero", lambda column: column)
    assert binned("one", lambda column: column + 1) == from_zero
    monkeypatch.setattr(shards, "_SHARD_CELLS", 1000)
    assert binned("far", lambda column: column * 10**16) == from_zero
    prepared = PreparedTable.open(run_steps(tmp_path / "far/job.yaml", until="prepare").folder)
    sizes = [as_matrix(r.column("features")).nnz + 3 * len(r) for r in prepared.read("train")]
    assert len(sizes) > 2
    assert all(1000 <= size < 1015 for size in sizes[:-1])


def test_missing_codes_apply_to_entries_and_the_meta_says_it_is_newer(tmp_path):
    job = libsvm_job(tmp_path, "1 3:-999.9 4:2\n0 3:4\n", missing=[-999.9])
    folder = run_steps(job).folder
    assert read_binned(folder)[1]["train"].bins.stored[[0]].data[0] == 0
    stored = folder.read_json("fields.json")
    assert stored["format"] == 2
    expected = {"rows": 2, "entries": 3, "missing": 1, "mean": 3}
    assert expected.items() <= stored["fields"][1]["statistics"].items()
    table = write_job(tmp_path / "table", pd.DataFrame({"x": [1, 2], "y": [0, 1]}), {"valid": 0})
    assert run_steps(table).folder.read_json("fields.json")["format"] == 4


def test_an_index_too_large_for_a_dense_row_cannot_be_exported(tmp_path):
    job = libsvm_job(tmp_path, "1 2000000000:1\n0 1:1\n")
    fields, _ = read_binned(run_steps(job).folder)
    with pytest.raises(InputError, match="Leave 'onnx' out of `export`"):
        check_exports_of(load_job(job), fields)


@pytest.mark.usefixtures("quick_fits")
def test_from_files_to_scores_and_an_export(run, tmp_path, caplog):
    X, y = make_rows()
    (wide, wide_y), (narrow, narrow_y) = make_rows(200, 15, seed=1), make_rows(200, 4, seed=2)
    (tmp_path / "wide.txt").write_text(as_lines(spread(wide), wide_y))
    (tmp_path / "narrow.txt").write_text(as_lines(spread(narrow), narrow_y))
    options = {"rounds": 10, "early_stopping": 0}
    job = libsvm_job(tmp_path, as_lines(spread(X), y), options, valid="wide.txt", test="narrow.txt")
    result = run(job)
    n_unknown = np.count_nonzero(wide[:, 12:])
    assert f"valid rows whose index no training row has were ignored: {n_unknown}." in caplog.text

    dense = GBTClassifier(**options).fit(X, y)
    assert result["digest"] == dense.digest_
    expected = dense.predict_proba(wide[:, :12])[:, 1]
    padded = dense.predict_proba(np.pad(narrow, [(0, 0), (0, 8)]))[:, 1]
    assert result["metrics"]["test"]["auc"] == pytest.approx(roc_auc_score(narrow_y, padded), 1e-4)
    shares = json.loads(Path(result["model"], "training.json").read_text())["importances"]
    assert shares == {str(3 * at + 2): x for at, x in enumerate(dense.feature_importances_) if x}

    model = shardfit.load(result["model"])
    for rows in (tmp_path / "wide.txt", sp.coo_matrix(spread(wide)), spread(wide)):
        np.testing.assert_array_equal(model.score(rows).score, expected)
    np.testing.assert_array_equal(model.score(sp.csr_array(spread(narrow))).score, padded)
    with pytest.raises(InputError, match="not this DataFrame"):
        model.score(pd.DataFrame(X))
    bare, out = tmp_path / "bare.txt", tmp_path / "scores.parquet"
    bare.write_text(as_lines(spread(wide)).replace("\n", " 0:0\n"))
    assert main(["score", result["model"], str(bare), "--out", str(out)]) == 0
    np.testing.assert_array_equal(pd.read_parquet(out).score, expected)

    session = onnxruntime.InferenceSession(result["exports"]["onnx"])
    for width in (12, 15):
        (scores,) = session.run(None, {"features": spread(wide[:, :width]).astype(np.float32)})
        np.testing.assert_allclose(scores[:, 1], expected, atol=1e-5)

    # An export that is wrong only for a value exactly on an edge, which no real row has.
    _, fields, learned = read_parts(Folder(result["model"]))
    broken = onnx.load_from_string(export(learned, fields))
    (modes,) = (a for node in broken.graph.node for a in node.attribute if a.name == "nodes_modes")
    modes.strings[0] = b"BRANCH_LT"
    rows = next(PreparedTable.open(run_steps(job, until="prepare").folder).read("train"))
    with pytest.raises(ShardfitError, match=r"differs from the model .* when .*index [258] is"):
        parity.check_parity("onnx", broken.SerializeToString(), learned, fields, rows)
