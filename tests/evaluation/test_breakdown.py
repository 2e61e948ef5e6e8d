"""Intervals, segments, cut-offs and calibration, against scikit-learn, pandas and plain loops."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from shardfit.evaluation.cutoffs import Cutoffs, crossings
from shardfit.evaluation.difference import difference, estimate, row_values
from shardfit.evaluation.metrics import Scorecard
from shardfit.evaluation.outcomes import Outcomes
from shardfit.evaluation.reliability import reliability
from shardfit.evaluation.segments import periods_of, segments_of
from shardfit.report.sections.cutoffs import cutoff_text


def ks(y, score, sample_weight):
    def share_up_to(value, of):
        return sample_weight[of & (score <= value)].sum() / sample_weight[of].sum()

    return max(abs(share_up_to(x, y == 1) - share_up_to(x, y == 0)) for x in set(score))


PEERS = {
    "auc": metrics.roc_auc_score,
    "ks": ks,
    "average_precision": metrics.average_precision_score,
    "brier": metrics.brier_score_loss,
}


def tied_rows(n_rows=200, seed=0):
    """Scores, labels that are true to them, and weights."""
    random = np.random.default_rng(seed)
    score = special.expit(random.normal(-1, 1.3, n_rows)).round(2).clip(0.01, 0.99)
    return score, 1.0 * (random.random(n_rows) < score), random.uniform(0.2, 3, n_rows)


def both(score):
    return np.column_stack([1 - score, score])


def outcomes(score, y, weight, groups=None):
    return Outcomes.of("binary", both(score), y, weight, groups)


@pytest.mark.parametrize("metric", PEERS)
def test_a_metric_and_each_rows_influence_are_the_peers(metric):
    score, y, weight = tied_rows(80)
    expected = PEERS[metric](y, score, sample_weight=weight)
    (card := Scorecard("binary")).add(both(score), y, weight)
    value, influence = estimate(metric, row_values(metric, both(score), y), y, weight)
    assert [card.result()[metric], value] == pytest.approx([expected] * 2)
    nudged = [PEERS[metric](y, score, sample_weight=weight * (1 + 1e-6 * x)) for x in np.eye(80)]
    np.testing.assert_allclose(influence, (np.array(nudged) - expected) / 1e-6, atol=1e-6)


def test_ks_is_scipys_with_a_weight_as_repeated_rows():
    score, y, weight = tied_rows()
    counts = np.ceil(weight).astype(int)
    (card := Scorecard("binary")).add(both(score), y, counts * 1.0)
    samples = (score[y == own].repeat(counts[y == own]) for own in (0, 1))
    assert card.result()["ks"] == pytest.approx(stats.ks_2samp(*samples).statistic)


def test_intervals_are_as_wide_as_the_spread_of_fresh_samples():
    found, gaps = [], []
    for seed in range(200):
        score, y, weight = tied_rows(1000, seed)
        found.append(outcomes(score, y, weight).measured())
        other = (score + np.random.default_rng([seed, 1]).normal(0, 0.2, 1000)).round(1)
        gaps.append([difference(x, score, other, y, weight, np.arange(1000)) for x in [*PEERS][:3]])
    for name in (*PEERS, "observed"):
        spread = np.std([(own["metrics"] | own)[name] for own in found])
        width = np.mean([np.ptp(own["intervals"][name]) for own in found])
        assert width == pytest.approx(2 * 1.96 * spread, rel=0.2), name
    for *_, gap, low, high in np.transpose(gaps, (1, 2, 0)):
        assert 0.85 < np.mean(high - low) / (2 * 1.96 * gap.std()) < 1.35


def test_copies_in_one_group_do_not_narrow_an_interval_and_few_rows_have_none():
    rows = tied_rows()
    copies = outcomes(*(np.tile(x, 5) for x in rows), np.tile(np.arange(1, 201), 5)).measured()
    for name, interval in outcomes(*rows).measured()["intervals"].items():
        assert copies["intervals"][name] == pytest.approx(interval)
    few = outcomes(*(x[:15] for x in rows)).measured()
    assert "auc" in few["metrics"]
    assert few["intervals"] == {}
    one_class = outcomes(rows[0], np.zeros(200), rows[2]).measured()
    assert [*one_class["metrics"]] == ["logloss", "accuracy", "brier"]


ROW = st.tuples(st.integers(0, 6), st.booleans(), st.integers(1, 4), st.integers(0, 50))


@given(st.lists(ROW, min_size=1, max_size=30), st.integers(1, 100))
def test_a_budget_flags_the_most_whole_ties_that_fit(rows, percent):
    score, y, weight, amount = np.array(rows, float).T
    (found,) = Cutoffs(score, y, weight).at_budgets([percent / 100], amount)
    fitting = [x for x in score if 100 * weight[score >= x].sum() <= percent * weight.sum()]
    flagged = score >= min(fitting, default=np.inf)

    def mean(values, weights):
        return pytest.approx(np.average(values, weights=weights)) if weights.sum() else None

    assert (found["cutoff"], found["rows"]) == (min(fitting, default=None), flagged.sum())
    assert found["share"] == mean(flagged, weight)
    assert found["precision"] == mean(y, weight * flagged)
    assert found["recall"] == mean(flagged, weight * y)
    assert found["amount_caught"] == mean(flagged, weight * y * amount)


def test_approvals_are_those_below_the_printed_cutoff():
    score, y, weight = tied_rows(500)
    score = 0.3 + score / 3e5  # so that four digits are too few
    found = Cutoffs(score, y, weight).approvals()
    assert len(found) >= 11
    for own in found:
        approved = score < float(cutoff_text(own).replace("none", "inf"))
        assert own["approved"] == pytest.approx(np.average(approved, weights=weight))
        assert own["approved_rate"] == pytest.approx(np.average(y, weights=weight * approved))
        assert own["recall"] == pytest.approx(np.average(~approved, weights=weight * y))
        if not approved.all():
            assert own["declined_rate"] == pytest.approx(np.average(y, weights=weight * ~approved))


def test_crossings_by_hand():
    new, published = np.array([[9, 8, 8, 1, 1, 7], [9, 2, 2, 7, 5, 3]]) / 10
    y, weight = np.array([[1, 1, 0, 0, 1, 0], [1, 1, 2, 3, 2, 1]]) * 1.0
    (found,) = crossings(new, published, y, weight, [0.4])
    assert (found["new"]["cutoff"], found["published"]["cutoff"]) == (0.8, 0.7)
    assert found["flagged_by_both"] == {"rows": 1, "share": 0.1, "rate": 1}
    assert found["newly_flagged"] == {"rows": 2, "share": 0.3, "rate": 1 / 3}
    assert found["no_longer_flagged"] == {"rows": 1, "share": 0.3, "rate": 0}
    assert found["at_published_cutoff"] == {"rows": 4, "share": 0.5, "rate": 0.4}


def test_the_calibration_error_is_that_of_pandas():
    score, y, weight = tied_rows(3000)
    rows = pd.DataFrame({"weight": weight, "gap": weight * (score - y)}).groupby(-score).sum()
    tenth = (10 * (rows.weight.cumsum() - rows.weight) / weight.sum()).astype(int)
    expected = rows.gap.groupby(tenth).sum().abs().sum() / (weight * y).sum()
    assert reliability(outcomes(score, y, weight))["error"] == pytest.approx(expected)
    assert reliability(outcomes(score, 0 * y, weight)) is None


@pytest.mark.parametrize("n_rows", [60, 1000])
def test_true_scores_are_not_flagged_and_err_as_much_as_chance(n_rows):
    found = [reliability(outcomes(*tied_rows(n_rows, seed))) for seed in range(150)]
    assert sum(bool(own["fault"]) for own in found) <= 1
    errors, chances = ([own[key] for own in found] for key in ("error", "chance"))
    assert np.mean(errors) == pytest.approx(np.mean(chances), rel=0.1)


def test_a_wrong_mean_and_a_wrong_slope_are_flagged_but_not_in_a_few_groups():
    score, y, weight = tied_rows(4000)
    fault = reliability(outcomes(score / 2, y, weight))["fault"]
    means = [np.average(x, weights=weight) for x in (score / 2, y)]
    assert [fault["share"], fault["predicted"], fault["observed"]] == pytest.approx([1, *means])
    flat = score.mean() + (score - score.mean()) / 4
    assert reliability(outcomes(flat, y, weight))["fault"]["share"] < 0.2
    copies = [np.tile(x[:20], 200) for x in (score, y, weight)]
    assert reliability(outcomes(*copies))["fault"]
    assert not reliability(outcomes(*copies, np.tile(np.arange(1, 21), 200)))["fault"]


def labels_of(segments):
    return [segments.labels[at] for at in segments.places]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (["b", None, "(missing)"], "category", ["b", "((missing))", "(missing)"]),
        ([2.0, None, -0.0, 0.5], "number", ["2", "(missing)", "0", "0.5"]),
        ([1.0, 0.0], "boolean", ["true", "false"]),
        ([31.0, None], "date", ["1970-02-01", "(missing)"]),
        ([31.5], "date", ["1970-02-01 12:00:00"]),
    ],
)
def test_a_segment_is_named_by_its_value(values, kind, expected):
    assert labels_of(segments_of(pa.array(values), kind, "month")) == expected


def test_many_values_become_ranges_periods_or_others():
    numbers = pa.array([*np.arange(100.0), None])
    tenths = [f"{x // 10 * 10} to {x // 10 * 10 + 9}" for x in range(100)]
    assert labels_of(segments_of(numbers, "number", "month")) == [*tenths, "(missing)"]
    months = pd.date_range("1970-01-01", periods=100).strftime("%Y-%m")
    assert labels_of(segments_of(numbers, "date", "month")) == [*months, "(missing)"]
    assert periods_of(pa.array(np.arange(500.0)), "date", "day").labels[0] == "1970-01"
    assert labels_of(periods_of(pa.nulls(1, pa.float64()), "date", "day")) == ["(missing)"]
    names = pa.array([*map(str, range(450)), "449"])
    each = segments_of(names, "category", "month").rows_of_each()
    assert (len(each["449"]), len(each["(others)"])) == (2, 50)
