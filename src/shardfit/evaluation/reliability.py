"""Whether a binary model's scores are true as probabilities, and whether a gap is more than chance.

The calibration error adds up the gaps between predicted and observed positives in each tenth of the
scores. It is a share of the rarer class, so that it means the same for fraud as for churn.
"""

from typing import Any

import numpy as np

from shardfit.evaluation.outcomes import Outcomes
from shardfit.evaluation.ranking import cut_evenly

_N_BANDS = 10
_BY_CHANCE = 0.001  # how often a true model may fail each of the two tests
_NOTABLE_IN_MEAN, _NOTABLE_IN_BANDS = 0.1, 0.2  # with many rows, any gap is beyond chance


def reliability(rows: Outcomes) -> dict[str, Any] | None:
    """JSON, or None with only one class. `fault` is None, or the rows that are most amiss."""
    from scipy.special import chdtrc  # slow to import, and a rerun never needs it

    if rows.truth.min() == rows.truth.max():
        return None
    ranks = np.unique(-rows.score, return_inverse=True)[1]
    starts = cut_evenly(np.bincount(ranks, rows.weight).astype(np.float64), _N_BANDS)
    places = np.searchsorted(starts, ranks, "right") - 1
    bands = np.array([_sums(rows.take(places == at)) for at in range(len(starts))])
    _, expected, seen, if_true, variances = bands.T
    weight, all_expected, all_seen, _, variance = _sums(rows)

    rarer, gaps = min(all_seen, (rows.weight * (1 - rows.truth)).sum()), np.abs(expected - seen)
    error, chance = gaps.sum() / rarer, np.sqrt(2 / np.pi * if_true).sum() / rarer
    means = {"predicted": all_expected / weight, "observed": all_seen / weight}
    gap, fault = abs(all_expected - all_seen), None
    squares = np.divide(gaps**2, variances, out=np.zeros(len(gaps)), where=variances > 0)
    if gap > _NOTABLE_IN_MEAN * rarer and chdtrc(1, gap**2 / variance) < _BY_CHANCE:
        fault = {"share": 1.0, **means}
    elif error - chance > _NOTABLE_IN_BANDS and chdtrc(len(gaps), squares.sum()) < _BY_CHANCE:
        at = squares.argmax()
        size, predicted, observed = bands[at, :3].tolist()
        fault = {"predicted": predicted / size, "observed": observed / size, "share": size / weight}
    return {**means, "error": float(error), "chance": float(chance), "fault": fault}


def _sums(rows: Outcomes) -> list[float]:
    """The weight; the positives expected and seen; and the gap's variance, if true and at most.

    Rows of one group may err together, and a few positives where hardly any are expected are far
    from normal. The residuals' own variance allows for both.
    """
    weight, score = rows.weight, rows.score
    if_true = (weight**2 * score * (1 - score)).sum()
    of_residuals = np.square(rows.by_group(weight * (rows.truth - score))).sum()
    sums = weight.sum(), (weight * score).sum(), (weight * rows.truth).sum()
    return [*map(float, (*sums, if_true, max(if_true, of_residuals)))]
