"""WOE, IV, KS and PSI, from counts by bin. A table has a column of negatives, then of positives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

WOE_SIGN = "ln(positive / negative)"
_UNSMOOTHED = 1e-10  # Shifu's, which only keeps the logarithm finite

Floats = NDArray[np.float64]


def padding(rows: NDArray[Any], smoothing: float) -> float:
    """What WOE adds to both classes' shares of a bin.

    Adding equal counts instead would make a small bin with no positives look risky, if positives
    are rare. An equal share only ever pulls WOE towards 0.
    """
    return smoothing / float(rows.sum(axis=0).min()) or _UNSMOOTHED


def shares(table: NDArray[Any]) -> Floats:
    return table / table.sum(axis=0)


def woe(class_shares: Floats, pad: float) -> Floats:
    return np.log((class_shares[..., 1] + pad) / (class_shares[..., 0] + pad))


def information(class_shares: Floats, pad: float) -> Floats:
    """Each bin's part of the IV."""
    return (class_shares[..., 1] - class_shares[..., 0]) * woe(class_shares, pad)


def ks(class_shares: Floats, is_ordered: bool) -> float:
    """From 0 to 100. Bins that have no order are taken by their positive rate."""
    gaps = class_shares[:, 1] - class_shares[:, 0]
    return 100 * float(np.abs(gaps.cumsum()).max() if is_ordered else gaps[gaps > 0].sum())


def psi(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """No share counts as less than half a row of the smaller set, so an empty bin is finite."""
    floor = 0.5 / min(expected.sum(), actual.sum())
    before, after = (np.maximum(rows / rows.sum(), floor) for rows in (expected, actual))
    return float(((after - before) * np.log(after / before)).sum())
