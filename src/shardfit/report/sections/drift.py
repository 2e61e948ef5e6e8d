"""How far other rows have moved from those that a model trained on."""

from itertools import islice

from shardfit.algorithms.summaries import counted
from shardfit.evaluation.drift import LARGE, LEAST_ROWS, NOTABLE, SCORE, Drift
from shardfit.report.blocks import Bars, Section
from shardfit.report.drawing import BLUE, GREY, ORANGE, RED

_MOST_COLUMNS = 12


def drift_section(by_set: dict[str, Drift], of_gate: Drift | None) -> Section:
    titled = {"This data against the published model's": of_gate} if of_gate else {}
    titled |= {f"The {name} rows against training": found for name, found in by_set.items()}
    note = (
        f"Each bar is a PSI, by rows. Over {NOTABLE:g} is notable (orange), "
        f"and over {LARGE:g} is large (red)."
    )
    return Section("Drift", [_bars(*pair) for pair in titled.items()], [note])


def _bars(title: str, drift: Drift) -> Bars:
    values = [] if drift["score"] is None else [(SCORE, drift["score"])]
    values += islice(drift["fields"].items(), _MOST_COLUMNS)
    colours = [RED if x > LARGE else ORANGE if x > NOTABLE else BLUE for _, x in values]
    note = f"Of {counted(drift['rows'], 'row')}."
    if drift["rows"] < LEAST_ROWS:
        colours = [GREY] * len(values)
        note = f"Of only {counted(drift['rows'], 'row')}, so much of it is chance."
    if (n_columns := len(drift["fields"])) > _MOST_COLUMNS:
        note += f" These moved most, of {n_columns:,} columns."
    return Bars(
        title, [(name, x, f"{x:.3f}") for name, x in values], colours, (NOTABLE, LARGE), note
    )
