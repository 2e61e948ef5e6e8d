"""Nets that are too large are refused before any memory goes on them."""

import pytest
from helpers import features_and_target, make_table, write_job

from shardfit import InputError, NetClassifier
from shardfit.cli.check import check
from shardfit.nets.export_sizes import check_net_export
from shardfit.nets.params import NetParams


def check_job(folder, model):
    check(str(write_job(folder, make_table())), [f"model={{algorithm: nn, {model}}}"])


@pytest.mark.parametrize(
    ("model", "count"),
    [
        ("hidden: [65536, 65536]", "4,295,229,441"),
        ("hidden: [1024, 1024], bags: 1000", "1,052,673,000"),
    ],
)
def test_check_refuses_too_many_weights(tmp_path, model, count):
    with pytest.raises(InputError, match=f"makes {count} weights or more.*Lower hidden or bags"):
        check_job(tmp_path, model)


@pytest.mark.parametrize("model", ["hidden: [65536]", "hidden: [4096, 4096]", "bags: 1000"])
def test_check_takes_large_nets_that_can_be_trained(tmp_path, capsys, model):
    check_job(tmp_path, model)
    assert "is valid" in capsys.readouterr().out


def test_check_refuses_a_net_that_is_too_large_for_its_export(tmp_path):
    with pytest.raises(InputError, match="would pass ONNX's limit"):
        check_job(tmp_path, "hidden: [20000, 20000]")


def test_an_estimator_refuses_too_many_weights():
    with pytest.raises(InputError, match="A model has at most 1,000,000,000"):
        NetClassifier(hidden=[65536, 65536]).fit(*features_and_target("binary"))


@pytest.mark.parametrize(
    ("format", "fits", "too_wide", "message"),
    [
        ("onnx", 4096, 20_000, "400,080,001 weights would pass ONNX's limit"),
        ("pmml", 1024, 4096, r"16,793,601 weights would take about 4\.7 GB of memory as pmml"),
    ],
)
def test_an_export_is_refused_from_the_layers_alone(format, fits, too_wide, message):
    check_net_export(format, NetParams(hidden=[fits] * 2), None)
    with pytest.raises(InputError, match=f"{message}.*model.hidden"):
        check_net_export(format, NetParams(hidden=[too_wide] * 2), None)
