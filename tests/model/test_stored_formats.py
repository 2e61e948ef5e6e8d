"""Samples of the formats that came after the first release."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from export_cases import STORED, documented
from reading import columns

from shardfit.data.shards import PreparedTable
from shardfit.publishing.lineage import trainings_of
from shardfit.storage.store import Folder

MODEL = STORED / "gbt-format-4"


@pytest.mark.parametrize("model", [MODEL, STORED / "trees-format-4"], ids=["codes", "tables"])
def test_a_later_xgboost_encoding_is_still_read_as_the_docs_say(model):
    booster = xgboost.Booster(model_file=model / "model.xgboost.json")
    rows = pd.read_csv(f"{model}.csv", keep_default_na=False, na_values="")
    scores = booster.predict(documented("encode")(booster, rows))
    np.testing.assert_allclose(scores, pd.read_csv(f"{model}-scores.csv").score, atol=1e-5)


def test_a_lineage_says_whether_its_groups_went_by_value():
    (later,) = trainings_of(Folder(str(MODEL)))
    (earlier,) = trainings_of(Folder(str(min((STORED / "history-format-1/models").iterdir()))))
    assert (later.group, later.groups_by_value) == ("id", True)
    assert (earlier.group, earlier.groups_by_value) == ("id", False)


def test_prepared_shards_open():
    table = PreparedTable.open(Folder(str(STORED / "prepared-format-3")))
    incomes = columns(table)["income"] + columns(table, "valid")["income"]
    assert sorted(incomes) == sorted(pd.read_csv(f"{MODEL}.csv").income)
    assert table.spellings == {"code": ["1.0", "2.0", "30.0"]}


def test_prepared_shards_with_formulas_open():
    table = PreparedTable.open(Folder(str(STORED / "prepared-format-4")))
    rows = pd.DataFrame(columns(table))
    assert table.features == ["amount", "age", "gappy", "active", "north", "per_year"]
    assert rows.north.tolist() == rows.city.isin(["a", "e"]).tolist()
