"""Quality on public data, against the better of LightGBM and XGBoost in the same run."""

import equal_settings
import pytest
from helpers import thorough, write_job


@thorough
@pytest.mark.parametrize("name", equal_settings.DATA_SETS)
def test_quality_is_level_with_the_better_peer(public_data, name):
    data = equal_settings.DATA_SETS[name](public_data)
    ours, *peers = (equal_settings.score(trainer, data) for trainer in equal_settings.TRAINERS)
    if data.metric == "RMSE":
        assert ours <= 1.02 * min(peers)
    else:
        assert ours >= max(peers) - {"AUC": 0.003, "accuracy": 0.005}[data.metric]


@thorough
def test_a_forest_on_adult_is_level_with_scikit_learns(public_data):
    ours, theirs = equal_settings.forest_aucs(equal_settings.adult(public_data))
    assert ours == pytest.approx(theirs, abs=0.005)


@thorough
def test_adult_runs_from_the_file_as_it_is_published(public_data, run, tmp_path):
    data = {
        "train": str(public_data / "adult/adult.data.gz"),
        "columns": [*(f"x{number}" for number in range(14)), "y"],
        "missing": ["?"],
    }
    result = run(write_job(tmp_path, data=data, model={"rounds": 200}))
    assert sum(result["rows"].values()) == 32_561
    assert result["metrics"]["valid"]["auc"] > 0.92
