"""NetClassifier and NetRegressor as users meet them."""

import equal_settings
import jax
import numpy as np
import pandas as pd
import pytest
from helpers import features_and_target, thorough
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from shardfit import InputError, NetClassifier, NetRegressor

SMALL = {"hidden": (8,), "epochs": 15, "learning_rate": 0.05, "early_stopping": 0}


@thorough
@parametrize_with_checks(
    [NetClassifier(**SMALL), NetRegressor(**SMALL)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "a repeated row falls in other batches"
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_raw_frame_is_learned_with_no_jax_setting_changed():
    X, y = features_and_target("multiclass")
    settings, weight = dict(jax.config.values), np.arange(len(X)) % 5
    model = NetClassifier(**SMALL).fit(X, y, weight)
    assert jax.config.values == settings
    plain = scale(pd.get_dummies(X.fillna({"gappy": X.gappy.mean()}), dummy_na=True))
    linear = LogisticRegression().fit(plain, y, weight)
    assert model.score(X, y) > linear.score(plain, y) + 0.05
    assert X.columns[model.feature_importances_.argmax()] in ("city", "amount")


@thorough
def test_more_workers_than_devices_train_in_a_child_process():
    X, y = features_and_target("multiclass")
    weight = np.arange(len(X)) % 5
    here = NetClassifier(**SMALL).fit(X, y, weight)
    there = NetClassifier(**SMALL, workers=5, interim_every=10).fit(X, y, weight)
    np.testing.assert_allclose(there.predict_proba(X), here.predict_proba(X), atol=1e-3)
    assert (there.parallel_["workers"], list(there.interim_)) == (5, ["bag-1-epoch-10"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hidden": [4, 0]}, "a layer has 1 to"),
        ({"hidden": [4, 4, 4], "activation": ["relu", "tanh"]}, "activation lists 2, but hidden"),
        ({"activation": "gelu"}, "activation must be a list, each one of 'relu'"),
        ({"hidden": [], "dropout": 0.1}, "dropout needs a hidden layer"),
        ({"optimizer": "rprop", "batch_size": 32}, "takes all the rows at once"),
        ({"optimizer": "scg", "flat_spot": 0.1}, "needs true gradients"),
        ({"momentum": 0.5}, "the optimizer 'adam' has none"),
        ({"batch_size": 0}, "batch_size must be one of 'all' or a whole number, at least 1"),
        ({"fields": {"cut_off": 4}}, "Did you mean 'cutoff'"),
        ({"min_epochs": 201}, "but epochs is 200"),
        ({"output_activation": "softmax"}, "a regression task takes 'linear', 'sigmoid'"),
        ({"loss": "log"}, "needs the output_activation 'sigmoid'"),
        ({"output_activation": "sigmoid"}, "targets must lie in 0 to 1"),
        ({"bag_sample": 1e-9}, "Bag 1 drew no rows"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        NetRegressor(**arguments).fit([[0], [1], [2]], [0, 1, 2])


def test_sparse_rows_and_unlike_targets_are_refused():
    X, y = np.eye(3), np.arange(3)
    with pytest.raises(InputError, match="needs dense rows"):
        NetClassifier().fit(csr_array(X), y)
    with pytest.raises(InputError, match="each must hold only 0 and 1"):
        NetClassifier().fit(X, 2 * X)
    with pytest.raises(InputError, match="as many targets as y"):
        NetRegressor().fit(X, X, eval_set=(X, y))


# The figures are those of MLPClassifier((50,), early_stopping=True), on scaled and one-hot inputs.
@thorough
@pytest.mark.parametrize(
    ("name", "least", "most_loss"), [("adult", 0.9103, 0.3093), ("letter", 0.9130, 0.2682)]
)
def test_the_default_net_is_as_good_as_scikit_learns(public_data, name, least, most_loss):
    X, y, (is_test,), metric = equal_settings.DATA_SETS[name](public_data)
    scores = NetClassifier().fit(X[~is_test], y[~is_test]).predict_proba(X[is_test])
    if metric == "AUC":
        assert roc_auc_score(y[is_test], scores[:, 1]) >= least
    else:
        assert np.mean(scores.argmax(axis=1) == y[is_test]) >= least
    assert log_loss(y[is_test], scores) <= most_loss
