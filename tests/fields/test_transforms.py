"""Transforms, as NumPy and as ONNX."""

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_table, run_steps, write_job

from shardfit.data.frames import frame_batch
from shardfit.data.labelled import Rows
from shardfit.export.onnx_graph import Graph
from shardfit.export.onnx_transforms import transformed_matrix
from shardfit.export.probes import probe_rows
from shardfit.fields.binned import read_binned
from shardfit.fields.describing import describe_columns
from shardfit.fields.params import FieldsParams
from shardfit.fields.transforms import transformed, transformed_names

KINDS = ["zscore", "woe", "woe_zscore", "onehot", "rate", "none"]


def hard_table():
    table = make_table()
    table.loc[::7, "age"] = -999
    table.loc[:2, "city"] = "rare"
    return table.assign(constant=3.5, empty=np.nan, far=1e6 + table.amount)


def meta_of(folder, table, **keys):
    job = write_job(folder, table, data={"valid": 0}, fields={"special": [-999], **keys})
    return read_binned(run_steps(job).folder)[0]


def applied(meta, rows):
    values = transformed(meta.features, meta.columns_of(frame_batch(rows, meta.feature_names)))
    return pd.DataFrame(values, columns=transformed_names(meta.features))


def test_a_zscore_is_cut_off_and_what_has_no_value_is_the_mean(tmp_path):
    table = hard_table()
    found = applied(meta_of(tmp_path, table, cutoff=2), table)
    for name in ("amount", "age", "gappy"):
        column = table[name].replace(-999, np.nan)
        expected = ((column - column.mean()) / column.std()).clip(-2, 2).fillna(0)
        np.testing.assert_allclose(found[name], expected, atol=1e-6)
    assert found.amount.max() == 2
    assert not found[["constant", "empty"]].to_numpy().any()
    assert found["city: NA"].tolist() == (table.city == "NA").tolist()
    assert found["city: (other)"].tolist() == (table.city == "rare").tolist()
    assert (found.filter(like="city").sum(axis=1) == 1).all()


def test_woe_is_that_of_the_table_and_its_zscore_is_standard(tmp_path):
    table = hard_table()
    meta = meta_of(tmp_path, table, transform="woe")
    woe = {(f.name, row["label"]): row["woe"] for f in meta.features for row in f.bins}
    rows = table[:3].assign(age=[-999, np.nan, 1e9], city=["unseen", None, "a"])
    found = applied(meta, rows)
    oldest = meta.features[1].bins[-3]["label"]
    assert found.age.tolist() == pytest.approx(
        [woe["age", x] for x in ("= -999", "(missing)", oldest)]
    )
    assert found.city.tolist() == pytest.approx(
        [woe["city", x] for x in ("(other)", "(missing)", "a")]
    )

    plain = applied(meta, table)[["age", "city", "gappy"]]
    standard = applied(meta_of(tmp_path, table, transform="woe_zscore"), table)[plain.columns]
    np.testing.assert_allclose(standard, (plain - plain.mean()) / plain.std(), atol=1e-5)


def test_a_category_can_become_its_rate_or_the_zscore_of_that(tmp_path):
    table = make_table()
    rates = (table.y == "yes").groupby(table.city, dropna=False).transform("mean")
    for kind, expected in (("rate", rates), ("zscore", (rates - rates.mean()) / rates.std())):
        found = applied(meta_of(tmp_path, table, category_transform=kind), table)
        np.testing.assert_allclose(found.city, expected, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_gives_the_same_on_every_edge(tmp_path, kind):
    table = hard_table()
    meta = meta_of(tmp_path, table, transform=kind)
    graph = Graph(meta)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # the output is wider than a model's, of which it would warn
    matrix = transformed_matrix(graph, meta)
    shape = graph.add("Shape", matrix)
    session = onnxruntime.InferenceSession(
        graph.finish(graph.add("Reshape", matrix, shape)), options
    )

    real = pa.Table.from_pandas(table.astype({"active": float, "age": float}))
    probes = probe_rows(meta, Rows(np.arange(len(table)), real))
    feed = {name: column[:, None] for name, column in zip(meta.feature_names, probes, strict=True)}
    expected = applied(meta, pd.DataFrame(dict(zip(meta.feature_names, probes, strict=True))))
    assert np.isfinite(expected).all(axis=None)
    np.testing.assert_array_equal(session.run(None, feed)[0], expected)


def test_columns_in_memory_get_the_transforms_that_files_get(tmp_path):
    table = hard_table()
    meta = meta_of(tmp_path, table[1:], transform="woe_zscore")
    columns = meta.columns_of(frame_batch(table, meta.feature_names))
    numbers, is_bad = np.arange(1, len(table)), (table.y[1:] == "yes").to_numpy(float)
    params = FieldsParams(transform="woe_zscore", special=["-999"])
    found = describe_columns(meta.features, columns, numbers, meta.target, is_bad, None, params, 0)
    assert [f.transform for f in found] == [f.transform for f in meta.features]
