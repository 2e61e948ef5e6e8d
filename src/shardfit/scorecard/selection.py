"""Which features a scorecard can use: not constants, nor copies, nor those of the wrong sign."""

from collections.abc import Collection, Sequence

import numpy as np

from shardfit.fields.evidence import Floats
from shardfit.scorecard.newton import Solution, inverse

_LEAST_OWN_SHARE = 1e-8  # of a feature's variance, that the stronger ones do not explain


def correlations(products: Floats) -> Floats:
    """From the weighted sums of products of a constant and the features."""
    centred = _without_first(products)
    spreads = np.sqrt(centred.diagonal().clip(min=np.finfo(float).tiny))
    return centred / np.outer(spreads, spreads)


def collinear(correlated: Floats) -> list[int]:
    """The places of the features that follow from those before them."""
    found, rest = [], correlated
    for at in range(len(correlated)):
        if rest[0, 0] < _LEAST_OWN_SHARE:
            found.append(at)
            rest = rest[1:, 1:]
        else:
            rest = _without_first(rest)
    return found


def variance_inflation(correlated: Floats) -> Floats:
    return inverse(correlated).diagonal() if len(correlated) else np.empty(0)


def wrong_signs(
    solution: Solution, features: Sequence[int], droppable: Collection[int]
) -> list[int]:
    """The features to drop, the most significant first.

    Dropping one may put another right. The covariance tells that without a pass over the rows.
    """
    coefficients, covariance = solution.coefficients[1:], solution.covariance[1:, 1:]
    left, dropped = list(features), list[int]()
    while wrong := [at for at, x in enumerate(left) if x in droppable and coefficients[at] < 0]:
        worst = min(wrong, key=lambda at: coefficients[at] / np.sqrt(covariance[at, at]))
        dropped.append(left.pop(worst))
        pull = covariance[worst] / covariance[worst, worst]
        coefficients = np.delete(coefficients - pull * coefficients[worst], worst)
        covariance = covariance - np.outer(pull, covariance[worst])
        covariance = np.delete(np.delete(covariance, worst, 0), worst, 1)
    return dropped


def _without_first(products: Floats) -> Floats:
    """Those of what is left of the other columns, once the first has explained all it can."""
    return products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:] / products[0, 0])
