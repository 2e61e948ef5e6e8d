"""Batch scoring: kept columns, folders of parts, and drift against training."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import make_table, run_steps, thorough, write_job
from report_cases import gather_model, run_to_evaluate
from spreading import pretend_to_be_on_a_cluster
from topic_cases import THEMES, themed_texts

import shardfit
from shardfit.batch_scoring import score_files
from shardfit.cli import main
from shardfit.data.shards import PreparedTable
from shardfit.evaluation.drift import drift_of_table
from shardfit.parallel.compute import Launch
from shardfit.storage.store import Folder

STORED = Path(__file__).parents[1] / "stored"
FIRST = STORED / "gbt-format-1"
PARTS = [f"part-00000{number}.csv" for number in range(3)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A job with down-sampled negatives, its steps, and a folder with its model."""
    folder = tmp_path_factory.mktemp("trained")
    make_table(n_rows=900, seed=1).to_csv(folder / "valid.csv", index=False)
    data = {"valid": "valid.csv", "negative_sample": 0.5}
    _, steps = run_to_evaluate(write_job(folder, make_table(n_rows=6000), data))
    model = gather_model(folder / "job" / "models", steps)
    pointer = {"format": 1, "model": f"models/{model.name}"}
    (folder / "job" / "published.json").write_text(json.dumps(pointer))
    return folder, model


def psi(expected, actual):
    floor = 0.5 / min(expected.sum(), actual.sum())
    before, after = (np.maximum(rows / rows.sum(), floor) for rows in (expected, actual))
    return ((after - before) * np.log(after / before)).sum()


def write_parts(folder, rows, n_parts=3):
    folder.mkdir()
    for at, part in enumerate(np.array_split(np.arange(len(rows)), n_parts)):
        rows.iloc[part].to_csv(folder / f"{at}.csv", index=False)
    return folder


def test_drift_of_the_score_and_a_field_match_counts_made_by_hand(trained, tmp_path):
    folder, model = trained
    rows = make_table(n_rows=2000, seed=2).assign(amount=lambda x: x.amount * 3)
    rows.to_csv(tmp_path / "new.csv", index=False)
    result = score_files(folder / "job", tmp_path / "new.csv", tmp_path / "out.parquet")
    drift = result["drift"]
    assert (result["model"], drift["rows"]) == (model.url, 2000)
    assert drift["largest"]["name"] == next(iter(drift["fields"])) == "amount"
    assert max(list(drift["fields"].values())[1:]) < 0.03  # down-sampling is made up for

    amount = model.read_json("fields.json")["fields"][0]
    edges = np.float32([-np.inf, *amount["coarse"]["edges"], np.inf])
    before = np.array([2 * x["rows"][0] + x["rows"][1] for x in amount["bins"]])
    after = np.append(np.histogram(np.float32(rows.amount), edges)[0], 0)
    assert drift["fields"]["amount"] == pytest.approx(psi(before, after))

    usual = np.float32(shardfit.load(model.url).score(folder / "valid.csv").score)
    edges = [0, *model.read_json("baseline.json")["scores"][0]["edges"], 1]
    before = np.histogram(usual, edges)[0]
    assert len(before) == 10
    largest_tie = np.unique(usual, return_counts=True)[1].max()
    assert np.abs(before.cumsum() - np.arange(90, 901, 90)).max() < largest_tie
    after = np.histogram(np.float32(pd.read_parquet(tmp_path / "out.parquet").score), edges)[0]
    assert drift["score"] == pytest.approx(psi(before, after))


def test_a_prepared_table_has_the_drift_of_its_raw_rows(trained, tmp_path):
    rows = make_table(n_rows=500, seed=3).assign(age=lambda x: x.age + 20)
    table = PreparedTable.open(run_steps(write_job(tmp_path, rows), until="prepare").folder)
    raw = score_files(trained[1].url, tmp_path / "train.csv", tmp_path / "out.csv")
    assert drift_of_table(trained[1], table)["fields"] == raw["drift"]["fields"]

    broken = rows.drop(columns="city").assign(age="unknown")
    table = PreparedTable.open(run_steps(write_job(tmp_path, broken), until="prepare").folder)
    fields = drift_of_table(trained[1], table)["fields"]
    assert min(fields["age"], fields["city"]) > 3


@pytest.mark.parametrize("name", ["gbt-format-1", "rf-format-2", "nn-format-1"])
def test_models_of_earlier_releases_give_the_drift_of_their_fields(tmp_path, name):
    rows = make_table(n_rows=3000, seed=4)
    rows.assign(age=rows.age + 30, city="b").to_csv(tmp_path / "new.csv", index=False)
    drift = score_files(STORED / name, tmp_path / "new.csv", tmp_path / "out.csv")["drift"]
    assert drift["score"] is None
    assert min(drift["fields"].pop("age"), drift["fields"].pop("city")) > 1
    assert 0 < max(drift["fields"].values()) < 0.1


