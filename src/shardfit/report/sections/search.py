"""The settings that a search compared."""

from typing import Any

from shardfit.algorithms.summaries import SearchSummary, counted
from shardfit.report.blocks import Section, Table
from shardfit.report.rendering import number
from shardfit.report.sections.settings import value_text
from shardfit.report.tables import cell_text

_MOST_ROWS = 50


def leaderboard_rows(summary: SearchSummary) -> list[dict[str, Any]]:
    return [
        {
            "place": place,
            "settings": _spelt(row["model"]),
            summary["metric"]: row["loss"],
            "spread": row["spread"],
            "folds": len(row["folds"]),
            "seconds": row["seconds"],
        }
        for place, row in enumerate(summary["leaderboard"][:_MOST_ROWS], 1)
    ]


def search_section(summary: SearchSummary) -> Section:
    board, listed = summary["leaderboard"], leaderboard_rows(summary)
    rows = [
        [str(place), cell_text(settings), number(loss, 5), number(spread, 2), str(n), f"{x:,.1f}"]
        for place, settings, loss, spread, n, x in map(dict.values, listed)
    ]
    note = "The spread is the standard deviation over the folds."
    if any(row["stopped"] for row in board):
        note += " A trial with fewer folds was stopped early, and its loss is an estimate."
    notes = [
        f"{counted(len(board), 'setting')} on {len(board[0]['folds'])} folds of the training rows.",
        f"The final model overrides {_spelt(summary['winner']) or 'nothing'}.",
    ]
    if len(board) > 1:
        notes.append("The winner was chosen on these folds, so its loss on them flatters it.")
    title = f"Leaderboard: the best {len(rows)}" if board[len(rows) :] else "Leaderboard"
    return Section("Search", [Table(title, [*listed[0]], rows, (1,), "whole", note)], notes)


def _spelt(keys: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {value_text(value)}" for key, value in keys.items())
