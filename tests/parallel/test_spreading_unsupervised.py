"""The steps of LDA and PCA store the same on a cluster as here, however the input is cut."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from engine_cases import prepare_and_bin, small_shards, write_data, write_engine_job
from spreading import pretend_to_be_on_a_cluster
from topic_cases import themed_texts

from shardfit import InputError
from shardfit.algorithms.interface import FitContext
from shardfit.job.loading import load_job
from shardfit.parallel.compute import Compute
from shardfit.parameters import checked
from shardfit.storage.cache import StepResult
from shardfit.storage.store import Draft


def stored(job_file, cache):
    """The summaries and the files of prepare, bin and evaluate."""
    job, found = load_job(job_file), {}
    with small_shards():
        prepared, binned = prepare_and_bin(job_file, f"cache={cache}")
    chosen, context = job.algorithm, FitContext(Compute(workers=1))
    data = chosen.input.open(prepared.folder, binned.folder, context)
    learned = chosen.fit(data, checked(chosen.params, job.model), context).learned
    (model := job.folder / "model").write(chosen.file_name, learned.to_bytes())
    trained, draft = StepResult("train", "", model, {}, False), Draft(job.folder, "evaluated")
    findings = chosen.evaluate(trained, prepared.folder, draft)
    steps = {"prepare": prepared.folder, "bin": binned.folder, "evaluate": draft.finish()}
    for step, folder in steps.items():
        names = sorted(folder.manifest()["files"])
        assert [x.name for x in folder.children("") if x.name != "manifest.json"] == sorted(
            {name.partition("/")[0] for name in names}
        )
        found |= {f"{step}/{name}": folder.read(name) for name in names}
    return found | {"summary": prepared.summary, "findings": findings, "digest": learned.digest}


@pytest.fixture
def both(tmp_path, monkeypatch):
    def compare(algorithm, data, model):
        job = write_engine_job(tmp_path, algorithm, data, model)
        here = stored(job, "here")
        pieces = pretend_to_be_on_a_cluster(monkeypatch)
        assert stored(job, "there") == here
        assert len(pieces) > 3
        return here

    return compare


def spoil(folder, line):
    for at in (0, 4):
        with (folder / "parts" / f"{at}.csv").open("a") as file:
            file.write(line)


def test_topics_of_a_table(tmp_path, both):
    data = write_data(tmp_path, "lda") | {"max_malformed": 0.01, "test": "parts/2.csv"}
    spoil(tmp_path, "one,too,many\n")
    here = both("lda", data, {"topics": 3, "sweeps": 10})
    assert len(here["prepare/rejects.csv"].splitlines()) == 3
    with pytest.raises(InputError, match=r"2 of 302 rows are malformed.*0\.csv, line 32"):
        prepare_and_bin(tmp_path / "job.yaml", "data.max_malformed=0.005")


def test_topics_do_not_depend_on_how_the_documents_are_cut(tmp_path):
    def result(cuts):
        (folder := tmp_path / str(len(cuts)) / "parts").mkdir(parents=True)
        texts = [f"{text} rare{at // 40}" for at, text in enumerate(themed_texts(200))]
        for at, own in enumerate(np.split(np.array(texts), cuts)):
            (folder / f"{at}.txt").write_text("\n".join(own))
        data, model = {"train": "parts", "format": "lines"}, {"topics": 3, "min_documents": 36}
        found = stored(write_engine_job(folder.parent, "lda", data, model), "cache")
        shares = pd.read_parquet(io.BytesIO(found["evaluate/document_topics.parquet"]))
        described = json.loads(found["evaluate/topics.json"]), found["findings"]
        return found["digest"], described, shares.drop(columns="document").to_dict()

    assert result([]) == result([1, 70, 71, 150])


def test_components_of_a_table(tmp_path, both):
    data = write_data(tmp_path, "pca") | {"max_malformed": 0.01, "filter": "x0 > 2.9"}
    spoil(tmp_path, "3" + "," * 39 + "\n")
    here = both("pca", data | {"test": "parts/2.csv"}, {"components": 3})
    assert here["summary"]["left_out"]["train"]["malformed"] == 2
    assert here["summary"]["left_out"]["train"]["filtered out"] > 1000


def test_components_of_libsvm(tmp_path, both):
    random = np.random.default_rng(0)
    (tmp_path / "parts").mkdir()
    for at in range(4):
        rows = [sorted(random.choice(20 + at, 5, False) + 1) for _ in range(100)]
        lines = ["0 " + " ".join(f"{x}:{random.random():.2f}" for x in row) for row in rows]
        (tmp_path / "parts" / f"{at}.txt").write_text("\n".join(lines))
    both("pca", {"train": "parts", "valid": 0.2}, {"components": 3})
