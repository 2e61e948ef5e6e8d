"""Lists all the words that stand among numbers or dates, so that one edit of a job mends them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow.compute as pc

from shardfit.data.columns import BadCell, ColumnType, as_text, convert, is_string
from shardfit.data.reader import TableFile
from shardfit.errors import InputError, listing

_MOST_CELLS = 1 << 26  # of each input, so that the refusal stays quick
_MOST_WORDS = 10  # a column with more holds categories, or worse
_MOST_COLUMNS = 20  # that are named


def advice_on_words(
    inputs: Mapping[str, Sequence[TableFile]],
    types: Mapping[str, ColumnType],
    missing: Sequence[str],
) -> str:
    """Lines to end a message with, or none."""
    found: dict[str, dict[str, None]] = {name: {} for name in types}
    for files in inputs.values() if types else ():
        with suppress(InputError):  # whatever else is wrong has its turn later
            _collect(files, types, missing, found)
    usable = {name: words for name, words in found.items() if 0 < len(words) <= _MOST_WORDS}
    if not usable:
        return ""
    places = [f"\n  {name!r}: {listing(words, _MOST_WORDS)}" for name, words in usable.items()]
    if len(places) > _MOST_COLUMNS:
        places[_MOST_COLUMNS:] = [f"\n  and {len(places) - _MOST_COLUMNS:,} more columns"]
    words = dict.fromkeys([*missing, *(word for own in usable.values() for word in own)])
    return (
        f"\nThese words stand among numbers or dates:{''.join(places)}\n"
        "If they all mean a missing value, paste this line under `data:`\n"
        f"  missing: {json.dumps(list(words), ensure_ascii=False)}"
    )


def _collect(
    files: Sequence[TableFile],
    types: Mapping[str, ColumnType],
    missing: Sequence[str],
    found: dict[str, dict[str, None]],
) -> None:
    n_cells = 0
    for batch in (batch for file in files for batch in file.batches(list(types))):
        for name, to in types.items():
            if len(found[name]) > _MOST_WORDS or not is_string(batch.cells[name].type):
                continue
            texts = pc.unique(pc.utf8_trim_whitespace(as_text(batch.cells[name])))
            words = texts.filter(pc.invert(pc.match_substring_regex(texts, r"[1-9]")))
            try:
                convert(words, to, missing, batch.notation)
            except BadCell as bad:
                found[name] |= dict.fromkeys(words.take([bad.index, *bad.later]).to_pylist())
        if (n_cells := n_cells + len(batch) * len(types)) > _MOST_CELLS:
            return
