"""`score --explain`. The contributions themselves are tested in test_contributions.py."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import features_and_target, make_table
from scipy.special import expit

import shardfit
from shardfit.cli import main

STORED = Path(__file__).parents[1] / "stored"


def contributions_in(scores):
    parts = scores.filter(like="contribution_")
    return parts.rename(columns=lambda name: name.removeprefix("contribution_"))


def test_contributions_add_up_to_the_score_and_reasons_are_the_largest(tmp_path):
    rows = make_table(n_rows=50, seed=7)
    rows.assign(id=range(50), age=["old", *rows.age[1:]]).to_csv(tmp_path / "rows.csv", index=False)
    command = ["score", STORED / "gbt-format-1", tmp_path / "rows.csv", "--out", tmp_path / "a.csv"]
    options = ["--explain", "--keep", "id", "--set", "data.max_malformed=0.1"]
    assert main([*map(str, command), *options]) == 0
    scores = pd.read_csv(tmp_path / "a.csv", index_col="id")
    assert scores.iloc[0].isna().all()

    scores = scores[1:]
    parts = contributions_in(scores)
    assert parts.columns.tolist() == rows.columns[:-1].tolist()
    np.testing.assert_allclose(expit(scores.base_value + parts.sum(axis=1)), scores.score)
    for at, own in parts.iterrows():
        reasons = scores.loc[at].filter(like="reason_").dropna().tolist()
        assert reasons == own[own > 0].nlargest(4).index.tolist()


def test_with_several_classes_the_likeliest_is_explained(monkeypatch):
    X, y = features_and_target("multiclass", n_rows=300)
    forest = shardfit.RandomForestClassifier(trees=5).fit(X, y)
    monkeypatch.setattr("shardfit.trees.explain.scoring._BLOCK_CELLS", 1000)  # for many blocks
    scores = shardfit.Model("rf", forest._fields, forest._learned).score(X, explain=True)
    assert scores.label.nunique() == 3
    total = scores.base_value + contributions_in(scores).sum(axis=1)
    np.testing.assert_allclose(total, forest.predict_proba(X).max(axis=1), atol=1e-7)


def test_sparse_rows_have_a_column_for_each_index_that_a_tree_uses():
    model = shardfit.load(STORED / "bags-format-2")
    scores = model.score(STORED / "bags-format-2.svm", explain=True)
    parts = contributions_in(scores)
    splits = model._learned.nodes[model._learned.nodes[:, -1] > 0, 0]
    assert parts.columns.tolist() == [model._fields.inputs.names[at] for at in np.unique(splits)]
    assert set(scores.reason_1.dropna()) <= set(parts.columns)
    assert (parts != 0).any().all()


@pytest.mark.parametrize("name", ["nn", "lda", "pca"])
def test_other_models_say_that_they_cannot(name):
    with pytest.raises(shardfit.InputError, match=f"Only trees and scorecards .* this is {name}"):
        shardfit.load(STORED / f"{name}-format-1").score(pd.DataFrame(), explain=True)
