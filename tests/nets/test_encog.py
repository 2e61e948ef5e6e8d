"""Encog's text format, and Shifu's nets as models."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from foreign_jobs import encog_forward, field_meta, normalised, random_net, trips, write_request
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import shardfit
from shardfit.cli import main
from shardfit.nets.encog import read_input_columns, read_net, write_net
from shardfit.nets.net import ACTIVATIONS

BY_HAND = b"""encog,BasicNetwork,java,3.0.0,1,0
[BASIC]
[BASIC:PARAMS]
[BASIC:NETWORK]
beginTraining=0
connectionLimit=0
contextTargetOffset=0,0,0
contextTargetSize=0,0,0
endTraining=2
hasContext=f
inputCount=2
layerCounts=1,3,3
layerFeedCounts=1,2,2
layerContextCount=0,0,0
layerIndex=0,1,4
output=0,0,0,1,0,0,1
outputCount=1
weightIndex=0,3,9
weights=0.5,-0.5,0.1,1.0,2.0,0.3,-1.0,0.5,1E-20
biasActivation=0,1,1
[BASIC:ACTIVATION]
"ActivationSigmoid"
"ActivationTANH"
"ActivationLinear"
"""


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_file_written_by_hand_is_read_and_written_again(line_end):
    net = read_net(BY_HAND.replace(b"\n", line_end), "a.nn")
    expected = 1 / (1 + np.exp(-(0.5 * np.tanh(-0.7) - 0.5 * np.tanh(-1.5) + 0.1)))
    assert net.outputs(np.array([[1.0, -1.0]])).item() == pytest.approx(expected, abs=1e-12)
    assert write_net(net) == BY_HAND


@given(
    st.lists(st.tuples(st.integers(1, 5), st.sampled_from(sorted(ACTIVATIONS))), min_size=1),
    st.integers(1, 6),
)
def test_any_net_comes_back_to_the_bit(layers, n_inputs):
    sizes, activations = zip(*layers, strict=True)
    net, inputs = random_net(n_inputs, *sizes, activations=activations), np.eye(n_inputs)
    stored = write_net(net)
    np.testing.assert_allclose(read_net(stored, "a").outputs(inputs), net.outputs(inputs), 1e-9)
    assert write_net(read_net(stored, "a")) == stored
    needs_shifu = bool({"relu", "leaky_relu", "swish", "ptanh"} & set(activations))
    assert stored.startswith(b"encog,BasicFloatNetwork") == needs_shifu


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (BY_HAND, b"", "does not start with"),
        (BY_HAND[300:], b"", "lacks"),
        (b"hasContext=f", b"hasContext=t", "recurrent"),
        (b",1E-20", b"", "has 8 weights, but its layers need 9"),
        (b"1E-20", b"NaN", "not finite"),
        (b"1E-20", b"x", "cannot be read"),
        (b"weights=", b"weights=##0", "later Encog"),
        (b"TANH", b"Gaussian", "no activation"),
        (b'"ActivationTANH"', b'"ActivationReLU",1,0', "no activation"),
        (b"layerCounts=1,3,3", b"layerCounts=1,3", "number of layers"),
        (b"layerCounts=1,3,3", b"layerCounts=1,4,3", "do not fit"),
    ],
)
def test_a_damaged_file_is_named(old, new, message):
    with pytest.raises(shardfit.InputError, match=f"a.nn .*{message}"):
        read_net(BY_HAND.replace(old, new), "a.nn")


def test_nets_with_a_field_meta_score_normalised_rows(tmp_path):
    request, rows = write_request(tmp_path), normalised(trips())
    (tmp_path / "local").mkdir()
    files = [tmp_path / "local" / f"model{n}.nn" for n in (1, 2, 10)]
    for seed, file in enumerate(files):
        file.write_bytes(write_net(random_net(2, 3, 1, seed=seed)))
    by_bag = [encog_forward(file, rows[["km", "mode"]]) for file in files]
    with pytest.raises(shardfit.InputError, match=r"do not name their inputs.*FieldMeta\.json"):
        shardfit.load(tmp_path / "local")

    out = tmp_path / "scores.csv"
    assert main(["score", str(request), str(tmp_path / "input"), "--out", str(out)]) == 0
    np.testing.assert_allclose(pd.read_csv(out).score, np.mean(by_bag, axis=0), atol=1e-6)
    (tmp_path / "FieldMeta.json").write_text(json.dumps({"fields": field_meta()}))
    np.testing.assert_allclose(shardfit.load(files[1]).score(rows).score, by_bag[1], atol=1e-6)

    files[2].write_bytes(write_net(random_net(3, 3, 1)))
    with pytest.raises(shardfit.InputError, match=r"model10\.nn has 3 inputs.* give 2"):
        shardfit.load(tmp_path / "local")


def test_what_is_no_model_is_refused(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    (tmp_path / "a.txt").write_text("{}")
    for place in ("absent", "absent.nn", "a.json", "a.txt", "."):
        with pytest.raises(shardfit.InputError, match="There is no model at"):
            shardfit.load(tmp_path / place)
    (tmp_path / "model0.gbt").touch()
    with pytest.raises(shardfit.InputError, match="Java's format"):
        shardfit.load(tmp_path)


def test_the_stored_delivery_still_opens():
    stored = Path(__file__).parents[1] / "stored" / "dtrain-format-1"
    rows = normalised(trips())[["km", "mode"]]
    expected = np.mean([encog_forward(stored / f"model{n}.nn", rows) for n in (1, 2)], axis=0)
    np.testing.assert_allclose(shardfit.load(stored).score(rows).score, expected, atol=1e-6)


def test_shifus_nets_give_its_published_scores(public_data, tmp_path):
    folder = shutil.copytree(public_data / "shifu" / "unittest-2014", tmp_path / "set")
    published, rows = pd.read_csv(folder / "EvalScore", sep="|"), folder / "wdbc.eval"
    for bag in range(5):
        scores = 1000 * shardfit.load(folder / "models" / f"model{bag + 1}.nn").score(rows).score
        assert np.floor(scores + 0.5).tolist() == published[f"model{bag}"].tolist()
    config = folder / "ModelConfig.json"
    config.chmod(0o644)
    text = config.read_text()
    # Its mean is that of whole numbers, rounded down.
    for selector, tolerance in (("mean", 1.3), ("median", 0.5), ("min", 0.5), ("max", 0.5)):
        config.write_text(text.replace('"mean"', f'"{selector}"'))
        scores = 1000 * shardfit.load(folder).score(rows).score
        np.testing.assert_allclose(scores, published[selector], rtol=0, atol=tolerance)


def test_shifus_other_nets_open(public_data):
    shifu = public_data / "shifu"
    rows = shifu / "bagging-pmml" / "EvalSet1" / "eval.data.csv"
    scores = shardfit.load(shifu / "bagging-pmml").score(rows).score
    auc = roc_auc_score(pd.read_csv(rows, sep="|").diagnosis == "M", scores)
    assert auc == pytest.approx(0.9952, abs=5e-5)
    rows = shifu / "labor-neg" / "labor-neg.train"
    scores = shardfit.load(shifu / "labor-neg").score(rows).score
    assert roc_auc_score(pd.read_csv(rows, header=None)[16] == "good", scores) > 0.95
    content = (shifu / "nn-format" / "model5.nn").read_bytes()
    assert read_net(content, "a").sizes == [80, 10, 10, 1]
    assert len(read_input_columns(content, "a")) == 80
