"""The settings that a search compared, or that a blend is made of."""

from typing import Any

from shardfit.algorithms.summaries import Ranked, SearchSummary, TrainSummary, counted
from shardfit.report.blocks import Section, Table
from shardfit.report.rendering import number, percent
from shardfit.report.sections.settings import value_text
from shardfit.report.tables import cell_text

_MOST_ROWS = 50


def leaderboard_rows(board: list[Ranked], metric: str) -> list[dict[str, Any]]:
    return [
        {
            "place": place,
            "settings": _spelt(row["model"]),
            metric: row["loss"],
            "spread": row["spread"],
            "folds": len(row["folds"]),
            "seconds": row["seconds"],
        }
        | ({"weight": row.get("weight", 1.0)} if any("weight" in x for x in board) else {})
        for place, row in enumerate(board[:_MOST_ROWS], 1)
    ]


def search_section(summary: SearchSummary) -> Section:
    board = summary["leaderboard"]
    notes = [
        f"{counted(len(board), 'setting')} on {len(board[0]['folds'])} folds of the training rows.",
        f"The final model overrides {_spelt(summary['winner']) or 'nothing'}.",
    ]
    if len(board) > 1:
        notes.append("The winner was chosen on these folds, so its loss on them flatters it.")
    return Section("Search", [_table(board, summary["metric"])], notes)


def blend_section(trained: TrainSummary) -> Section:
    if not (board := trained.get("leaderboard")):
        return Section("Blend", [])
    note = (
        "The set `folds` is of training rows, each scored by fits that did not see it. "
        "Those rows also chose the rounds and the weights, which flatters the model a little."
    )
    return Section("Blend", [_table(board, trained["loss"]["metric"])], [note])


def _table(board: list[Ranked], metric: str) -> Table:
    listed = leaderboard_rows(board, metric)
    rows = [_cells(*row.values()) for row in listed]
    note = "The spread is the standard deviation over the folds."
    if any(row["stopped"] for row in board):
        note += " A trial with fewer folds was stopped early, and its loss is an estimate."
    title = f"Leaderboard: the best {len(rows)}" if board[len(rows) :] else "Leaderboard"
    return Table(title, [*listed[0]], rows, (1,), "whole", note)


def _cells(
    place: int,
    settings: str,
    loss: float,
    spread: float,
    folds: int,
    seconds: float,
    *weight: float,
) -> list[str]:
    figures = number(loss, 5), number(spread, 2), str(folds), f"{seconds:,.1f}"
    return [str(place), cell_text(settings), *figures, *map(percent, weight)]


def _spelt(keys: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {value_text(value)}" for key, value in keys.items())
