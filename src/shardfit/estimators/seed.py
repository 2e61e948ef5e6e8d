"""Turns scikit-learn's `random_state` into the seed that the engines take."""

from numbers import Integral
from typing import Any

from sklearn.utils import check_random_state


def seed_of(random_state: Any) -> int:
    """A number stays itself, so that an estimator and a job with that seed agree."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))
