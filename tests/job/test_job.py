"""The job file."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shardfit import InputError
from shardfit.job.loading import load_job
from shardfit.job.model_section import MODEL_SECTIONS
from shardfit.job.schema import Job

ROOT = Path(__file__).parents[2]
LEAST = "data:\n  train: a.csv\n  target: y\nmodel:\n  algorithm: gbt\n"


def load(folder, text=LEAST, *overrides):
    (folder / "my churn.yaml").write_text(text)
    return load_job(folder / "my churn.yaml", overrides)


def test_three_keys_are_enough_and_paths_start_at_the_file(tmp_path):
    job = load(tmp_path)
    assert job.name == "my churn"
    assert job.data.train == str(tmp_path / "a.csv")
    assert job.cache_folder.url == str(tmp_path / "runs/cache")
    assert load(tmp_path, LEAST, "output=s3://bucket/runs/").output == "s3://bucket/runs"


def test_labels_stay_as_they_were_written(tmp_path):
    job = load(tmp_path, LEAST, "data.positive=[yes, no, 007, 1, true, 2026-01-31]")
    assert job.data.positive == ["yes", "no", "007", "1", "true", "2026-01-31"]


def test_overrides_are_typed_and_may_open_a_section(tmp_path):
    job = load(tmp_path, LEAST, "model.learning_rate=1e-2", "compute.workers=3", "data.train=*.csv")
    assert (job.model.learning_rate, job.compute.workers) == (0.01, 3)
    assert job.data.train == str(tmp_path / "*.csv")
    assert load(tmp_path, LEAST, 'data.valid="0.3"').data.valid == 0.3


def test_json_with_tabs_is_a_job(tmp_path):
    text = '{\n\t"data": {"train": "a", "target": "y"},\n\t"model": {"algorithm": "gbt"}\n}'
    assert load(tmp_path, text).data.target == "y"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.max_dept=3", "model.max_dept is not a known key. Did you mean 'max_depth'?"),
        ("rounds=3", "Did you mean 'model.rounds'?"),
        ("model.rounds=0", "model.rounds must be greater than or equal to 1, but it is 0"),
        ("model.rounds=true", "model.rounds cannot be true or false"),
        ("model.l2=.inf", "model.l2 must be a finite number"),
        ("model.algorithm=svm", "model.algorithm must be 'auto', 'gbt', 'rf'"),
        ("model.trees=5", "model.trees is not a known key. It belongs to the algorithm rf"),
        ("model.metrics=f1", "model.metrics.0 must be 'auc', "),
        ("model.quantile=1", "model.quantile must be less than 1"),
        ("model={algorithm: rf, feature_subset: 3}", "model.feature_subset must be one of 'all'"),
        ("model={algorithm: rf, tree: 3}", "Did you mean 'trees'?"),
        ("model={rounds: 3}", "model.algorithm is required"),
        ("data.valid=1", "data.valid must be a path, or a share"),
        ("data.valid=20%", "data.valid must be a path, or a share"),
        ("data.missing=[NULL]", "put it in quotes"),
        ("output=my churn.yaml", "but that is a file"),
        ("name=cache", "name cannot be"),
        ("data.weight=y", "both the target and the weight"),
        ("data.ignore=y", "'y' is the target"),
        ("name=../up", "name must start with a letter or digit"),
        ("export=[pickle]", "export.0 must be 'onnx', 'pmml', 'sql' or 'xgboost'"),
        ("model=gbt", "model must have keys under it"),
        ("data.train.x=1", "train has no keys under it"),
        ("seed", "--set takes key=value"),
    ],
)
def test_a_bad_key_is_named(tmp_path, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, LEAST, override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a job"),
        ("data: {train: a}\nmodel: {algorithm: gbt}", "data.target is required"),
        (LEAST + "  rounds: [1\n", "line 7 is not valid YAML"),
        (LEAST + "  rounds: 1\n  rounds: 2\n", 'duplicate key "rounds"'),
        ("data: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, text)


def test_the_example_job_is_valid():
    assert load_job(ROOT / "deployments/churn.yaml").data.target == "churned"


def test_the_reference_of_job_keys_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/job_keys.py"], text=True)
    assert generated == (ROOT / "docs/job-keys.md").read_text(), "run scripts/job_keys.py"


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(LEAST + "#" * (4 << 20), "is over 4 MB", id="long"),
        pytest.param(LAUGHS, "aliases written out, is over 4 MB", id="aliases"),
        pytest.param("data: &a [*a]", "an alias holds itself", id="cycle"),
        pytest.param("- " * 5000, "nested too deeply", id="deep"),
        pytest.param("seed: " + "9" * 5000, "not valid YAML", id="digits"),
    ],
)
def test_a_file_beyond_the_limits_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_aliases_serve_and_delimiters_need_no_quotes(tmp_path):
    job = load(tmp_path, LEAST.replace("a.csv", "&rows a.csv\n  test: *rows"))
    assert job.data.test == job.data.train
    for written, meant in {"|": "|", "tab": "\t", "\\t": "\t", ";": ";", ",": ","}.items():
        assert load(tmp_path, LEAST, f"data.delimiter={written}").data.delimiter == meant


@pytest.mark.parametrize("algorithm", MODEL_SECTIONS)
def test_a_default_is_the_same_when_it_is_spelt_out(algorithm):
    """1 and 1.0 would give two cache keys."""
    job = Job.model_validate({"data": {"train": "a.csv"}, "model": {"algorithm": algorithm}})
    stored = json.dumps(job.model_dump())
    assert json.dumps(Job.model_validate_json(stored).model_dump()) == stored
