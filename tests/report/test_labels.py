"""How numbers, counts and labels are spelt."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardfit.report.blocks import Bars
from shardfit.report.drawing import svg
from shardfit.report.labels import shortened, told_apart, width_of
from shardfit.report.rendering import number, percent, signed
from shardfit.report.sections.data import columns_table
from shardfit.report.sections.drift import drift_section
from shardfit.report.sections.overview import comparison_tiles
from shardfit.report.sections.training import importance_bars
from shardfit.topics.scoring import Coverage
from shardfit.topics.vocabulary import describe_reasons

PAST_DUE = ["number_of_times_past_due_30_59_days", "number_of_times_past_due_60_89_days"]


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0, "0.0%"),
        (8e-7, "<0.001%"),
        (8e-5, "0.008%"),
        (0.00096, "0.1%"),
        (0.1234, "12.3%"),
        (0.9996, ">99.9%"),
        (1 - 1e-16, "100.0%"),
        (-1e-17, "0.0%"),
        (-0.25, "-25.0%"),
    ],
)
def test_a_share_has_no_exponent_and_is_never_rounded_to_none_or_all(share, text):
    assert percent(share) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.8512345678901234, "0.8512"),
        (9999.7, "10,000"),
        (84260.08, "84,260"),
        (-1234.5678, "-1,235"),
        (0.00008, "0.00008"),
        (-0.0, "0"),
        (1.23456e-9, "1.235e-09"),
        (3e38, "3e+38"),
        (float("inf"), "inf"),
    ],
)
def test_a_number_has_four_digits_and_an_exponent_only_at_the_extremes(value, text):
    assert number(value) == text


@given(st.floats(allow_nan=False, min_value=-1e300, max_value=1e300), st.integers(1, 8))
def test_a_number_reads_back_as_itself_to_its_digits(value, digits):
    for text in (number(value, digits), signed(value, digits)):
        assert float(text.replace(",", "")) == pytest.approx(value, 0.51 * 10 ** (1 - digits), 0)
        assert len(re.sub(r"e.*|\D", "", text).lstrip("0")) <= 15


def test_a_difference_between_models_has_no_exponent():
    found = {"metric": "mae", "new": 84260.08, "published": 83000.0}
    tiles = comparison_tiles(found | {"difference": 1260.08, "low": -0.00004, "high": 2520.0})
    assert [*tiles.values()] == ["84,260", "83,000", "+1,260", "-0.00004 to +2,520"]


def test_a_long_name_loses_its_middle_or_else_what_it_shares_with_another():
    assert told_apart(PAST_DUE, 15) == ["number_of_ti…30_59_days", "number_of_ti…60_89_days"]
    twins = [f"customer_balance_{word}_over_the_last_quarter" for word in ("low", "top")]
    assert told_apart([*twins, "age"], 10) == ["…ance_low_over…", "…ance_top_over…", "age"]
    assert shortened("balance over 84260.08 euros", 9) == "balance… euros"


def test_labels_that_a_browser_would_show_alike_are_numbered():
    labels = ["a b", "a  b", "(missing)", "(missing)", "x\x01", "x\x02", "a b #1"]
    shown = ["a b #2", "a  b #3", "(missing) #1", "(missing) #2", "x\x01 #1", "x\x02 #2", "a b #1"]
    assert told_apart(labels, 20) == shown


NUMBERS = "84260.08", "-1,500", "2024-01-31", "1e-05", "30", "9" * 40
WORDS = st.sampled_from([*NUMBERS, "past_due", "WWWWWW", "i", "", "…", "漢字"])


@given(st.lists(st.lists(WORDS, max_size=9).map(" ".join), max_size=12), st.integers(6, 40))
def test_labels_fit_and_differ_and_keep_each_number_whole_or_not_at_all(labels, most):
    shown = told_apart(labels, most)
    assert len({" ".join(text.split()) for text in shown}) == len(labels)
    for label, text in zip(labels, shown, strict=True):
        assert width_of(text) <= most + 1e-9
        kept = re.split("[ …]", re.sub(r" #\d+$", "", text))
        assert {word for word in kept if re.search(r"\d", word)} <= {*label.split()}


def test_bars_show_long_names_whole():
    picture = ElementTree.fromstring(svg(Bars("Title", [(x, 0.5, "50.0%") for x in PAST_DUE])))
    assert [label.text for label in picture.iterfind(".//*[@class='label']")] == PAST_DUE


def test_one_of_anything_is_singular():
    assert describe_reasons({"stop words": 1, "past max_words": 1}) == (
        "1 stop word, 1 past max_words"
    )
    assert describe_reasons({"stop words": 1200}) == "1,200 stop words"
    assert str(Coverage(1, 1, 1, 1)) == (
        "1 of 1 token is of an unknown or left-out word, and 1 of 1 document has no other"
    )
    drift = {"rows": 1, "score": 0.1, "fields": {}}
    assert drift_section({"test": drift}, None).blocks[0].note.startswith("Of only 1 row,")
    shares = {f"x{at}": 1 / 16 for at in range(16)}
    (bars,) = importance_bars({"importances": shares, "importance_by": {"gain": shares}})
    assert bars.note == "The top 15 of 16 in use. The other has 6.2%."
    blank = dict.fromkeys(["type", "missing_share", "distinct", "mean", "explained"])
    columns = [blank | {"name": str(at), "iv": None} for at in range(41)]
    assert "There is 1 more;" in columns_table(columns, {}).note