@pytest.mark.parametrize("out", ["parts", "parts.csv/"])
def test_parts_hold_what_one_file_does(trained, tmp_path, out):
    rows = make_table(n_rows=300, seed=5).assign(id=[f"{n:05}" for n in range(300)])
    data = write_parts(tmp_path / "data", rows.assign(age=[*rows.age[:-1], "old"]))
    (data / "1-empty.csv").touch()
    options = {"keep": ["id"], "max_malformed": 0.005}  # which the last file alone is over
    one = score_files(trained[1].url, data, tmp_path / "one.parquet", **options)
    many = score_files(trained[1].url, data, f"{tmp_path}/{out}", **options)
    read = pd.read_parquet if out == "parts" else lambda url: pd.read_csv(url, dtype={"id": str})
    joined = pd.concat(map(read, many["files"]), ignore_index=True)
    pd.testing.assert_frame_equal(joined, pd.read_parquet(one["out"]))
    assert joined.id.tolist() == rows.id.tolist()
    assert (len(many["files"]), many["rows"], many["drift"]["rows"]) == (3, 299, 299)
    assert (many["drift"], many["read_as"]) == (one["drift"], one["read_as"])
    assert Path(many["rejects"]).read_text() == Path(one["rejects"]).read_text()


def test_a_part_is_read_as_the_other_files_show(tmp_path):
    (data := tmp_path / "data").mkdir()
    header = "amount|age|gappy|city|active\n"
    (data / "a.txt").write_text(f"{header}2,5|30|0,25|a|true\n")
    (data / "b.txt").write_text(f"{header}1,234|30|1|a|true\n")
    row = {"amount": [2.5, 1.234], "age": 30, "gappy": [0.25, 1], "city": "a", "active": True}
    scores = pd.read_parquet(score_files(FIRST, data, tmp_path / "parts")["out"])
    pd.testing.assert_frame_equal(scores, shardfit.load(FIRST).score(pd.DataFrame(row)))


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    rows = make_table(n_rows=30)
    data, out = write_parts(tmp_path / "data", rows), tmp_path / "data" / "scores [1]"
    score_files(FIRST, data, out)
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    rows.assign(age="old").to_csv(data / "2.csv", index=False)
    with pytest.raises(shardfit.InputError, match=r"30 of 50 rows are malformed.*2\.csv, line 2"):
        score_files(FIRST, data, out, max_malformed=0.5)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before

    (data / "2.csv").unlink()
    assert score_files(FIRST, data, out)["rows"] == len(pq.read_table(out)) == 20
    assert (out / "_SUCCESS").exists()
    (out / "_scores.json").unlink()  # so the parts are now another tool's
    with pytest.raises(shardfit.InputError, match="which scoring did not write"):
        score_files(FIRST, data, out)
    with pytest.raises(shardfit.InputError, match="holds a file to score"):
        score_files(FIRST, data, tmp_path)


def test_kept_columns_stay_as_they_were_stored_or_spelt(tmp_path):
    rows = make_table(n_rows=2).assign(id=[2**62 + 1, 7], **{"=note": ["=1+1", "plain"]})
    rows.assign(id=rows.id.astype("category")).to_parquet(tmp_path / "a.parquet")
    rows.assign(amount=["1.50", "1e1"]).to_csv(tmp_path / "b.csv", index=False)

    def kept(data, out, names):
        assert main(["score", str(FIRST), str(data), "--out", str(out), "--keep", names]) == 0
        return out

    typed = pq.read_table(kept(tmp_path / "a.parquet", tmp_path / "_out.parquet", "id,=note"))
    assert typed.column_names == ["id", "=note", "score"]
    assert typed.to_pydict()["id"] == rows.id.tolist()
    mixed = pq.read_table(kept(tmp_path, tmp_path / "_parts", "id,amount")).to_pydict()
    assert mixed["id"] == [str(2**62 + 1), "7"] * 2
    assert mixed["amount"][2:] == ["1.50", "1e1"]
    lines = kept(tmp_path / "b.csv", tmp_path / "_out.csv", "=note").read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == ['"\'=note"', '"\'=1+1"', '"plain"']


@pytest.mark.parametrize(
    ("model", "keep", "message"),
    [
        ("gbt-format-1", "ID", "has no column 'ID'. Did you mean 'id'?"),
        ("gbt-format-1", "score", "the scores have such a column"),
        ("gbt-format-1", "tags", "CSV cannot hold 'tags'"),
        ("bags-format-2", "id", "libsvm files have no columns"),
        ("lda-format-1", "id", "set data.id"),
    ],
)
def test_what_cannot_be_kept_is_refused(tmp_path, model, keep, message):
    make_table(n_rows=1).assign(id=1, score=0, tags=[["a"]]).to_parquet(tmp_path / "rows")
    with pytest.raises(shardfit.InputError, match=message):
        score_files(STORED / model, tmp_path / "rows", tmp_path / "out.csv", keep=[keep])
    assert not (tmp_path / "out.csv").exists()


