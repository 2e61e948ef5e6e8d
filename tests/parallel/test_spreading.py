"""prepare and bin store the same on a cluster as here. test_cluster.py does it on a real one."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_table, run_steps, thorough, write_job
from hypothesis import given
from hypothesis import strategies as st
from spreading import pretend_to_be_on_a_cluster

from shardfit.data import shards
from shardfit.errors import InputError
from shardfit.fields.distinct import DistinctCounter


def stored(job, cache, *keys):
    found = {}
    for until in ("prepare", "bin"):
        result = run_steps(job, f"cache={cache}", *keys, until=until)
        found[until] = {key: value for key, value in result.summary.items() if key != "prepared"}
        assert sorted(path.name for path in result.folder.children("")) == sorted(
            ["manifest.json", *result.folder.manifest()["files"]]
        )
        for name in result.folder.manifest()["files"]:
            content = result.folder.read(name)
            is_table = name.endswith(".parquet")
            found[name] = repr(shards.from_parquet(content).to_pydict()) if is_table else content
    return found


def write_parts(folder, task, suffix="csv"):
    table = make_table(task, n_rows=5000)
    random = np.random.default_rng(1)
    table["day"] = (pd.Timestamp("2025-01-01") + pd.to_timedelta(table.index // 20, "D")).date
    table["who"] = random.integers(300, size=len(table))
    table["w"] = random.choice([0, 0.1, 0.7, 3.3], len(table))
    table.loc[::97, "y"] = None
    (folder / "parts").mkdir()
    for at, (start, stop) in enumerate([(0, 1), (1, 1), (1, 2700), (2700, 2750), (2750, 5000)]):
        path, part = folder / "parts" / f"{at}.{suffix}", table[start:stop]
        if suffix == "jsonl":
            part.astype({"day": str}).to_json(path, orient="records", lines=True)
        else:
            getattr(part, f"to_{suffix}".replace("xlsx", "excel"))(path, index=False)


@pytest.fixture
def both(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_CELLS", 1000)

    def compare(**data):
        job = write_job(tmp_path, data={"train": "parts", **data})
        here = stored(job, "here")
        pieces = pretend_to_be_on_a_cluster(monkeypatch)
        assert stored(job, "there") == here
        assert len(pieces) > 10
        return here

    return compare


@thorough
@pytest.mark.parametrize(
    ("task", "suffix", "data"),
    [
        ("binary", "csv", {"negative_sample": 0.4, "weight": "w", "filter": "age > 25"}),
        ("multiclass", "parquet", {"split": "stratified", "test": "parts/2.parquet"}),
        ("regression", "csv", {"split": "time", "time": "day", "weight": "w"}),
        ("binary", "jsonl", {"split": "group", "group": "who", "positive": ["yes"]}),
        ("binary", "xlsx", {"valid": "parts/3.xlsx"}),
    ],
)
def test_the_same_is_stored(tmp_path, both, task, suffix, data):
    write_parts(tmp_path, task, suffix)
    assert "train-00001.parquet" in both(**data)


def test_the_same_is_stored_however_many_threads_share_the_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_CELLS", 1000)
    write_parts(tmp_path, "regression")
    job = write_job(tmp_path, data={"train": "parts", "weight": "w", "time": "day"})
    alone = stored(job, "alone", "compute.threads=1")
    assert "train-00002.npz" in alone
    assert stored(job, "shared", "compute.threads=3") == alone


def test_the_same_is_stored_of_libsvm(tmp_path, both):
    random = np.random.default_rng(0)
    (tmp_path / "parts").mkdir()
    for at in range(3):
        rows = [sorted(random.choice(40, random.integers(1, 9), False) + 1) for _ in range(400)]
        lines = [f"{len(row) % 2} " + " ".join(f"{x}:{x / 7:.2f}" for x in row) for row in rows]
        (tmp_path / "parts" / f"{at}.txt").write_text("\n".join(lines))
    assert "train-00004.parquet" in both(target="label")


def test_malformed_rows_are_judged_by_their_share_of_all_files(tmp_path, both):
    write_parts(tmp_path, "binary")
    for at in (0, 4):
        with (tmp_path / "parts" / f"{at}.csv").open("a") as file:
            file.write("1,2,3,4,5,6,7,8,9,10,11,12\n")
    assert len(both(max_malformed=0.01)["rejects.csv"].splitlines()) == 3
    with pytest.raises(InputError, match=r"2 of 5,002 rows are malformed.*0\.csv, line 3"):
        run_steps(tmp_path / "job.yaml", "data.max_malformed=0.0001")


@given(st.lists(st.lists(st.sampled_from("abcdefghijkl"), max_size=9), min_size=1, max_size=4))
def test_distinct_values_are_counted_the_same_in_parts(parts):
    whole, merged = DistinctCounter(4), DistinctCounter(4)
    for texts in parts:
        part = DistinctCounter(4)
        for counter in (whole, part):
            counter.add_categories(pa.array(texts, pa.string()))
        merged.count_in(part)
    assert merged.result() == whole.result()
