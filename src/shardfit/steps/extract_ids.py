"""Finds rows that share an id. It takes 8 bytes for each row, and a second reading to name one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.summaries import counted
from shardfit.errors import listing
from shardfit.fields.distinct import text_hashes
from shardfit.hashing import row_hashes
from shardfit.steps.extract_reading import Extract, Piece

_MOST_CONFIRMED = 1000  # of the hashes that repeat; chance gives far fewer


def faults_of_ids(extract: Extract) -> list[str]:
    """Sentences. The rows of all inputs count together, so a test row cannot also train."""
    parts, n_lacking, first_lacking = [np.empty(0, np.uint64)], 0, ""
    for piece, hashes, has_id in _hashed(extract):
        parts.append(hashes[has_id])
        lacking = piece.rows[piece.has_label & ~has_id]  # a blank row has neither
        n_lacking += len(lacking)
        if len(lacking) and not first_lacking:
            first_lacking = piece.batch.place(int(lacking[0]))
    hashes, names, faults = np.concatenate(parts), listing(extract.ids), []
    hashes.sort()
    repeats = hashes[1:][hashes[1:] == hashes[:-1]]
    if len(repeats) and (example := _example(extract, np.unique(repeats)[:_MOST_CONFIRMED])):
        rows = counted(len(repeats), "row")
        faults.append(f"In {rows}, {names} is that of an earlier row. For example, {example}.")
    if n_lacking:
        rows = counted(n_lacking, "row")
        faults.append(f"In {rows}, {names} is missing. The first is {first_lacking}.")
    return faults


def _hashed(extract: Extract) -> Iterator[tuple[Piece, NDArray[np.uint64], NDArray[np.bool_]]]:
    """With which rows have an id, or any part of one."""
    for piece in (piece for name in extract.inputs for piece in extract.read(name)):
        hashes = np.zeros(len(piece.rows), np.uint64)
        for part in piece.ids:
            hashes = row_hashes(0, "id", hashes.view(np.int64)) ^ text_hashes(part.fill_null(""))
        yield piece, hashes, np.any([x.is_valid().to_numpy(False) for x in piece.ids], axis=0)


def _example(extract: Extract, suspects: NDArray[np.uint64]) -> str | None:
    """None if the ids differ after all."""
    places: dict[tuple[Any, ...], str] = {}
    for piece, hashes, has_id in _hashed(extract):
        for at in np.flatnonzero(has_id & np.isin(hashes, suspects)).tolist():
            key, row = tuple(part[at].as_py() for part in piece.ids), int(piece.rows[at])
            if key in places:
                cells = (f"{piece.batch.cells[name][row].as_py()!s:.80}" for name in extract.ids)
                return f"{listing(cells)} is in {places[key]} and in {piece.batch.place(row)}"
            places[key] = piece.batch.place(row)
    return None