@thorough
def test_scores_go_from_s3_to_s3(s3, trained, tmp_path):
    rows, bucket = make_table(n_rows=60).assign(id=range(60)), Folder(s3.new_folder())
    for name in [*trained[1].manifest()["files"], "manifest.json"]:
        bucket.write(f"model/{name}", trained[1].read(name))
    for path in write_parts(tmp_path / "data", rows).iterdir():
        bucket.write(f"data/{path.name}", path.read_bytes())
    local = score_files(trained[1].url, tmp_path / "data", tmp_path / "one.csv", keep=["id"])
    for out in ("one.csv", "parts [1].csv/", "parts [1].csv/"):
        result = score_files(*map(bucket.path, ("model", "data", out)), keep=["id"])
        assert result["drift"] == local["drift"]
    assert bucket.read("one.csv") == (tmp_path / "one.csv").read_bytes()
    parts = bucket / "parts [1].csv"
    assert sorted(parts.etags()) == ["_SUCCESS", "_scores.json", *PARTS]
    lines = [line for name in PARTS for line in parts.read(name).splitlines()[1:]]
    assert lines == bucket.read("one.csv").splitlines()[1:]


def test_parts_that_are_joined_give_the_files_of_one_process(trained, tmp_path, monkeypatch):
    rows = make_table(n_rows=30).assign(age=["old", *range(28), "new"], id="=1")
    data = write_parts(tmp_path / "data", rows)
    options = {"keep": ["id"], "max_malformed": 0.1, "explain": True}
    alone = score_files(trained[1].url, data, tmp_path / "out" / "a.csv", **options)
    monkeypatch.setattr("shardfit.batch_scoring.scoring.run_on_cluster", lambda work, *_: work())
    pieces = pretend_to_be_on_a_cluster(monkeypatch)
    options["launch"] = Launch(cluster="auto")
    joined = score_files(trained[1].url, data, tmp_path / "out" / "b.csv", **options)
    assert (len(pieces), joined["malformed"], joined["drift"]) == (3, 2, alone["drift"])
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert len(files) == 4
    assert files["a.csv"] == files["b.csv"]
    assert files["a.csv.rejects.csv"] == files["b.csv.rejects.csv"]


def test_the_drift_of_components_is_the_psi_of_finely_binned_normal_rows(tmp_path):
    model = shardfit.load(STORED / "pca-format-1")
    basis, random = model._learned.basis, np.random.default_rng(0)
    usual = random.normal(size=(40_000, 2)) * np.sqrt(basis.variances)
    usual += basis.transform(basis.mean[None])
    moved = usual * [1, 1.5] + [usual[:, 0].std() / 2, 0]
    rows = pd.DataFrame(basis.inverse_transform(moved), columns=[*"abcd"])
    rows.assign(id=rows.index).to_parquet(tmp_path / "rows")
    result = score_files(STORED / "pca-format-1", tmp_path / "rows", tmp_path / "out", keep=["id"])
    assert pd.read_parquet(result["out"]).columns.tolist() == ["id", "pc1", "pc2"]
    for name, before, after in zip(["pc1", "pc2"], usual.T, moved.T, strict=True):
        edges = [-np.inf, *np.quantile(before, np.linspace(0.001, 0.999, 200)), np.inf]
        binned = psi(np.histogram(before, edges)[0], np.histogram(after, edges)[0])
        assert result["drift"]["fields"][name] == pytest.approx(binned, rel=0.1)


def test_documents_drift_when_their_topics_do(tmp_path):
    def drift_of(texts):
        pd.DataFrame({"body": texts}).to_csv(tmp_path / "texts.csv", index=False)
        result = score_files(STORED / "lda-format-1", tmp_path / "texts.csv", tmp_path / "out.csv")
        return result["drift"]

    assert drift_of(themed_texts(seed=1))["score"] < 0.01
    assert drift_of([THEMES[0]] * 60 + THEMES * 10)["score"] > 0.5
    assert drift_of(["zebra"]) is None


def test_a_stored_baseline_gives_the_drift_that_it_did(tmp_path):
    make_table(n_rows=300, seed=9).to_csv(tmp_path / "new.csv", index=False)
    result = score_files(STORED / "gbt-baseline-format-1", tmp_path / "new.csv", tmp_path / "out")
    assert result["drift"]["score"] == pytest.approx(0.0728807038)


def test_documents_in_parts_keep_their_names(tmp_path, monkeypatch):
    data = write_parts(tmp_path / "data", pd.DataFrame({"body": themed_texts(9)}))
    pieces = pretend_to_be_on_a_cluster(monkeypatch)
    parts = pd.read_parquet(score_files(STORED / "lda-format-1", data, tmp_path / "parts")["out"])
    assert len(pieces) == 3
    pd.testing.assert_frame_equal(parts, shardfit.load(STORED / "lda-format-1").score(data))
