"""The parts of dates, against pandas, and as trees take them."""

import numpy as np
import pandas as pd
import pytest
from helpers import field_meta

from shardfit import GBTRegressor, InputError
from shardfit.data.date_parts import VALUES, parts_of, telling_parts


def days_of(moments):
    return (moments.to_numpy("M8[s]").astype(np.int64) / 86_400).astype(np.float32)


@pytest.mark.parametrize(("first", "last", "step"), [("1583", "2500", "D"), ("1960", "2058", "5h")])
def test_the_parts_are_the_calendars(first, last, step):
    moments, parts = pd.date_range(first, last, freq=step, unit="s"), [*VALUES, "year"]
    for part, found in zip(parts, parts_of(parts, days_of(moments)), strict=True):
        np.testing.assert_array_equal(
            found, getattr(moments, part.replace("weekday", "day_of_week"))
        )


def test_a_missing_or_absurd_date_has_no_parts():
    assert np.isnan(parts_of([*VALUES], np.array([np.nan, np.inf, -1e30]))).all()


@pytest.mark.parametrize(
    ("periods", "step", "expected"),
    [
        (10, "D", []),
        (30, "D", ["weekday"]),
        (100, "h", ["hour"]),
        (40, "MS", ["weekday", "month"]),
        (800, "D", ["weekday", "day", "month"]),
    ],
)
def test_only_parts_that_vary_and_repeat_are_taken(periods, step, expected):
    assert telling_parts(days_of(pd.date_range("2024", periods=periods, freq=step))) == expected


@pytest.fixture
def weekends():
    X = pd.DataFrame({"day": pd.date_range("2020", periods=1200)})
    return X, 1.0 * (X.day.dt.day_of_week > 4)


def test_trees_carry_a_weekly_pattern_on_to_later_dates(weekends):
    X, y = weekends
    model = GBTRegressor(date_parts=True, rounds=60, max_depth=1).fit(X[:900], y[:900])
    np.testing.assert_allclose(model.predict(X[900:]), y[900:], atol=0.01)
    assert model.feature_importances_.tolist() == [1]


@pytest.mark.parametrize("column", ["day", 0])
def test_a_monotone_date_has_no_parts(weekends, column):
    X, y = weekends
    keys = {"date_parts": True, "rounds": 9}
    model = GBTRegressor(increasing=[column], **keys).fit(X, y + X.index / 1000)
    assert np.diff(model.predict(X)).min() == 0 < np.ptp(model.predict(X))
    with pytest.raises(InputError, match="its weekday and other parts are inputs too"):
        GBTRegressor(increasing=[column], **keys).fit(
            X, y, start_from=GBTRegressor(**keys).fit(X, y)
        )


def test_a_job_stores_the_parts_of_all_but_a_monotone_date(tmp_path, weekends):
    table = weekends[0].assign(since=weekends[0].day[::-1].to_numpy(), y=weekends[1])
    fields = field_meta(tmp_path, table, model={"date_parts": True, "decreasing": ["since"]})
    assert fields["day"].date_parts == ["weekday", "day", "month"]
    assert fields["since"].date_parts is None
