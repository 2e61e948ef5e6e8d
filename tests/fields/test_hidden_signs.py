"""Drift, signal, leaks and lost detail that the coarse bins alone would hide."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import field_meta, make_table, run_steps, write_job
from scipy.special import expit

import shardfit
from shardfit.batch_scoring.scoring import score_files
from shardfit.errors import InputError
from shardfit.fields.distinct import text_hashes


def shops(n_rows, seed, first=0):
    """5,000 rare levels, each with a rate of its own; and as many that mean nothing."""
    random = np.random.default_rng(seed)
    shop, other = random.integers(5000, size=(2, n_rows))
    y = random.random(n_rows) < expit(np.random.default_rng(0).normal(-1, 1.5, 5000)[shop])
    levels = {"shop": [f"s{n + first}" for n in shop], "idle": [f"i{n}" for n in other]}
    return pd.DataFrame({**levels, "fee": 0, "x": random.normal(size=n_rows).round(3), "y": y * 1})


def test_pooling_hides_no_signal_and_makes_up_none(tmp_path):
    fields = field_meta(tmp_path, shops(30_000, 1))
    shop, idle = fields["shop"], fields["idle"]
    assert shop.statistics["pooled_iv"] < 0.01 < 0.3 < shop.statistics["iv"]
    assert shop.statistics["ks"] > 20
    assert "signal in the rare categories" in shop.warnings["pooled"]
    assert (idle.statistics["iv"] < 0.01, idle.warnings) == (True, None)


@pytest.mark.parametrize("negative_sample", [1, 0.2])
def test_drift_inside_one_coarse_bin_shows_in_a_set_and_in_scoring(
    tmp_path, run_job, quick_fits, negative_sample
):
    shops(5000, 2, first=5000).assign(fee=500).to_csv(tmp_path / "new.csv", index=False)
    data = {"test": "new.csv", "negative_sample": negative_sample}
    result = run_job(write_job(tmp_path, shops(30_000, 1), data, export=[]))
    fields = shardfit.load(result["model"])._fields.features
    stored = {
        name: {x.name: x.statistics["psi"][name] for x in fields} for name in ("valid", "test")
    }
    scored = score_files(result["model"], tmp_path / "new.csv", tmp_path / "out.csv")
    assert max(stored["valid"].values()) < 0.05
    for found in (stored["test"], scored["drift"]["fields"]):
        assert min(found["fee"], found["shop"]) > 0.25
        assert max(found["idle"], found["x"]) < 0.05


def test_the_hashes_under_stored_counts_stay_as_they_are():
    assert text_hashes(pa.array(["a", "Zürich"])).tolist() == [
        13950350942979735504,
        7424669937979758302,
    ]


@pytest.mark.parametrize("time", [None, "day"])
def test_test_rows_drop_no_feature(tmp_path, time):
    table = make_table(n_rows=3000).assign(day=lambda x: x.index % 3)
    table.assign(age=table.age + 60, day=table.day + 2).to_csv(tmp_path / "test.csv", index=False)
    data = {"test": "test.csv", "time": time, "ignore": ["day"]}
    age = field_meta(tmp_path, table, data, select={"max_psi": 0.1})["age"]
    assert (age.role, age.statistics["psi"]["test"] > 1) == ("feature", True)


def test_an_unedited_field_meta_says_that_it_overrules_select_unless_it_gives_only_bins(tmp_path):
    first = run_steps(write_job(tmp_path, make_table()))
    before = {x["name"]: x for x in first.folder.read_json("fields.json")["fields"]}
    table, fields = make_table(seed=1), {"meta": first.folder.path("fields.json")}
    frozen = run_steps(write_job(tmp_path, table, fields=fields, select={"top": 2})).summary
    assert not frozen["dropped"]
    assert re.search("select.top cannot drop them.*fields.bins_only", *frozen["cautions"])

    fields["bins_only"] = True
    binned = run_steps(write_job(tmp_path, table, fields=fields, select={"top": 2}))
    assert (len(binned.summary["dropped"]), binned.summary["cautions"]) == (3, [])
    for field in binned.folder.read_json("fields.json")["fields"]:
        assert all(field.get(x) == before[field["name"]].get(x) for x in ("coarse", "edges"))


def test_a_leak_is_warned_of_by_its_iv_or_ks_too(tmp_path):
    random = np.random.default_rng(0)
    y = random.random(5000) < 0.05
    table = pd.DataFrame({"flag": y ^ (random.random(5000) < 0.03), "y": y})
    flag = field_meta(tmp_path, table)["flag"]
    assert flag.statistics["explained"] < 0.9
    assert re.search(r"an IV of [67].* KS of 9\d", flag.warnings["leak"])


def test_lost_detail_is_warned_of(tmp_path):
    table = pd.DataFrame({"day": 20260101 + np.arange(200) % 9, "w": 1.0, "y": np.arange(200.0)})
    table = table.assign(code=["7", "007"] * 100, far=table.index % 2 * 10**9)
    table.loc[0, ["w", "y"]] = 1e9
    fields = field_meta(tmp_path, table, {"weight": "w"})
    kinds = {name: list(field.warnings or ()) for name, field in fields.items()}
    assert kinds == {
        "day": ["rounding"],
        "code": ["spelling"],
        "far": [],
        "w": ["range"],
        "y": ["range"],
    }


def test_special_codes_that_float32_would_merge_have_a_bin_each(tmp_path):
    codes = [99999997, 99999998, 99999999]
    table = pd.DataFrame({"x": [5, 6, *codes, 99999996] * 10, "y": [0, 1, 1, 0] * 15})
    rows = field_meta(tmp_path, table, fields={"special": codes})["x"].bins
    assert {x["label"]: sum(x["rows"]) for x in rows[-4:-1]} == {f"= {code}": 10 for code in codes}

    table.astype({"x": "float32"}).to_parquet(tmp_path / "train.csv")
    with pytest.raises(InputError, match=r"stores 'x' as float32.*99999997 and 99999998"):
        field_meta(tmp_path, None, fields={"special": codes})
