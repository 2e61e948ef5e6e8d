"""A scorecard's points, and the coefficients that they come from."""

from collections.abc import Mapping
from typing import Any

from shardfit.report.blocks import Cell, Row, Section, Table
from shardfit.report.rendering import number, percent
from shardfit.storage.cache import StepResult

_FILE_NAME = "scorecard.json"
_LEAST_P = 0.001


def scorecard_sections(steps: Mapping[str, StepResult[Any]]) -> list[Section]:
    """None, unless the model is a scorecard."""
    if not (folder := steps["train"].folder).has(_FILE_NAME):
        return []
    card = folder.read_json(_FILE_NAME)
    base, odds, pdo = (number(card["scale"][key], 6) for key in ("base", "odds", "pdo"))
    note = (
        "A row's points are the base points plus those of its bin in each feature. More is safer: "
        f"{base} points stand for {odds} negatives to one positive, and {pdo} more double that."
    )
    return [Section("Scorecard", [_coefficients(card), _points(card)], [note])]


def _coefficients(card: dict[str, Any]) -> Table:
    def row(name: str, estimate: dict[str, Any] | None, iv: float | None, note: str) -> Row:
        found = estimate or {}
        p_value = found.get("p_value")
        return [
            name,
            number(found.get("coefficient")),
            number(found.get("standard_error"), 3),
            f"<{_LEAST_P}" if p_value is not None and p_value < _LEAST_P else number(p_value, 2),
            number(found.get("variance_inflation"), 3),
            number(iv, 3),
            note,
        ]

    features = sorted(card["features"], key=lambda own: (not own["estimate"], -own["iv"]))
    rows = [row(own["name"], own["estimate"], own["iv"], own["note"]) for own in features]
    headings = "feature", "coefficient", "standard error", "p-value", "inflation", "IV", "note"
    note = (
        "Each coefficient is of the feature's WOE, so it should be above 0. The p-values count a "
        "weight as that many rows, and flatter a feature, since the same rows chose its bins."
    )
    rows.append(row("(intercept)", card["intercept"], None, ""))
    return Table("Coefficients", headings, rows, (0, 6), "whole", note)


def _points(card: dict[str, Any]) -> Table:
    features = sorted((x for x in card["features"] if x["estimate"]), key=lambda own: -own["iv"])
    most = max((abs(x["points"]) for own in features for x in own["bins"]), default=0) or 1
    rows: list[Row] = [["(base)", "", str(card["base_points"]), "", "", "", ""]]
    rows += [
        [
            own["name"],
            x["bin"] + " (special)" * (x["kind"] == "special"),
            Cell(str(x["points"]), abs(x["points"]) / most),
            f"{x['rows']:,}",
            percent(x["share"]),
            percent(x["positive_rate"]),
            f"{x['woe']:z.3f}",
        ]
        for own in features
        for x in own["bins"]
    ]
    headings = "feature", "bin", "points", "rows", "share", "positive rate", "WOE"
    note = "The figures are of the training rows. Shares and rates are by weight."
    return Table("The card", headings, rows, (0, 1), "whole", note)
